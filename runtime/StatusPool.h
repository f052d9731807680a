#pragma once

#include "gradfuse/Result.h"
#include "runtime/Backend.h"
#include "runtime/Frame.h"

#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace gradfuse::runtime {

/// Gives each live call a status record on the device, and a higher number than
/// any call that has used that record.
class StatusPool {
public:
  explicit StatusPool(const Backend &backend) : backend(backend) {}

  /// Ensures records for a few thousand more live calls.
  Result<void> reserve();
  Result<Status> borrow(const Queue &queue);
  /// Not for a captured call, whose graph goes on writing to the record.
  void giveBack(const Status &status);
  /// Frees every record. The device must be idle.
  void clear();

  /// Waits for `stream`, and words what the call has recorded.
  Result<void> check(const Status &status, bool captured, Stream stream,
                     std::span<const std::string> checks) const;

private:
  Result<void> grow(Stream stream);

  const Backend &backend;
  std::mutex mutex;
  std::vector<Address> chunks, idle;
  uint64_t lastCall = 0;
};

} // namespace gradfuse::runtime
