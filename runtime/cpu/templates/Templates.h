// The loops that call a kernel's `Body`, as Abi.h describes them.
#pragma once

#include "runtime/core/Errors.h"
#include "runtime/core/Strides.h"
#include "runtime/cpu/Abi.h"
#include "runtime/cpu/templates/Routines.h"
#include "runtime/cpu/templates/Workers.h"

#include <span>

namespace gradfuse::cpu {

constexpr int64_t ceilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

struct KernelCall {
  const Body &body;
  std::span<const Word> arguments;
};

inline Error malformedKernel() {
  return invalidArgument("its code or its arguments are not what this release "
                         "of gradfuse runs; compile the plan again");
}

Result<void> runGemm(const KernelCall &call, const Routines &routines,
                     Workers &workers);
Result<void> runSort(const KernelCall &call);
Result<void> runCopy(const runtime::StridedCopy &copy, Workers &workers);

} // namespace gradfuse::cpu
