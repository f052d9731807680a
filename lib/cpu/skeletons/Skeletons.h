// The loops that call a kernel's `Body`, as Abi.h describes them.
#pragma once

#include "lib/cpu/Abi.h"
#include "lib/cpu/skeletons/Routines.h"
#include "lib/cpu/skeletons/Workers.h"
#include "runtime/Errors.h"
#include "runtime/Strides.h"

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

Result<void> runProduct(const KernelCall &call, const Routines &routines,
                        Workers &workers);
Result<void> runSort(const KernelCall &call);
Result<void> runCopy(const runtime::StridedCopy &copy, Workers &workers);

} // namespace gradfuse::cpu
