#pragma once

#include "dialect/Kernel/KernelOps.h"
#include "lib/Target/CUDA/Gemm.h"

namespace mlir::gf {

/// A gf.product as the skeletons see it, but for its views and its lanes.
gradfuse::cuda::GemmProblem
describeGemm(const GemmOp::Properties &product, Type elementType,
             function_ref<gradfuse::plan::SizeExpr(Size)> toExpr);

} // namespace mlir::gf
