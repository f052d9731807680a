#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/Backend.h"
#include "runtime/core/PlanData.h"
#include "runtime/cuda/Driver.h"
#include "runtime/cuda/Gpu.h"

#include <memory>

namespace gradfuse::runtime {

/// Loads into the current context. `driver` and `gpu` must outlive the result.
Result<std::unique_ptr<LoadedKernels>>
loadCudaKernels(const Driver &driver, const Gpu &gpu,
                const plan::PlanData &plan);

} // namespace gradfuse::runtime
