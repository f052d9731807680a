// A head is a projection to many columns, such as a vocabulary, that only
// reductions along those columns ever see. Its logits need never exist whole.
#pragma once

#include "passes/Support/OpProperties.h"

namespace mlir::gf {

bool isHead(MatmulOp gemm);
/// For a head: whether its gradients have been moved to stand with it.
bool isGradientInForward(MatmulOp head);

/// A GEMM that is computed again keeps its origin and its type.
inline bool isCopyOf(MatmulOp copy, MatmulOp original) {
  return haveSameOrigin(copy, original) &&
         copy.getType() == original.getType() &&
         copy.getTransposeLhs() == original.getTransposeLhs() &&
         !copy.getOffsets() == !original.getOffsets();
}

} // namespace mlir::gf
