#pragma once

#include "dialect/Graph/Origin.h"
#include "lib/Plan/KernelContext.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::gf {

/// Emits the kernels of a module that has been through the pipeline, and
/// lists their launches. A failure comes with a diagnostic.
FailureOr<plan::PlanData> emitPlan(ModuleOp module, StringRef target,
                                   const SourceMap &sources,
                                   const KernelEmitter &emitKernel);

} // namespace mlir::gf
