#pragma once

#include "runtime/core/Backend.h"
#include "runtime/cpu/HostCompiler.h"

namespace gradfuse::cpu {

/// `workers` must outlive the kernels.
Result<std::unique_ptr<runtime::LoadedKernels>>
loadCpuKernels(const plan::PlanData &plan, const Processor &processor,
               Workers &workers);

} // namespace gradfuse::cpu
