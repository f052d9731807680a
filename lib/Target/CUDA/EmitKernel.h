#pragma once

#include "lib/Plan/KernelContext.h"
#include "lib/Target/CUDA/BlockPrinter.h"
#include "lib/Target/CUDA/KernelTemplate.h"
#include "lib/Target/CUDA/Mechanisms.h"

namespace mlir::gf {

struct CudaContext : KernelContext {
  gradfuse::cuda::Mechanisms mechanisms;
};

/// One launch of a kernel op. Only a sort has several.
struct KernelStage {
  std::string suffix; ///< For the kernel's name.
  gradfuse::cuda::KernelTemplate kernelTemplate;
  /// What the kernel template moves and computes itself, beside the `Body`.
  plan::LaunchInfo cost;
  bool runsBody = true;
  /// It might spill, and has a lean form that takes fewer registers.
  bool hasLeanForm = false;
};

// Each prints the methods of its kernel template's `Body`.
KernelStage emitRows(RowsOp op, BlockPrinter &printer,
                     const KernelContext &context);
KernelStage emitSegments(SegmentsOp op, BlockPrinter &printer,
                         const KernelContext &context);
FailureOr<KernelStage> emitGemm(GemmOp op, BlockPrinter &printer,
                                const CudaContext &context, bool lean);
FailureOr<KernelStage> emitChain(ChainOp op, BlockPrinter &printer,
                                 const CudaContext &context, bool lean);
std::vector<KernelStage> emitSort(SortOp op, BlockPrinter &printer,
                                  const KernelContext &context);

/// The `KernelEmitter` of every GPU target.
FailureOr<std::vector<plan::Launch>>
emitKernel(KernelOp kernel, const CudaContext &context, plan::PlanData &data);

} // namespace mlir::gf
