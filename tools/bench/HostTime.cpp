// What a plan costs the host: loading it, and each launch of a training step.
// The driver is the simulator, told to run nothing and log nothing.
#include "gradfuse/Runtime.h"
#include "runtime/core/Errors.h"
#include "runtime/cuda/jit/Jit.h"
#include "tools/sim/Control.h"

#include <array>
#include <benchmark/benchmark.h>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <string>
#include <utility>

using namespace gradfuse;

namespace {

/// Stands for every `?`, so the plan's inputs must agree on it.
constexpr int64_t kTokens = 4096;

/// By role.
using StepTensors = std::array<NamedTensors, 4>;

Result<StepTensors> allocateStep(const Device &device, const Plan &plan) {
  NamedTensors shapes;
  for (TensorInfo info : plan.signature()) {
    std::vector<int64_t> shape(info.shape.begin(), info.shape.end());
    for (int64_t &length : shape)
      if (length == kDynamicSize)
        length = kTokens;
    info.shape = shape;
    if (info.role == TensorRole::Input)
      shapes.push_back({info.name, {.type = info.type, .shape = info.shape}});
  }
  const auto signature = plan.signatureFor(shapes);
  GRADFUSE_TRY(signature);
  StepTensors tensors;
  for (const TensorInfo &info : *signature) {
    const auto tensor = device.allocate(info.type, info.shape);
    GRADFUSE_TRY(tensor);
    tensors[static_cast<int>(info.role)].push_back({info.name, *tensor});
  }
  return tensors;
}

Result<void> step(const Executable &layer, const StepTensors &tensors) {
  const auto &[inputs, results, cotangents, gradients] = tensors;
  const auto saved = layer.forward(inputs, results);
  GRADFUSE_TRY(saved);
  if (!gradients.empty())
    GRADFUSE_TRY(layer.backward(*saved, cotangents, gradients));
  return {};
}

/// Only a process's first load pays for opening NVRTC, so this is timed once.
Result<Executable> timedLoad(const Device &device, const std::string &path) {
  const auto start = std::chrono::steady_clock::now();
  const std::clock_t cpuStart = std::clock();
  const auto plan = Plan::load(path);
  GRADFUSE_TRY(plan);
  auto layer = device.load(*plan);
  GRADFUSE_TRY(layer);
  const std::chrono::duration<double, std::milli> elapsed =
      std::chrono::steady_clock::now() - start;
  std::printf("load: %.1f ms, %.1f ms of CPU, %s kernels compiled\n",
              elapsed.count(), 1e3 * (std::clock() - cpuStart) / CLOCKS_PER_SEC,
              std::to_string(jit::compilationCount()).c_str());
  return layer;
}

Result<void> run(const std::string &path) {
  sim::Config config;
  gradfuseSimGetConfig(&config);
  config.execute = config.record = false;
  gradfuseSimSetConfig(&config);
  const auto device = Device::cuda({.driver = GRADFUSE_SIM_LIBRARY});
  GRADFUSE_TRY(device);
  const auto layer = timedLoad(*device, path);
  GRADFUSE_TRY(layer);
  const auto tensors = allocateStep(*device, layer->plan());
  GRADFUSE_TRY(tensors);
  gradfuseSimClearLogs();
  GRADFUSE_TRY(step(*layer, *tensors));
  const auto launches =
      static_cast<double>(gradfuseSimTotals()->kernelLaunches);

  const auto measure = [&](benchmark::State &state) {
    for ([[maybe_unused]] auto iteration : state)
      if (!step(*layer, *tensors))
        std::abort();
    using benchmark::Counter;
    state.counters["launches"] = launches;
    state.counters["per_launch"] = Counter(
        launches, Counter::kIsIterationInvariantRate | Counter::kInvert);
  };
  benchmark::RegisterBenchmark("step", measure)->Unit(benchmark::kMicrosecond);
  benchmark::RunSpecifiedBenchmarks();
  return {};
}

} // namespace

int main(int argc, char **argv) {
  benchmark::Initialize(&argc, argv);
  if (argc != 2) {
    std::fprintf(stderr, "usage: %s PLAN [--benchmark_... flags]\n", argv[0]);
    return 1;
  }
  if (const auto done = run(argv[1]); !done) {
    std::fprintf(stderr, "%s\n", done.error().message.c_str());
    return 1;
  }
}
