#pragma once

#include "runtime/cpu/templates/Workers.h"

#include <memory>

namespace gradfuse::cpu {

/// With 0 `threads`, one for each core that the process may use.
std::unique_ptr<Workers> createThreadPool(int threads);

/// Aligned to a cache line, and on huge pages if large. Null if there is no
/// room. `std::free` releases it.
void *allocateAligned(int64_t bytes);

} // namespace gradfuse::cpu
