// Elementary functions and roundings as LLVM IR, on one f32 or a vector of
// them. They give the same bits at any width.
#pragma once

#include "runtime/cpu/Ir.h"

namespace mlir::gf::native {

using gradfuse::cpu::IrBuilder;

// Each is within a few units in the last place, subnormal numbers included.
llvm::Value *emitExp(IrBuilder &ir, llvm::Value *value);
llvm::Value *emitExp2(IrBuilder &ir, llvm::Value *value);
llvm::Value *emitExpm1(IrBuilder &ir, llvm::Value *value);
llvm::Value *emitLog(IrBuilder &ir, llvm::Value *value);
llvm::Value *emitLog1p(IrBuilder &ir, llvm::Value *value);
llvm::Value *emitTanh(IrBuilder &ir, llvm::Value *value);
llvm::Value *emitErf(IrBuilder &ir, llvm::Value *value);
llvm::Value *emitSin(IrBuilder &ir, llvm::Value *value);
llvm::Value *emitCos(IrBuilder &ir, llvm::Value *value);
/// `exponent` may hold floats or signed integers.
llvm::Value *emitPow(IrBuilder &ir, llvm::Value *base, llvm::Value *exponent);

/// Calls the C library's function `name` on each lane of `operands`.
llvm::Value *emitLibraryCall(IrBuilder &ir, llvm::StringRef name,
                             llvm::ArrayRef<llvm::Value *> operands);

/// The nearest bf16, still as f32.
llvm::Value *emitRoundToBf16(IrBuilder &ir, llvm::Value *value);

/// `x` if it is NaN or within the bounds, and otherwise the nearer bound.
llvm::Value *emitClamp(IrBuilder &ir, llvm::Value *x, double low, double high);

} // namespace mlir::gf::native
