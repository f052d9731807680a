// What follows from a product's result before other products take it, in the
// ops that the user wrote.
#pragma once

#include "passes/Support/OpProperties.h"

namespace mlir::gf {

struct ScoreRegion {
  /// The product's result, and all that has an element for each of its own.
  llvm::SetVector<Value> values;
  /// The matmuls that take one of those as their left operand.
  SmallVector<CheckedMatmulOp> products;
  bool hasSoftmax = false;
  /// The first op that needs the values in memory, if any does.
  Operation *obstacle = nullptr;

  static ScoreRegion of(CheckedMatmulOp first);
};

/// Makes a gf.softmax of each `e / sum(e)`, `exp(x - logsumexp(x))` and
/// `exp(log_softmax(x))` that follows from `first`. One over `x` and a further
/// column, which is then cut off, is put in terms of the stats of `x` alone.
void respellSoftmaxes(CheckedMatmulOp first);

} // namespace mlir::gf
