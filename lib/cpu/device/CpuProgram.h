#pragma once

#include "lib/cpu/device/HostCompiler.h"
#include "runtime/Backend.h"

namespace gradfuse::cpu {

/// `workers` must outlive the program.
Result<std::unique_ptr<runtime::Program>>
loadCpuProgram(const plan::PlanData &plan, const Processor &processor,
               Workers &workers);

} // namespace gradfuse::cpu
