// The loops that call a kernel's `Body`, as Abi.h describes them.
#pragma once

#include "runtime/core/Errors.h"
#include "runtime/core/Strides.h"
#include "runtime/cpu/Abi.h"
#include "runtime/cpu/templates/Routines.h"
#include "runtime/cpu/templates/Workers.h"

#include <algorithm>
#include <span>

namespace gradfuse::cpu {

constexpr int64_t ceilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

struct Range {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
  Range within(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
};

struct KernelCall {
  const Body &body;
  std::span<const Word> arguments;
};

/// Reads a kernel template's arguments in order, and zeros past their end.
struct WordReader {
  std::span<const Word> words;
  size_t place = kHeaderWords;

  Word next() { return place++ < words.size() ? words[place - 1] : 0; }
  bool isOverrun() const { return place > words.size(); }
};

inline Error malformedKernel() {
  return invalidArgument("its code or its arguments are not what this release "
                         "of gradfuse runs; compile the plan again");
}

Result<void> runGemm(const KernelCall &call, const Routines &routines,
                     Workers &workers);
Result<void> runChain(const KernelCall &call, const Routines &routines,
                      Workers &workers);
Result<void> runSort(const KernelCall &call);
Result<void> runCopy(const runtime::StridedCopy &copy, Workers &workers);

} // namespace gradfuse::cpu
