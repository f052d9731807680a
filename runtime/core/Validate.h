#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/PlanData.h"

#include <cstddef>

namespace gradfuse::plan {

/// Of a plan's tensors, and of its buffers, kernels and symbols.
constexpr size_t kMaxPlanItems = size_t{1} << 16;
constexpr size_t kMaxHeaders = 256;
constexpr size_t kMaxArguments = 512;
constexpr size_t kMaxTensorMapRank = 5;

/// Checks every index and size that the runtime relies on. The error's code is
/// `InvalidFile`, and its message names the faulty part.
Result<void> validate(const PlanData &plan);

} // namespace gradfuse::plan
