#pragma once

#include "lib/Target/CUDA/Gemm.h"
#include "passes/TargetInfo.h"

namespace mlir::gf {

std::unique_ptr<TargetInfo>
createCudaTargetInfo(gradfuse::cuda::GemmOptions options);

/// A gfk.gemm as the kernel templates see it, but for its views and its lanes.
gradfuse::cuda::GemmProblem
describeGemm(const GemmOp::Properties &gemm, Type elementType,
             function_ref<gradfuse::plan::SizeExpr(const Size &)> toExpr);

} // namespace mlir::gf
