// Where a block that is written for one column reads, when it runs on several.
//
// For a run `r` of 8 columns, a load of word `column / 2` has the base `4 r`
// and the lanes 0 0 1 1 2 2 3 3, so one access of 4 words serves the whole run.
#pragma once

#include "dialect/Kernel/KernelOps.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::gf {

struct LaneOffsets {
  /// Its dimensions are the block's arguments, with the run in the column's
  /// place.
  AffineExpr base;
  /// What each lane adds to it. The smallest is 0.
  SmallVector<int64_t> lanes;

  int64_t countSpanned() const { return *llvm::max_element(lanes) + 1; }
};

using LaneOffsetMap = llvm::MapVector<Operation *, LaneOffsets>;

/// Lists each `gfk.index`, and each `gfk.load` with no guard, whose lanes share
/// a base. The column is the last argument, and run `r` starts at `r * lanes`.
LaneOffsetMap findLaneOffsets(Block &block, int64_t lanes);

} // namespace mlir::gf
