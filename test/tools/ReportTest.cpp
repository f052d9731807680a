// The report is computed from the plan. This holds it to what the driver sees.
#include "gradfuse/Compiler.h"
#include "gradfuse/Runtime.h"
#include "lib/Report/Costs.h"
#include "runtime/core/Access.h"
#include "tools/cli/RandomInputs.h"
#include "tools/sim/Control.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <array>

using namespace gradfuse;
using namespace gradfuse::cli;

namespace {

struct Case {
  const char *name, *example;
  int64_t tokens;
  int64_t chunkBytes = 0;
};

class ReportTest : public testing::TestWithParam<Case> {
protected:
  void SetUp() override {
    Source source = *readSource(std::string(GRADFUSE_SOURCE_DIR "/examples/") +
                                GetParam().example);
    Plan plan =
        *compile(source, {.grad = true, .chunkBytes = GetParam().chunkBytes});
    const plan::PlanData &data = plan::dataOf(plan);
    report = nlohmann::json::parse(reportAsJson(
        data, *computeCosts(data, GetParam().tokens), *findResources(data)));

    executable = *device.load(plan);
    for (const auto &[name, tensor] :
         *completeAtRandom({}, plan, source, {.tokens = GetParam().tokens}))
      (name.starts_with("grad.") ? cotangents : inputs)
          .push_back({name, *device.upload(tensor)});
    for (const TensorInfo &info : *plan.signatureFor(inputs))
      if (info.role == TensorRole::Result || info.role == TensorRole::Gradient)
        (info.role == TensorRole::Result ? results : gradients)
            .push_back({info.name, *device.allocate(info.type, info.shape)});
  }

  /// An allocation of its own, so that the simulator checks its bounds.
  Memory allocate(int64_t bytes) {
    blocks.push_back(*device.allocate(DType::I1, {bytes}));
    return {blocks.back().data, bytes};
  }

  Result<void> step(const CallMemory &memory) {
    auto saved = executable->forward(inputs, results, nullptr, memory);
    if (!saved)
      return saved.error();
    forwardLaunches = gradfuseSimLaunchCount();
    auto done = executable->backward(*saved, cotangents, gradients, nullptr,
                                     {.workspace = memory.workspace});
    return done ? device.synchronize() : done.error();
  }

  Device device = *Device::cuda();
  std::optional<Executable> executable;
  NamedTensors inputs, results, cotangents, gradients;
  std::vector<Tensor> blocks;
  nlohmann::json report;
  size_t forwardLaunches = 0;
};

TEST_P(ReportTest, IsWhatTheSimulatorSees) {
  CallMemory memory{allocate(report["workspace_bytes"]),
                    allocate(report["saved_bytes"])};
  gradfuseSimClearLogs();
  Result<void> stepped = step(memory);
  ASSERT_TRUE(stepped) << stepped.error().message;
  EXPECT_EQ(gradfuseSimTotals()->allocations, 0U);

  ASSERT_EQ(gradfuseSimLaunchCount(), report["launches"].size());
  for (size_t i = 0; i < gradfuseSimLaunchCount(); ++i) {
    const sim::LaunchRecord &seen = *gradfuseSimLaunch(i);
    const nlohmann::json &told = report["launches"][i];
    SCOPED_TRACE(seen.name);
    EXPECT_EQ(told["name"], seen.name);
    EXPECT_EQ(told["phase"], i < forwardLaunches ? "forward" : "backward");
    EXPECT_EQ(told["blocks"], seen.grid[0]);
    EXPECT_EQ(told["threads"], seen.block[0]);
    EXPECT_EQ(told["shared_bytes"], seen.bytes);
  }

  // Those sizes are enough, and no less would do.
  for (Memory *block : {&memory.workspace, &memory.saved}) {
    if (block->bytes == 0)
      continue;
    --block->bytes;
    EXPECT_FALSE(step(memory));
    ++block->bytes;
  }
}

constexpr std::array kCases{Case{"experts", "moe.mlir", 5},
                            Case{"no_tokens", "moe.mlir", 0},
                            Case{"chunks", "lm_head.mlir", 300, 262144}};
INSTANTIATE_TEST_SUITE_P(Examples, ReportTest, testing::ValuesIn(kCases),
                         [](const auto &info) { return info.param.name; });

TEST(Reports, GiveEachSymbolItsSizeAndShowItsHint) {
  using plan::Dim;
  const plan::SizeExpr batch = plan::SizeExpr::symbol(1),
                       length = plan::SizeExpr::symbol(0);
  const plan::PlanData data{
      .name = "f",
      .target = "cpu",
      .symbols = {"S", "B"},
      .hints = {512, 8},
      .tensors = {{.name = "x",
                   .shape = {Dim::constant(4), Dim::symbol(1),
                             Dim{{{1, {0}}, {-1, {}}}}}}},
      .buffers = {{plan::Storage::Saved, batch * 1000 + length}}};
  const Costs costs = *computeCosts(data, std::vector<int64_t>{2, 30});
  EXPECT_EQ(costs.bufferBytes.at(0), 2030);
  EXPECT_EQ(computeCosts(data, 7)->bufferBytes.at(0), 7007);
  EXPECT_EQ(
      nlohmann::json::parse(reportAsJson(data, costs, {}))["tokens"].dump(),
      "[2,30]");
  EXPECT_THAT(*explain(data, costs),
              testing::HasSubstr("with 2x30 tokens\n"
                                 "  tuned for 8 in dimension 1 of 'x'\n"
                                 "  tuned for 511 in dimension 2 of 'x'\n"));
  EXPECT_THAT(computeCosts(data, 0).error().message,
              testing::HasSubstr("dimension 2 to stand for 1 to"));
}

TEST(Reports, ShowVariantsClustersAndDependentLaunches) {
  const auto kernel = [](const std::string &name, const std::string &body) {
    return "extern \"C\" __global__ void " + name + "(int *x) {" + body + "}";
  };
  plan::PlanData data{.name = "pair", .target = "sm_90a"};
  data.kernels = {
      {"heavy",
       kernel("heavy", "volatile int a[64]; a[x[0]] = 1; *x = a[x[1]];"), "",
       kernel("heavy", "*x = 1;")},
      {"light", kernel("light", "*x = 1;"), "", kernel("light", "*x = 2;")}};
  data.forward.commands = {
      plan::Launch{.kernel = 0, .blocks = 4, .dependent = true},
      plan::Launch{
          .kernel = 1, .blocks = 4, .clusterBlocks = 2, .dependent = true}};
  const Costs costs = *computeCosts(data, 1);

  const nlohmann::json launches = nlohmann::json::parse(
      reportAsJson(data, costs, *findResources(data)))["launches"];
  EXPECT_EQ(launches[0]["variant"], "lean");
  EXPECT_EQ(launches[0]["stack_bytes"], 0);
  EXPECT_EQ(launches[0]["dependent"], false);
  EXPECT_EQ(launches[1]["variant"], "full");
  EXPECT_EQ(launches[1]["cluster_blocks"], 2);
  EXPECT_EQ(launches[1]["dependent"], true);
  EXPECT_THAT(*explain(data, costs),
              testing::ContainsRegex("heavy\n[^\n]*\n +variant: lean, .*light\n"
                                     ".*clusters of 2 blocks\n +may start "
                                     "before.*variant: full, "));
}

} // namespace
