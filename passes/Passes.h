// The compiler's passes. Passes.td describes each.
#pragma once

#include "lib/Target/CUDA/Gemm.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::gf {

#define GEN_PASS_DECL
#include "passes/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "passes/Passes.h.inc"

// The first passes as functions, for later ones to call. Each reports its own
// errors.

/// gf-prepare. A second call changes nothing. With an `entry`, the other
/// functions are erased.
LogicalResult prepare(ModuleOp module, StringRef entry = {});

/// The part of gf-prepare that gives each `?` of a call-free function its size.
LogicalResult inferSizes(func::FuncOp func);

/// Decomposes the composites of a prepared function that `filter` accepts.
void decomposeIf(func::FuncOp func, function_ref<bool(Operation *)> filter);
/// gf-decompose, on a prepared function.
void decomposeAll(func::FuncOp func);

/// gf-simplify, on a prepared function.
LogicalResult simplify(func::FuncOp func);

/// Moves each gather of one column above the pointwise ops that only it uses.
void sinkGathers(func::FuncOp func);

/// Prepares, decomposes and simplifies, as the passes after differentiation
/// need. A second call changes nothing.
LogicalResult lowerToPrimitives(ModuleOp module);

/// gf-fuse, with the product options that no flag can spell.
std::unique_ptr<Pass> createFusePass(bool acrossOps,
                                     gradfuse::cuda::GemmOptions products);

} // namespace mlir::gf
