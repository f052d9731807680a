// Holds each launch's bytes and FLOPs in the report to what the simulator
// counts as the kernel runs. They must be equal, but for the rows that a gather
// fetches twice and for the padding of tiles, and each case says how much those
// come to.
#include "gradfuse/Compiler.h"
#include "lib/Report/Costs.h"
#include "runtime/core/Access.h"
#include "runtime/core/Element.h"
#include "test/Take.h"
#include "tools/cli/RandomInputs.h"
#include "tools/cli/TrainingStep.h"
#include "tools/sim/Control.h"

#include <gtest/gtest.h>

#include <cstring>
#include <functional>

namespace gradfuse::test {
namespace {

struct Case {
  std::string file, entry;
  int64_t tokens = 128;
  int64_t chunkBytes = 0;
  /// The other inputs are random.
  NamedTensors given;

  /// The bytes of rows that a gather fetches again, in so many launches.
  int64_t refetchedBytes = 0;
  int refetchingLaunches = 0;
  /// The most that a launch's gathers of single numbers fetch again.
  int64_t refetchedScalarBytes = 0;
  /// From a GEMM's FLOPs to the most that it may do in whole tiles.
  std::function<int64_t(int64_t)> padded = std::identity();
};

Tensor tabulate(DType type, const Dims &shape,
                const std::function<double(int64_t)> &element) {
  Tensor tensor = take(hostTensor(type, shape));
  for (int64_t i = 0; i < tensor.elementCount(); ++i) {
    const uint64_t bits = take(encodeElement(type, element(i)));
    std::memcpy(static_cast<char *>(tensor.data) + i * byteWidth(type), &bits,
                byteWidth(type));
  }
  return tensor;
}

/// Without tensor cores, a GEMM's FLOPs are those of whole warps of `fma`.
int64_t countFmaFlops(const sim::LaunchRecord &launch) {
  int64_t flops = 0;
  for (const sim::InstructionRecord &each :
       std::span(launch.instructions, launch.instructionCount))
    if (std::string_view(each.opcode) == "fma.rn.f32")
      flops += each.counters.instructions * 32 * 2;
  return flops;
}

class Traffic : public testing::TestWithParam<int> {
protected:
  void SetUp() override {
    sim::Config config;
    gradfuseSimGetConfig(&config);
    config.arch = GetParam();
    config.countBytes = true;
    gradfuseSimSetConfig(&config);
  }
  void TearDown() override { gradfuseSimReset(); }

  static void check(const Case &test) {
    const Device device = take(Device::cuda());
    const Source source = take(readSource(GRADFUSE_SOURCE_DIR "/" + test.file));
    const Plan plan = take(compile(source, {.target = device.target(),
                                            .entry = test.entry,
                                            .grad = true,
                                            .chunkBytes = test.chunkBytes}));
    const auto step = take(cli::TrainingStep::create(
        device, take(device.load(plan)),
        take(cli::completeAtRandom(test.given, plan, source,
                                   {test.entry, test.tokens}))));
    gradfuseSimClearLogs();
    take(step.run());

    const Costs costs = take(computeCosts(plan::dataOf(plan), test.tokens));
    ASSERT_EQ(gradfuseSimLaunchCount(), costs.launches.size());
    int refetching = 0;
    for (size_t i = 0; i < costs.launches.size(); ++i) {
      const sim::LaunchRecord &seen = *gradfuseSimLaunch(i);
      SCOPED_TRACE(seen.name);
      refetching += checkBytes(test, costs.launches[i], seen.globalBytes);
      checkFlops(test, costs.launches[i].matmulFlops, seen);
    }
    EXPECT_EQ(refetching, test.refetchingLaunches);
  }

private:
  /// Whether the report says that the launch fetches rows again.
  static bool checkBytes(const Case &test, const IssuedLaunch &told,
                         const sim::ByteCounts &seen) {
    EXPECT_EQ(told.bytesWritten, seen.distinctWritten);
    EXPECT_LE(told.bytesRead, seen.read);
    int64_t again = told.bytesRead - seen.distinctRead;
    const bool refetches =
        test.refetchedBytes > 0 && again >= test.refetchedBytes;
    again -= refetches ? test.refetchedBytes : 0;
    EXPECT_GE(again, 0);
    EXPECT_LE(again, test.refetchedScalarBytes);
    return refetches;
  }

