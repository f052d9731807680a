// Where a plan's buffers lie in the saved and workspace blocks.
#pragma once

#include "runtime/core/PlanData.h"

namespace gradfuse::plan {

constexpr int64_t kBufferAlignment = 256;

/// What the runtime needs for dense, aligned tensors and all the gradients,
/// with each buffer rounded up to `kBufferAlignment`.
SizeExpr savedBytes(const PlanData &plan);
SizeExpr workspaceBytes(const PlanData &plan, const Phase &phase);

} // namespace gradfuse::plan
