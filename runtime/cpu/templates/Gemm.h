// A GEMM is cut into blocks of its result, each one task. A block's
// accumulators stay in the second level of cache while K goes by:
//
//   for each run of K                 pack the block's rows of A
//     for each strip of 64 columns    pack that much of B
//       for each tile of 6 rows       multiply; last run: the epilogue
//
// A decoded B is computed into the cache, a strip at a time, just before it is
// packed. While it multiplies it fetches what the next packing will read. The
// order of a sum depends on K alone, so any cut into blocks gives the same
// bits.
#pragma once

#include "gradfuse/DType.h"
#include "runtime/cpu/templates/Templates.h"

#include <vector>

namespace gradfuse::cpu {

constexpr int64_t kBlockRows = 384;
/// The rows times the strips of a block whose accumulators outlast one run of
/// K.
constexpr int64_t kBlockStripRows = 2304;

/// As `#gf.layout` describes it.
struct Matrix {
  const char *data;
  int64_t offset, rowStride, groupStride;
  bool kContiguous;
  RowSource source;
};

struct Gemm {
  KernelCall call;
  DType type = DType::F32;
  const Method *method = nullptr;
  bool raggedM = false, raggedK = false, interleaved = false;
  int64_t groups = 1, m = 0, n = 0, parts = 1;
  /// One for each term.
  std::vector<int64_t> ks;
  /// For each term, A and then each of its `separateParts` of B.
  std::vector<Matrix> matrices;

  int64_t separateParts() const { return interleaved ? 1 : parts; }
  int64_t strips() const { return ceilDiv(n * parts, kStripColumns); }
  int64_t longestRun() const { return kRunWords * method->elementsInWord; }
};

struct Block {
  /// Negative for rows that no group has, or whose group is unknown.
  int64_t group = 0;
  Range rows, strips;
  /// The group's share of K, if that is ragged.
  Range alongK;
};

/// Whether `block` is finished in one run of K, and so may have any number of
/// strips.
bool isOneRun(const Gemm &gemm, const Block &block);

int64_t blockScratchBytes();
void runBlock(const Gemm &gemm, const Block &block, void *scratch);

} // namespace gradfuse::cpu
