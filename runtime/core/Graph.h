#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/Backend.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <set>

namespace gradfuse::runtime {

/// Stands for a captured graph, and keeps alive what its replays will use.
///
/// The driver says when the graph, its copies and its launches have all gone,
/// but on a thread that may not call the driver. So `releaseEnded` lets go of
/// what it kept, from the next call that is allowed to wait.
class Graph {
public:
  /// The stream as it stands, with its `graph` if it is capturing.
  static Result<Queue> queueFor(const Backend &backend, Stream stream);
  /// For the graphs of every device, since one may be all that keeps a device.
  static void releaseEnded();

  void keep(std::shared_ptr<const void> owner);
  void end() { ended = true; }
  bool hasEnded() const { return ended; }

private:
  std::atomic<bool> ended = false;
  std::mutex mutex;
  std::set<std::shared_ptr<const void>, std::owner_less<>> kept;
};

} // namespace gradfuse::runtime
