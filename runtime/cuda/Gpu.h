#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/PlanData.h"

#include <string>

namespace gradfuse::runtime {

/// What decides which plans a GPU can run, and how.
struct Gpu {
  std::string name;
  int capability = 0; ///< 86 for compute capability 8.6.
  int multiprocessors = 0;
  int maxSharedBytes = 0;

  std::string target() const;
};

struct BinaryChoice {
  /// Whether the plan's own cubins serve.
  bool carried = false;
  /// Or else what to compile for.
  std::string target;
};

Result<BinaryChoice> chooseBinaries(const plan::PlanData &plan, const Gpu &gpu);

} // namespace gradfuse::runtime
