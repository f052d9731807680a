#pragma once

#include "runtime/PlanData.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::gf {

/// Prints the kernels of a module that has been through the pipeline, and
/// lists their launches. A failure comes with a diagnostic.
FailureOr<gradfuse::plan::PlanData> emitPlan(ModuleOp module, StringRef target);

} // namespace mlir::gf
