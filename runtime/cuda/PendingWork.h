#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/Backend.h"
#include "runtime/cuda/Driver.h"

#include <memory>
#include <mutex>
#include <vector>

namespace gradfuse::runtime {

/// An event behind the last of our work on each stream of a context. Waiting
/// for these is valid while streams capture, and waiting for the context is
/// not.
class PendingWork {
public:
  /// Every `Device` on one GPU has the same, since they can share tensors.
  static std::shared_ptr<PendingWork> of(const Driver &driver,
                                         CUcontext context);

  explicit PendingWork(const Driver &driver) : driver(driver) {}
  PendingWork(const PendingWork &) = delete;
  PendingWork &operator=(const PendingWork &) = delete;
  ~PendingWork();

  Result<void> note(const Queue &queue);
  void finish();

private:
  struct Mark {
    uint64_t stream;
    CUevent event;
  };

  Result<CUevent> eventFor(uint64_t stream);

  const Driver driver;
  std::mutex mutex;
  /// It only grows, and only to as many streams as were busy at once.
  std::vector<Mark> marks;
};

} // namespace gradfuse::runtime
