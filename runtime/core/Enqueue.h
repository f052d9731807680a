// Putting one phase's work on a stream.
#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/Arguments.h"
#include "runtime/core/Backend.h"
#include "runtime/core/Frame.h"
#include "runtime/core/Placement.h"

#include <string_view>

namespace gradfuse::runtime {

struct PhaseCall {
  const Backend &backend;
  const LoadedKernels &kernels;
  const plan::PlanData &plan;
  const Arguments &arguments;
  const Placement &placement;
  Frame &frame;
  Address workspace;
  Stream stream;
};

/// Packs the staged inputs, runs the commands, and unpacks the staged outputs.
Result<void> enqueue(const plan::Phase &phase, const PhaseCall &call);

/// Hears of each of the plan's launches that this thread makes while it lives.
/// None of those overlaps the one before it, even if the plan allows that.
class LaunchObserver {
public:
  LaunchObserver();
  LaunchObserver(const LaunchObserver &) = delete;
  LaunchObserver &operator=(const LaunchObserver &) = delete;
  virtual ~LaunchObserver();

  virtual Result<void> before(std::string_view kernel, Stream stream) = 0;
  virtual Result<void> after(Stream stream) = 0;

private:
  LaunchObserver *outer;
};

} // namespace gradfuse::runtime
