#include "tools/cli/Autotune.h"

#include "runtime/core/Errors.h"
#include "runtime/cuda/jit/Cache.h"
#include "tools/cli/Devices.h"
#include "tools/cli/Stopwatch.h"
#include "tools/cli/TrainingStep.h"

#include <algorithm>
#include <map>
#include <sstream>

namespace gradfuse::cli {
namespace {

constexpr size_t kTilesToTry = 4;
constexpr int kTimedSteps = 15;
/// A smaller gain could be noise.
constexpr double kLeastGain = 0.005;

/// From a GEMM's key to its tile.
using Choices = std::map<std::string, std::string>;

std::string encode(const Choices &choices) {
  std::string text;
  for (const auto &[gemm, tile] : choices)
    text += gemm + "\n" + tile + "\n";
  return text;
}

Choices decode(const std::string &text) {
  Choices choices;
  std::istringstream lines(text);
  for (std::string gemm; std::getline(lines, gemm);)
    std::getline(lines, choices[gemm]);
  return choices;
}

/// A GEMM that `choices` do not name gets the model's favourite.
PickTile follow(const Choices &choices) {
  return [&](const std::string &gemm,
             const std::vector<std::string> &tiles) -> size_t {
    auto choice = choices.find(gemm);
    if (choice == choices.end())
      return 0;
    auto tile = std::ranges::find(tiles, choice->second);
    return tile == tiles.end() ? 0 : tile - tiles.begin();
  };
}

} // namespace

Result<Plan> autotune(const Tuner &tuner) {
  std::map<std::string, std::vector<std::string>> candidates;
  auto first = tuner.compile([&](const auto &gemm, const auto &tiles) {
    candidates.emplace(gemm, tiles);
    return size_t{0};
  });
  GRADFUSE_TRY(first);
  if (candidates.empty())
    return first;

  jit::Cache cache = jit::Cache::fromEnvironment();
  std::string key =
      concatText("autotune\n", tuner.conditions, "\n", first->toBytes());
  if (std::optional<std::string> known = cache.get(key))
    return tuner.compile(follow(decode(*known)));

  Choices best;
  auto bestTime = tuner.time(*first);
  GRADFUSE_TRY(bestTime);
  for (const auto &[gemm, tiles] : candidates)
    for (size_t i = 1; i < std::min(tiles.size(), kTilesToTry); ++i) {
      Choices trial = best;
      trial[gemm] = tiles[i];
      auto plan = tuner.compile(follow(trial));
      GRADFUSE_TRY(plan);
      auto time = tuner.time(*plan);
      GRADFUSE_TRY(time);
      if (*time < *bestTime * (1 - kLeastGain)) {
        best = trial;
        bestTime = time;
      }
    }
  cache.put(key, encode(best));
  return tuner.compile(follow(best));
}

Result<Plan> autotuneOn(const Device &device, const Source &source,
                        const CompileOptions &options,
                        const TuningInputs &getInputs) {
  if (isSimulated(device))
    return makeError(ErrorCode::Unavailable,
                     "--autotune needs a GPU: the simulator's times say "
                     "nothing about one");
  if (options.target == "cpu")
    return invalidArgument("--autotune needs a GPU: the CPU has one tile");
  if (!options.tile.empty())
    return invalidArgument("--autotune and --tile both choose tiles; pass one");
  auto untuned = compile(source, options);
  GRADFUSE_TRY(untuned);
  auto inputs = getInputs(*untuned);
  GRADFUSE_TRY(inputs);

  Tuner tuner;
  tuner.conditions = device.name();
  for (const auto &[name, tensor] : *inputs)
    tuner.conditions += concatText(" ", name, "=", tensor.elementCount());
  tuner.compile = [&](const PickTile &pickTile) {
    return compile(source, options, {.pickTile = pickTile});
  };
  tuner.time = [&](const Plan &plan) -> Result<double> {
    auto executable = device.load(plan);
    GRADFUSE_TRY(executable);
    auto step = TrainingStep::create(device, *executable, *inputs);
    GRADFUSE_TRY(step);
    GRADFUSE_TRY(step->run());
    return medianMilliseconds(kTimedSteps,
                              [&] { return step->runUnchecked(); });
  };
  return autotune(tuner);
}

} // namespace gradfuse::cli
