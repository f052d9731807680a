#pragma once

#include "lib/Plan/KernelContext.h"

namespace mlir::gf::native {

/// The `KernelEmitter` of the target "cpu". A kernel's source is LLVM bitcode.
FailureOr<std::vector<plan::Launch>>
emitKernel(KernelOp kernel, const KernelContext &context, plan::PlanData &data);

} // namespace mlir::gf::native
