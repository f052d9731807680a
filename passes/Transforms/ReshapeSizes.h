#pragma once

#include "dialect/Ops.h"
#include "passes/Transforms/SizeSolver.h"

namespace mlir::gf {

/// A reshape says only that the elements are as many. Where that and the other
/// ops leave its `?` open, this takes the reading that needs no guess:
///
///     [?, ?, 64] to [?, ?, 4, 16]    the `?` stay, in order
///     [?, 64] to [?, ?, 64]          they are those that were merged before
///
/// `merges` are the earlier reshapes that have fewer `?` than their operands.
void assumeUsualSizes(ReshapeOp reshape, ArrayRef<ReshapeOp> merges,
                      SizeSolver &solver);

/// If the two sizes are each merged from as many `?`, as those of flattened
/// logits and labels are, takes those to be equal in order, as `op` demands.
void assumeEqualMerges(const Size &lhs, const Size &rhs, Operation *op,
                       ArrayRef<ReshapeOp> merges, SizeSolver &solver);

} // namespace mlir::gf
