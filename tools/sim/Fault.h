// How the simulator stops: an exception that the driver API turns into a
// result.
#pragma once

#include <cuda.h>

#include <string>

namespace gradfuse::sim {

struct Fault {
  CUresult code;
  std::string message;
};

/// The result of what hardware would let pass: races, deadlock, reads of
/// memory that nothing wrote.
constexpr CUresult kUndefinedBehavior = CUDA_ERROR_LAUNCH_FAILED;

[[gnu::format(printf, 1, 2)]] std::string format(const char *pattern, ...);

[[noreturn, gnu::cold, gnu::format(printf, 2, 3)]] void
fail(CUresult code, const char *pattern, ...);

} // namespace gradfuse::sim
