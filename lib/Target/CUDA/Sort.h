// Kernel templates for a stable sort by key. Each launch gets the same `Body`:
//
//     struct Body {
//       int key(int position) const; // in [0, numKeys), kDropped or kPoisoned
//     };
#pragma once

#include "lib/Target/CUDA/KernelTemplate.h"

namespace gradfuse::cuda {

/// All the views are of i32.
struct SortProblem {
  plan::SizeExpr count;
  plan::SizeExpr numKeys;
  plan::View offsets; ///< [numKeys + 1]: where each key's run starts.
  plan::View order;   ///< [count]: sorted place to position, then kDropped.
  plan::View rank; ///< [count]: position to sorted place, or its negative key.
  plan::View scratch; ///< Uninitialised.
};

int64_t sortScratchElements(int64_t numKeys);
/// For any number of keys, a sort needs at most this many more for each key
/// than it needs for `kManyKeys`.
constexpr int64_t kSortScratchPerKey = 2, kManyKeys = 129 * 1024;

struct SortStage {
  std::string name; ///< One word, for the kernel's name.
  KernelTemplate kernelTemplate;
  plan::SizeExpr bytesRead, bytesWritten; ///< The keys aside.
  bool readsKeys = false;
};

/// Two launches, whatever the number of keys.
std::vector<SortStage> buildSortStages(const SortProblem &problem);

} // namespace gradfuse::cuda
