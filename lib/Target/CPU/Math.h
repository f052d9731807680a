// Elementary functions and roundings as LLVM IR, on one f32 or a vector of
// them. They call no library, and give the same bits at any width.
#pragma once

#include "runtime/cpu/Ir.h"

namespace mlir::gf::native {

using gradfuse::cpu::IrBuilder;

// Each is within a few units in the last place, subnormal numbers included.
llvm::Value *emitExp(IrBuilder &ir, llvm::Value *value);
llvm::Value *emitLog(IrBuilder &ir, llvm::Value *value);
llvm::Value *emitLog1p(IrBuilder &ir, llvm::Value *value);
llvm::Value *emitTanh(IrBuilder &ir, llvm::Value *value);
llvm::Value *emitErf(IrBuilder &ir, llvm::Value *value);

/// The nearest bf16, still as f32.
llvm::Value *emitRoundToBf16(IrBuilder &ir, llvm::Value *value);

/// `x` if it is NaN or within the bounds, and otherwise the nearer bound.
llvm::Value *emitClamp(IrBuilder &ir, llvm::Value *x, double low, double high);

} // namespace mlir::gf::native
