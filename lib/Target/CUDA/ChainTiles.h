// The hand-written half of a chain's kernel: its tile, and its `Config`.
#pragma once

#include "lib/Target/CUDA/KernelTemplate.h"

#include <optional>

namespace gradfuse::cuda {

struct ChainMatrix {
  int width;
  int64_t rowStride;
  /// For a value that is one of the right matrices again, that one's number.
  std::optional<int> sameAs;
};

/// A `gfk.chain`, as far as its kernel template needs to know.
struct ChainProblem {
  DType type;
  std::vector<ChainMatrix> matrices;
  std::vector<DType> outputs;
  int64_t typicalM = 0;
  bool softmax = false;
  bool hasFactor = false; ///< The softmax's factor is not the constant 1.
  bool hasLive = false;
  bool checksScores = false; ///< A check depends on a score.
  bool lastRowsFirst = false;
  /// Each matrix's tensor is a whole number of the matrix's row strides.
  bool hasWholeRows = true;
  bool leftRepeats = false; ///< A left matrix depends on the repeat.
  int columnBytes = 0;      ///< At least the size of `Body::Column`.

  int countScores() const {
    return static_cast<int>(matrices.size() - outputs.size()) / 2;
  }
};

struct ChainTemplate {
  /// Without parameters or blocks, and `call` only names the function.
  KernelTemplate kernelTemplate;
  std::string tile;
  int rows;  ///< Of each block.
  int parts; ///< With 2, each output has its own blocks.
  bool hasLeanForm;
  bool takesMaps;
  /// The rows that TMA moves at once. 0 if it is not used.
  int boxRows;
};

/// The lean form has narrower tiles and the same launch. Gives nothing if no
/// tile fits the target's shared memory.
std::optional<ChainTemplate> buildChainTemplate(const ChainProblem &problem,
                                                std::string_view target,
                                                bool lean);

} // namespace gradfuse::cuda
