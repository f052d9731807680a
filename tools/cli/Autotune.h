// Chooses each GEMM's tile by timing the whole step, so that what a tile
// costs its neighbours (partial sums, a split of K) counts too.
#pragma once

#include "gradfuse/Device.h"
#include "lib/Driver/CompileHooks.h"

#include <functional>
#include <optional>
#include <string>

namespace gradfuse::cli {

struct Tuner {
  std::function<Result<Plan>(const PickTile &)> compile;
  /// The milliseconds that a step takes.
  std::function<Result<double>(const Plan &)> time;
  /// What the times depend on besides the plan: the GPU and the token count.
  std::string conditions;
};

/// Starts from the model's choices, and tries the next best tiles for one
/// GEMM after another. The winners are kept in the JIT cache, so a second
/// call times nothing.
Result<Plan> autotune(const Tuner &tuner);

/// Gives the host tensors that a step of this plan is timed on.
using TuningInputs = std::function<Result<NamedTensors>(const Plan &)>;

/// `autotune` with `device`'s clock. Refuses a simulated device.
Result<Plan> autotuneOn(const Device &device, const Source &source,
                        const CompileOptions &options,
                        const TuningInputs &getInputs);

} // namespace gradfuse::cli
