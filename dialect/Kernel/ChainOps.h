// Builders for the ops of ChainOps.td.
#pragma once

#include "dialect/Graph/Builder.h"

namespace mlir::gf {

/// A chain's widths are multiples of the first, and at most the second.
constexpr int64_t kChainWidthStep = 8, kMaxChainWidth = 256;

inline bool isChainWidth(int64_t width) {
  return width > 0 && width <= kMaxChainWidth && width % kChainWidthStep == 0;
}

/// The sizes before the last two.
inline SmallVector<Size> getBatch(Value matrices) {
  return SmallVector<Size>(ArrayRef(getSizes(matrices)).drop_back(2));
}

Value buildScores(GraphBuilder &g, Value lhs, Value rhs);
/// The result is f32, with the batch of `like`.
Value buildWeigh(GraphBuilder &g, Value weights, Value values, bool transposed,
                 Value like);
/// `factor` may be null.
SoftmaxWeighOp buildSoftmaxWeigh(GraphBuilder &g, Value logits, Value values,
                                 Value factor, Type elementType);

} // namespace mlir::gf
