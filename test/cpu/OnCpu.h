#pragma once

#include "gradfuse/Compiler.h"
#include "gradfuse/Cpu.h"
#include "test/Take.h"
#include "tools/cli/RandomInputs.h"
#include "tools/cli/TrainingStep.h"

#include <gtest/gtest.h>

#include <array>

namespace gradfuse::test {

inline Plan compileForCpu(std::string_view source, bool grad = true) {
  return take(compileSource(source, {.target = "cpu", .grad = grad}));
}

/// The results and gradients of one step, in memory that starts as NaN.
inline NamedTensors runStep(const Device &device, const Executable &executable,
                            const NamedTensors &inputs) {
  const cli::TrainingStep step =
      take(cli::TrainingStep::create(device, executable, inputs, true));
  take(step.run());
  return take(step.outputs());
}

inline NamedTensors runStep(const Device &device, const Plan &plan,
                            const NamedTensors &inputs) {
  return runStep(device, take(device.load(plan)), inputs);
}

/// One of examples/, with random inputs.
struct Example {
  Example(const std::string &name, int64_t tokens)
      : source(take(
            readSource(GRADFUSE_SOURCE_DIR "/examples/" + name + ".mlir"))),
        plan(compileForCpu(source.contents)),
        inputs(
            take(cli::completeAtRandom({}, plan, source, {.tokens = tokens}))) {
  }

  Source source;
  Plan plan;
  NamedTensors inputs;
};

/// Runs a test for each instruction set that the host has.
class OnEachInstructionSet : public testing::TestWithParam<InstructionSet> {
protected:
  void SetUp() override {
    Result<Device> opened = openCpu({.threads = 2, .instructions = GetParam()});
    if (!opened && opened.error().code == ErrorCode::Unavailable)
      GTEST_SKIP() << opened.error().message;
    devices.push_back(take(std::move(opened)));
  }

  const Device &device() const { return devices.front(); }

private:
  std::vector<Device> devices;
};

inline auto allInstructionSets() {
  using enum InstructionSet;
  return testing::Values(Baseline, Avx2, Avx512, Avx512Bf16);
}

inline std::string
nameInstructionSet(const testing::TestParamInfo<InstructionSet> &info) {
  return std::array{"Baseline", "Avx2", "Avx512", "Avx512Bf16"}[info.index];
}

} // namespace gradfuse::test
