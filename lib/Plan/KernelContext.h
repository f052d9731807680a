// What the emitters of all targets share.
#pragma once

#include "dialect/Kernel/KernelOps.h"

#include "runtime/core/PlanData.h"

namespace mlir::gf {

namespace plan = gradfuse::plan;

/// What a kernel's tensors and sizes are in the plan.
struct KernelContext {
  StringRef target;
  /// One for each argument of the kernel's block.
  SmallVector<plan::View> views;
  function_ref<plan::SizeExpr(const Size &)> toExpr;

  const plan::View &getView(Value argument) const {
    return views[cast<BlockArgument>(argument).getArgNumber()];
  }
};

/// Adds a kernel's code and checks to the plan, unless that code is there
/// already, and gives its launches. `emitPlan` fills in their buffers, sources
/// and notes.
using KernelEmitter = std::function<FailureOr<std::vector<plan::Launch>>(
    KernelOp, const KernelContext &, plan::PlanData &)>;

/// The bytes that `kernel` loads and stores through scalar ops: each tensor
/// once, but a gathered one once for each row that is fetched.
plan::LaunchInfo countScalarTraffic(KernelOp kernel,
                                    const KernelContext &context);

/// The bytes of a GEMM's operands, and its FLOPs.
plan::LaunchInfo countGemmCost(GemmOp op, const KernelContext &context);

/// The bytes of a chain's matrices, outputs and stats, and the FLOPs of the
/// positions in its band.
plan::LaunchInfo countChainCost(ChainOp op, const KernelContext &context);

} // namespace mlir::gf
