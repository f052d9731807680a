#pragma once

#include "gradfuse/Result.h"

#include <cstdint>
#include <functional>

namespace gradfuse::cpu {

/// Threads that share out numbered tasks. Any thread may call at any time.
class Workers {
public:
  /// `scratch` is the running thread's own, and aligned to a cache line.
  using Task = std::function<void(int64_t number, void *scratch)>;

  virtual ~Workers() = default;
  /// The caller's thread counts.
  virtual int size() const = 0;
  /// Starts tasks in the order of their numbers, each when a thread is free,
  /// and waits for them all. A task must not throw.
  virtual Result<void> run(int64_t count, int64_t scratchBytes,
                           const Task &task) = 0;
};

} // namespace gradfuse::cpu
