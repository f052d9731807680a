// Time as the device's own events measure it, for benchmarks and tuning.
#pragma once

#include "gradfuse/Device.h"
#include "gradfuse/Result.h"

#include <functional>
#include <string>
#include <vector>

namespace gradfuse::runtime {

using Work = std::function<Result<void>()>;

/// The milliseconds that `stream` takes over what `work` puts on it.
Result<double> timeWork(const Device &device, Stream stream, const Work &work);

struct LaunchTime {
  std::string kernel;
  double milliseconds = 0;
};

/// Each launch of a plan that `work` makes from this thread, in order. Each
/// is timed alone, so their sum leaves out what dependent launches gain.
Result<std::vector<LaunchTime>> timeLaunches(const Device &device,
                                             const Work &work);
/// The same by the host's clock, for a device that has none of its own.
Result<std::vector<LaunchTime>> timeLaunchesOnHost(const Device &device,
                                                   const Work &work);

} // namespace gradfuse::runtime
