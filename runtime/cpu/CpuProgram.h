#pragma once

#include "runtime/core/Backend.h"
#include "runtime/cpu/HostCompiler.h"

namespace gradfuse::cpu {

/// `workers` must outlive the program.
Result<std::unique_ptr<runtime::Program>>
loadCpuProgram(const plan::PlanData &plan, const Processor &processor,
               Workers &workers);

} // namespace gradfuse::cpu
