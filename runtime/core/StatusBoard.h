#pragma once

#include "gradfuse/Result.h"

#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

namespace gradfuse::runtime {

class StatusPool;

/// All of one device's status pools, so that any call on the device hears of a
/// bad value that an earlier one met.
class StatusBoard {
public:
  /// Refuses if the host has a record that nobody has heard of. One refusal
  /// stands for all such records. It never waits, and makes no driver call.
  Result<void> poll();

private:
  friend StatusPool;

  /// Keeps the refusal of the earliest call.
  void post(uint64_t call, Error refusal);

  /// Also guards the pools.
  std::mutex mutex;
  std::vector<StatusPool *> pools;
  uint64_t lastCall = 0;
  std::optional<Error> unheard;
  uint64_t unheardCall = 0;
};

} // namespace gradfuse::runtime
