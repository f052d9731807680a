// Both dialects, with their attributes and interfaces, and every op on whole
// tensors. Kernel/KernelOps.h adds the kernels.
#pragma once

#include "dialect/Graph/Syntax.h"
#include "dialect/Interfaces/Indexing.h"
#include "dialect/Interfaces/Traits.h"
#include "dialect/Types/Tensors.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::gf {

class Gradients;
class GraphBuilder;
class Rules;
struct ScalarBuilder;

/// An index that selects nothing: a gather gives zeros for it.
constexpr int64_t kDropped = -1;
/// An index that failed its check: a gather gives NaN for it.
constexpr int64_t kPoisoned = -2;

/// gf.bce holds its probabilities this far from 0 and 1.
constexpr double kBceMargin = 1e-7;

/// For a `GF_BoundAttr`.
Attribute getBoundAttr(MLIRContext *context, const Size &position);

/// Checks the rules that `op` states, as far as its types decide them.
LogicalResult verifyGraphOp(Operation *op);

} // namespace mlir::gf

// clang-format off
#include "dialect/Graph/Dialect.h.inc"
#include "dialect/Graph/Enums.h.inc"
#include "dialect/Kernel/Dialect.h.inc"
#include "dialect/Kernel/Enums.h.inc"
#include "dialect/Interfaces/Interfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/Graph/Attributes.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/Kernel/Attributes.h.inc"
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
#define GET_OP_CLASSES
#include "dialect/Kernel/TrustedOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/Kernel/ChainOps.h.inc"
// clang-format on
