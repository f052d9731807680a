// The syntax of graph ops: operands, attributes, one type if all share it, and
// the origin if there is one.
//
//   %y = gf.sum %x axes[0] keep_dims : (tensor<4xf32>) -> tensor<1xf32>
//   %z = gf.clamp %y min(0.0) : tensor<1xf32> from clamp(2)
#pragma once

#include "dialect/Types/Size.h"

#include "mlir/IR/OpImplementation.h"

namespace mlir::gf {

ParseResult parseGraphOp(OpAsmParser &parser, OperationState &state);
/// Attributes come in the order of `names`, which spaces separate.
void printGraphOp(OpAsmPrinter &printer, Operation *op, StringRef names);

/// A polynomial, with no brackets around it.
FailureOr<Size> parseSize(AsmParser &parser);

ParseResult parseOrigin(OpAsmParser &parser, OperationState &state);
void printOrigin(OpAsmPrinter &printer, Operation *op);

} // namespace mlir::gf
