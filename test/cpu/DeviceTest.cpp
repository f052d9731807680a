#include "test/cpu/OnCpu.h"

#include <cstring>
#include <future>

namespace gradfuse::test {
namespace {

using Layers = OnEachInstructionSet;

TEST_P(Layers, MatchTheInterpreter) {
  for (const char *name : {"gpt_oss", "lm_head"})
    expectAsInterpreted(device(), Example(name, 5));
}

INSTANTIATE_TEST_SUITE_P(, Layers, allInstructionSets(), nameInstructionSet);

TEST(CpuDevice, GivesTheSameBitsAtAnyThreadCount) {
  for (const char *name : {"deepseek_v3", "lm_head", "ppo"})
    expectSameBitsOnAnyThreads(Example(name, 1201));
}

TEST(CpuDevice, ServesManyCallersAtOnce) {
  const Example example("moe", 301);
  const Device device = take(openCpu({.threads = 3}));
  const Executable layer = take(device.load(example.plan));
  const auto step = [&] { return runStep(device, layer, example.inputs); };
  const NamedTensors alone = step();
  std::vector<std::future<NamedTensors>> callers(8);
  for (auto &caller : callers)
    caller = std::async(std::launch::async, step);
  for (auto &caller : callers)
    expectSameBits(caller.get(), alone);
}

TEST(CpuDevice, ReadsAndWritesViews) {
  const Executable add = take(take(openCpu()).load(compileForCpu(R"(
    !t = tensor<?x2xf32>
    func.func @f(%a: !t, %b: !t) -> (!t {gf.name = "sum"}) {
      %sum = gf.add %a, %b : !t
      return %sum : !t
    })",
                                                                 false)));
  std::vector<float> a = {1, 2, 3, 4, 5, 6}, b = {10, 20}, sum(9, -1);
  take(add.forward(
      {{"a", {.data = a.data(), .shape = {3, 2}, .strides = {1, 3}}},
       {"b", {.data = &b[1], .shape = {3, 2}, .strides = {0, -1}}}},
      {{"sum", {.data = sum.data(), .shape = {3, 2}, .strides = {3, 1}}}}));
  EXPECT_EQ(sum, (std::vector<float>{21, 14, -1, 22, 15, -1, 23, 16, -1}));
}

TEST(CpuDevice, RefusesWhatItCannotRun) {
  EXPECT_EQ(openCpu({.threads = -1}).error().message,
            "threads: expected 0 to 4096, found -1");
  const Plan forGpu =
      take(compileFile(GRADFUSE_SOURCE_DIR "/examples/moe.mlir"));
  EXPECT_EQ(
      take(openCpu()).load(forGpu).error().message,
      "the plan is for sm_80 and cannot run on the CPU: compile it for cpu");
}

} // namespace
} // namespace gradfuse::test
