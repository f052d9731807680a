#pragma once

#include "runtime/cpu/HostCompiler.h"
#include "runtime/cpu/templates/Routines.h"

namespace gradfuse::cpu {

/// The bitcode of the `Routines`, shaped to the processor's registers.
std::string generateRoutines(const Processor &processor);

/// Finds them in `module` of `code`.
Result<Routines> findRoutines(const NativeCode &code, size_t module,
                              const Processor &processor);

} // namespace gradfuse::cpu
