#pragma once

#include "dialect/KernelOps.h"
#include "lib/cuda/BlockPrinter.h"
#include "lib/cuda/Skeleton.h"

namespace mlir::gf {

namespace plan = gradfuse::plan;

/// What a kernel's tensors and sizes are in the plan.
struct KernelContext {
  StringRef target;
  /// One for each argument of the kernel's block.
  SmallVector<plan::View> views;
  function_ref<plan::SizeExpr(Size)> toExpr;

  const plan::View &getView(Value argument) const {
    return views[cast<BlockArgument>(argument).getArgNumber()];
  }
};

/// One launch of a kernel op. Only a sort has several.
struct KernelStage {
  std::string suffix; ///< For the kernel's name.
  gradfuse::cuda::Skeleton skeleton;
  /// What the skeleton moves and computes itself, beside the `Body`.
  plan::LaunchInfo cost;
  bool runsBody = true;
};

// Each prints the methods of its skeleton's `Body`.
KernelStage emitRows(RowsOp op, BlockPrinter &printer,
                     const KernelContext &context);
KernelStage emitSegments(SegmentsOp op, BlockPrinter &printer);
FailureOr<KernelStage> emitProduct(ProductOp op, BlockPrinter &printer,
                                   const KernelContext &context);
std::vector<KernelStage> emitSort(SortOp op, BlockPrinter &printer,
                                  const KernelContext &context);

/// The bytes that `kernel` loads and stores through scalar ops: each tensor
/// once, but a gathered one once for each row that is fetched.
plan::LaunchInfo countScalarTraffic(KernelOp kernel,
                                    const KernelContext &context);

/// Adds `kernel`'s sources and checks to `data`, and gives its launches. A
/// source that is there already is not added again.
FailureOr<std::vector<plan::Launch>>
emitKernel(KernelOp kernel, const KernelContext &context, plan::PlanData &data);

} // namespace mlir::gf
