#pragma once

#include "gradfuse/Compiler.h"
#include "gradfuse/Cpu.h"
#include "test/Take.h"
#include "tools/cli/Compare.h"
#include "tools/cli/RandomInputs.h"
#include "tools/cli/Reference.h"
#include "tools/cli/TrainingStep.h"

#include <gtest/gtest.h>

#include <array>
#include <cstring>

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

/// A program with random inputs.
struct Example {
  /// One of examples/.
  Example(const std::string &name, int64_t tokens)
      : Example(
            take(readSource(GRADFUSE_SOURCE_DIR "/examples/" + name + ".mlir")),
            tokens) {}
  Example(Source program, int64_t tokens)
      : source(std::move(program)), plan(compileForCpu(source.contents)),
        inputs(
            take(cli::completeAtRandom({}, plan, source, {.tokens = tokens}))) {
  }

  Source source;
  Plan plan;
  NamedTensors inputs;
};

inline void expectSameBits(const NamedTensors &found,
                           const NamedTensors &expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i)
    EXPECT_EQ(std::memcmp(found[i].tensor.data, expected[i].tensor.data,
                          expected[i].tensor.byteSize()),
              0)
        << expected[i].name;
}

inline void expectSameBitsOnAnyThreads(const Example &example) {
  const auto runOn = [&](int threads) {
    return runStep(take(openCpu({.threads = threads})), example.plan,
                   example.inputs);
  };
  const NamedTensors alone = runOn(1);
  for (const int threads : {2, 7})
    expectSameBits(runOn(threads), alone);
}

inline void expectAsInterpreted(const Device &device, const Example &example) {
  const auto reference =
      take(cli::Reference::load(example.source, {.grad = true}));
  const auto inputs = cli::unpack(example.inputs);
  const auto verdicts = take(
      cli::compare(cli::unpack(runStep(device, example.plan, example.inputs)),
                   inputs, take(reference.run(inputs, /*f64=*/true)),
                   std::bind_front(&cli::Reference::run, &reference),
                   reference.findPrecisions({.grad = true})));
  ASSERT_GE(verdicts.size(), 3U);
  for (const cli::Verdict &verdict : verdicts)
    EXPECT_EQ(verdict.fault, "")
        << verdict.name << " of " << example.source.contents;
}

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
