#pragma once

#include "dialect/KernelOps.h"
#include "lib/cuda/Product.h"

namespace mlir::gf {

/// A gf.product as the skeletons see it, but for its views and its lanes.
gradfuse::cuda::ProductProblem
describeProduct(const ProductOp::Properties &product, Type elementType,
                function_ref<gradfuse::plan::SizeExpr(Size)> toExpr);

} // namespace mlir::gf
