#pragma once

#include "passes/Support/Heads.h"

namespace mlir::gf {

/// The ops that see values as wide as a head's logits, and all that lie between
/// them.
class WideRegion {
public:
  /// Grows from `seed`: `head`, its copy, or one of its gradients.
  WideRegion(MatmulOp head, MatmulOp seed);

  /// Picks the finest rows along which the region can be cut. If there are
  /// none, gives an op that stands in the way.
  Operation *chooseRows();
  const Size &getRows() const { return rows; }
  /// The least multiple of `step`, by a power of two, at which every chunk of
  /// every tensor starts on a 16-byte boundary.
  int64_t align(int64_t step) const;
  void replaceByLoop(int64_t step);
  ArrayRef<Operation *> getOps() const { return ops.getArrayRef(); }

private:
  bool isWide(Value value) const;
  bool isSliced(OpOperand &use) const;
  size_t countRowAxes(Value value) const;
  bool canCut(OpOperand &use) const;
  bool canCut(Operation *op) const;
  bool isOutside(Operation *op) const { return !ops.contains(op); }
  void addWideNeighbours();
  void addOpsBetween();
  Type getChunkType(Value value) const;
  Value takeAccumulator(Value &total) const;

  MatmulOp seed;
  Type logitsType;
  Size tokens;
  /// The usual elements of the head's input. Wide values have more.
  int64_t inputElements;
  llvm::SetVector<Operation *> ops;
  /// What the leading axes of each tensor in the region are a multiple of.
  Size rows;
  /// A chunk's share of those.
  Size chunk;
};

} // namespace mlir::gf
