#pragma once

#include "dialect/Kernel/KernelOps.h"

namespace mlir::gf {

/// Consecutive elements that a thread moves with wide loads or stores, for its
/// `lanes` columns together.
struct Run {
  Value tensor, guard;
  /// The offset of the first element, given the first column.
  AffineExpr start;
  SmallVector<Value> indices;
  int64_t stride = 1; ///< Elements for each column.
  bool isStore = false;
  /// Each access, with its place among one column's elements.
  SmallVector<std::pair<Operation *, int64_t>> accesses;

  /// How many elements one instruction can move.
  int64_t getStep(int64_t lanes) const;
};

/// How a block that is written for one column runs on several at once.
class RunAnalysis {
public:
  /// `perColumn` are the arguments that differ from one column to the next;
  /// the first is the column itself.
  RunAnalysis(Block &block, ValueRange perColumn);

  bool varies(Operation *op) const { return varyingOps.contains(op); }
  ArrayRef<Run> getRuns() const { return runs; }

  /// The most lanes that divide `extent` and keep each run within one 16-byte
  /// access, so that a warp's requests leave no gaps.
  int64_t chooseLanes(int64_t extent) const;

private:
  void addAccess(Operation *op, Value tensor, AffineMap map, ValueRange indices,
                 Value guard);

  Value column;
  DenseSet<Value> varyingValues;
  DenseSet<Operation *> varyingOps;
  SmallVector<Run> runs;
};

} // namespace mlir::gf
