// A head is a projection to many columns, such as a vocabulary, that only
// reductions and picks ever see. Its logits need never exist whole.
#pragma once

#include "passes/Support/OpProperties.h"

namespace mlir::gf {

/// The result of `gemm`, and what follows from it row by row without being
/// reduced: pointwise functions of it, its views, and ranges of its columns.
llvm::SetVector<Value> followRows(MatmulOp gemm);
/// Whether `use`'s op takes each of `rows` on its own, and is no GEMM.
bool isRowLocal(OpOperand &use, const Size &rows);

/// Whether `gemm` is dense, and gives more columns than it takes.
bool isWidening(MatmulOp gemm);
/// For such a GEMM: the first op that needs more of its result than a head's
/// consumers may. Null if it is a head.
Operation *findWholeReader(MatmulOp gemm);
inline bool isHead(MatmulOp gemm) {
  return isWidening(gemm) && !findWholeReader(gemm);
}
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
