// The gf dialect: its attributes, its interfaces and every graph op.
#pragma once

#include "dialect/Types/Size.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::gf {

class Gradients;
class GraphBuilder;
class Rules;

/// An index that selects nothing: a gather gives zeros for it.
constexpr int64_t kDropped = -1;
/// An index that failed its check: a gather gives NaN for it.
constexpr int64_t kPoisoned = -2;

/// gf.bce holds its probabilities this far from 0 and 1.
constexpr double kBceMargin = 1e-7;

/// See GF_MovesElements in Base.td.
template <typename ConcreteOp>
class MovesElements : public OpTrait::TraitBase<ConcreteOp, MovesElements> {};

/// Checks the rules that `op` states, as far as its types decide them.
LogicalResult verifyGraphOp(Operation *op);

/// The syntax of graph ops: operands, attributes, and one type if all share it.
///
///   %y = gf.sum %x axes[0] keep_dims : (tensor<4xf32>) -> tensor<1xf32>
///   %z = gf.clamp %y min(0.0) : tensor<1xf32>
ParseResult parseGraphOp(OpAsmParser &parser, OperationState &state);
/// Attributes come in the order of `names`, which spaces separate.
void printGraphOp(OpAsmPrinter &printer, Operation *op, StringRef names);

} // namespace mlir::gf

// clang-format off
#include "dialect/Graph/Dialect.h.inc"
#include "dialect/Graph/Enums.h.inc"
#include "dialect/Interfaces/Interfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/Graph/Attributes.h.inc"
#define GET_OP_CLASSES
#include "dialect/Graph/ArithmeticOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/Graph/ActivationOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/Graph/ConversionOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/Graph/ShapeOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/Graph/ReductionOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/Graph/IndexOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/Graph/MatmulOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/Graph/MoeOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/Graph/LossOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/Graph/CustomOps.h.inc"
// clang-format on
