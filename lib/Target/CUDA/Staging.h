// How an sm_90a epilogue in registers spends its warp's shared memory.
#pragma once

#include "lib/Target/CUDA/Tiles.h"

namespace gradfuse::cuda {

/// How many boxes of inputs a warp has in flight.
constexpr int kInputSlots = 2;

struct Staging {
  std::string whyNone; ///< Empty if the rest holds.
  int stages = 0;      ///< The tile's, less any that had to make room.
  int boxColumns = 0;
  int inputWords = 0, outputWords = 0;
  int outputSlots = 1;
};

/// `problem` has a `registerBody`, and `tile` is one of wgmma.
Staging planStaging(const GemmProblem &problem, Tile tile);

} // namespace gradfuse::cuda
