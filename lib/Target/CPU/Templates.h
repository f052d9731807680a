// Each of these defines its kernel template's functions of `cpu::Body`, and
// gives the launch's blocks, its scratch and what it costs beside the scalar
// ops.
#pragma once

#include "lib/Target/CPU/KernelModule.h"

namespace mlir::gf::native {

plan::SizeExpr toWord(auto value) { return static_cast<int64_t>(value); }

plan::Launch emitRows(RowsOp op, KernelModule &module);
plan::Launch emitSegments(SegmentsOp op, KernelModule &module);
plan::Launch emitGemm(GemmOp op, KernelModule &module);
plan::Launch emitChain(ChainOp op, KernelModule &module);
plan::Launch emitSort(SortOp op, KernelModule &module);

} // namespace mlir::gf::native