  static void checkFlops(const Case &test, int64_t told,
                         const sim::LaunchRecord &launch) {
    int64_t seen = launch.total.tensorFlops;
    if (seen == 0 && told > 0)
      seen = countFmaFlops(launch);
    EXPECT_GE(seen, told);
    EXPECT_LE(seen, test.padded(told));
  }
};

/// Token t goes to the experts t and t + 1, so all get equally many rows.
Case routeEvenly(int64_t tokens) {
  constexpr int64_t kExperts = 8, kWidth = 256, kChosen = 2;
  const Tensor x = tabulate(DType::BF16, {tokens, kWidth}, [](int64_t i) {
    return (i % kWidth - i / kWidth % kExperts + kExperts) % kExperts < kChosen;
  });
  const Tensor router =
      tabulate(DType::BF16, {kExperts, kWidth},
               [](int64_t i) { return i % kWidth == i / kWidth; });
  // The tokens and their cotangents are each gathered for a GEMM and for a
  // weight's gradient. The router's GEMMs have 8 where a tile has up to 128.
  return {.file = "examples/moe.mlir",
          .tokens = tokens,
          .given = {{"x", x}, {"router", router}},
          .refetchedBytes = (kChosen - 1) * x.byteSize(),
          .refetchingLaunches = 4,
          .refetchedScalarBytes = tokens * kChosen * 4,
          .padded = [=](int64_t flops) {
            const bool isRouter = flops == 2 * tokens * kWidth * kExperts;
            return isRouter ? flops * 128 / kExperts : flops;
          }};
}

TEST_P(Traffic, OfExpertsWhoseRowsFillTheirTiles) { check(routeEvenly(512)); }

TEST_P(Traffic, OfOneTokenLeavesOutTheOtherExpertsWeights) {
  Case test = routeEvenly(1);
  // Each row has a tile of up to 128 rows to itself.
  test.padded = [ofColumns = test.padded](int64_t flops) {
    return 128 * ofColumns(flops);
  };
  check(test);
}

/// No label repeats, so no row is fetched twice. Tiles pad the classes to 1024.
Case classify(Case test, const std::string &labels, int64_t classes) {
  test.given = {{labels, tabulate(DType::I64, {test.tokens}, [&](int64_t i) {
                   return 37 * i % classes;
                 })}};
  test.padded = [=](int64_t flops) { return flops / classes * 1024; };
  return test;
}

constexpr const char *kOthers = "test/tools/Inputs/traffic.mlir";

TEST_P(Traffic, OfAHeadInChunks) {
  check(classify(
      {.file = "examples/lm_head.mlir", .tokens = 256, .chunkBytes = 262144},
      "labels", 1000));
}

TEST_P(Traffic, OfAPolicyLoss) {
  check(classify({"examples/ppo.mlir"}, "actions", 1000));
}

TEST_P(Traffic, LeavesOutThePaddingOfRows) {
  check(classify({kOthers, "odd_head"}, "labels", 1003));
}

TEST_P(Traffic, CountsEachOperandOnce) {
  for (const char *entry : {"residual", "gram", "slices"}) {
    SCOPED_TRACE(entry);
    check({kOthers, entry});
  }
}

INSTANTIATE_TEST_SUITE_P(, Traffic, testing::Values(80, 90),
                         [](const auto &info) {
                           return "sm" + std::to_string(info.param);
                         });

} // namespace
} // namespace gradfuse::test
