#pragma once

#include "passes/TargetInfo.h"

namespace mlir::gf::native {

/// With `demandsTensorCores`, it refuses every GEMM.
std::unique_ptr<TargetInfo> createTargetInfo(bool demandsTensorCores);

} // namespace mlir::gf::native
