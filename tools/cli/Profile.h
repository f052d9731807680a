#pragma once

#include "gradfuse/Device.h"
#include "runtime/core/Timing.h"

#include <string>

namespace gradfuse::cli {

/// Times each launch of `count` calls of `step`, which runs all of `plan` on
/// `inputs`. Gives a table with a row for each kernel, the slowest first.
Result<std::string> profileKernels(const Device &device, const Plan &plan,
                                   const NamedTensors &inputs, int count,
                                   const runtime::Work &step);

} // namespace gradfuse::cli
