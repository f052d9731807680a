// The one place that knows which targets there are.
#pragma once

#include "gradfuse/Result.h"
#include "lib/Driver/CompileHooks.h"
#include "lib/Plan/KernelContext.h"

#include "mlir/IR/DialectRegistry.h"

namespace gradfuse {

/// Lets the passes find the target that a module's options name.
void registerTargets(mlir::DialectRegistry &registry, PickTile pickTile = {});

/// Refuses a target that does not exist, or options that it does not have.
Result<void> checkTarget(const CompileOptions &options);

/// As gf-set-options spells it.
std::string_view toString(Matmul matmul);

/// Emits the kernels of `options.target`, which has been checked.
mlir::gf::KernelEmitter getKernelEmitter(const CompileOptions &options);

} // namespace gradfuse
