// What Qwen3-30B-A3B's layer costs at 32,768 tokens, and what ptxas makes of
// it.
#include "gradfuse/Compiler.h"
#include "lib/Report/Costs.h"
#include "runtime/core/Access.h"
#include "test/device/Disassemble.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <regex>
#include <sstream>

using namespace gradfuse;
using testing::HasSubstr;

namespace {

constexpr int64_t kTokens = 32768, kRows = 8 * kTokens;
constexpr int64_t kWidth = 2048, kHidden = 768, kExperts = 128;
constexpr int64_t kRouterFlops = 2 * kTokens * kWidth * kExperts;

class BudgetTest : public testing::TestWithParam<std::string> {};

TEST_P(BudgetTest, Qwen3) {
  auto plan = compileFile(GRADFUSE_SOURCE_DIR "/test/tools/Inputs/qwen3.mlir",
                          {.target = GetParam(), .grad = true});
  ASSERT_TRUE(plan) << plan.error().message;
  const plan::PlanData &data = plan::dataOf(*plan);
  Costs costs = *computeCosts(data, kTokens);
  EXPECT_LE(costs.launches.size(), 18U);
  // The first product's result, and a little for the routing.
  constexpr int64_t kHiddenBytes = kRows * 2 * kHidden * 2;
  EXPECT_GE(costs.savedBytes, kHiddenBytes);
  EXPECT_LE(costs.savedBytes, kHiddenBytes * 105 / 100);

  auto binaries = jit::compileAll(data.kernels, data.target, data.headers);
  ASSERT_TRUE(binaries) << binaries.error().message;
  int64_t flops = 0;
  for (const IssuedLaunch &issued : costs.launches) {
    const std::string &name = data.kernels[issued.launch->kernel].name;
    const jit::Binary &binary = (*binaries)[issued.launch->kernel];
    SCOPED_TRACE(name);
    jit::Resources used = *jit::readResources(binary.log, name);
    EXPECT_EQ(used.spillBytes, 0);
    EXPECT_EQ(used.stackBytes, 0);
    // ptxas says so when it serialises wgmma or ignores setmaxnreg.
    EXPECT_THAT(binary.log, testing::Not(HasSubstr("(C75")));
    flops += issued.matmulFlops;
    if (issued.matmulFlops == 0 || !test::canDisassemble())
      continue;

    std::string sass = test::disassemble(binary.cubin);
    auto has = [&](const char *opcode) {
      return sass.find(opcode) != std::string::npos;
    };
    // Epilogues store whole vectors, and call no subroutine to divide.
    EXPECT_TRUE(has(" STG.E.128") || has(" UTMASTG"));
    for (const char *slow : {" STG.E.U16", "__cuda_sm20_", "__cuda_sm3x_"})
      EXPECT_FALSE(has(slow)) << slow;
    bool isMma = has(" HMMA") && has(" LDSM") && has(" LDGSTS");
    if (GetParam() != "sm_90a")
      EXPECT_TRUE(isMma);
    else if (issued.matmulFlops == kRouterFlops)
      EXPECT_TRUE(has(" HGMMA") || isMma);
    else
      EXPECT_TRUE(has(" HGMMA") && has(" UTMASTG") && has(".MULTICAST"));
    // The simulator runs PTX, so it cannot see ptxas lift a load over the wait.
    if (issued.launch->dependent)
      EXPECT_LT(sass.find(" ACQBULK"), sass.find(" LDG"));
  }
  // Each product once forward and twice backward: none is computed again.
  EXPECT_EQ(flops, 3 * (kRouterFlops + 2 * kRows * kWidth * 3 * kHidden));
  if (!test::canDisassemble())
    GTEST_SKIP() << "nvdisasm was not found, so no SASS was read";
}

// Mish, whose gradient is among the longest Bodies of any usual activation.
constexpr const char *kLongActivation = R"(
  %gate = gf.slice %h axis(1) start(0) stop(768) : (!both) -> !hidden
  %up = gf.slice %h axis(1) start(768) stop(1536) : (!both) -> !hidden
  %one = gf.constant dense<1.0> : tensor<bf16>
  %power = gf.exp %gate : !hidden
  %sum = gf.add %power, %one : (!hidden, tensor<bf16>) -> !hidden
  %soft = gf.log %sum : !hidden
  %open = gf.tanh %soft : !hidden
  %mish = gf.mul %gate, %open : !hidden
  %a = gf.mul %mish, %up : !hidden)";

TEST_P(BudgetTest, ALongActivationDoesNotSpill) {
  std::ostringstream text;
  text << std::ifstream(GRADFUSE_SOURCE_DIR "/test/tools/Inputs/qwen3.mlir")
              .rdbuf();
  const std::string source = std::regex_replace(
      text.str(), std::regex("%a = gf.silu_mul.*"), kLongActivation);
  ASSERT_THAT(source, HasSubstr("%mish"));
  auto plan = compileSource(source, {.target = GetParam(), .grad = true});
  ASSERT_TRUE(plan) << plan.error().message;
  plan::PlanData data = plan::dataOf(*plan);
  std::erase_if(data.kernels, [](const plan::Kernel &kernel) {
    return kernel.source.find("tanhf") == std::string::npos;
  });
  ASSERT_EQ(data.kernels.size(), 2U);
  auto binaries = jit::compileAll(data.kernels, data.target, data.headers);
  ASSERT_TRUE(binaries) << binaries.error().message;
  for (size_t i = 0; i < data.kernels.size(); ++i) {
    const std::string &log = (*binaries)[i].log;
    const jit::Resources used = *jit::readResources(log, data.kernels[i].name);
    EXPECT_EQ(used.spillBytes + used.stackBytes, 0) << log;
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, BudgetTest,
                         testing::Values("sm_80", "sm_90a"),
                         [](const auto &info) { return info.param; });

} // namespace
