#pragma once

#include "runtime/core/Errors.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

namespace gradfuse::cli {

/// The median wall time of `count` calls of `step`, after a warm-up.
inline Result<double>
medianMilliseconds(int count, const std::function<Result<void>()> &step) {
  using Clock = std::chrono::steady_clock;
  constexpr int kWarmUpSteps = 3;
  std::vector<double> times;
  for (int i = -std::min(count, kWarmUpSteps); i < count; ++i) {
    Clock::time_point start = Clock::now();
    GRADFUSE_TRY(step());
    std::chrono::duration<double, std::milli> time = Clock::now() - start;
    if (i >= 0)
      times.push_back(time.count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

} // namespace gradfuse::cli
