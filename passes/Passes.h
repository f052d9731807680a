// The compiler's passes. Passes.td describes each, and Pipelines.h puts them
// in order.
#pragma once

#include "dialect/Ops.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::gf {

#define GEN_PASS_DECL
#include "passes/Passes.h.inc"

} // namespace mlir::gf
