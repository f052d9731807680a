// What Qwen3-30B-A3B's layer costs at 32,768 tokens, and what ptxas makes of
// it.
#include "gradfuse/Compiler.h"
#include "runtime/Access.h"
#include "test/device/Disassemble.h"
#include "tools/cli/Costs.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

using namespace gradfuse;
using namespace gradfuse::cli;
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
    EXPECT_TRUE(has(" STG.E.128"));
    for (const char *slow : {" STG.E.U16", "__cuda_sm20_", "__cuda_sm3x_"})
      EXPECT_FALSE(has(slow)) << slow;
    bool isMma = has(" HMMA") && has(" LDSM") && has(" LDGSTS");
    if (GetParam() != "sm_90a")
      EXPECT_TRUE(isMma);
    else
      EXPECT_TRUE(has(" HGMMA") ||
                  (isMma && issued.matmulFlops == kRouterFlops));
  }
  // Each product once forward and twice backward: none is computed again.
  EXPECT_EQ(flops, 3 * (kRouterFlops + 2 * kRows * kWidth * 3 * kHidden));
  if (!test::canDisassemble())
    GTEST_SKIP() << "nvdisasm was not found, so no SASS was read";
}

INSTANTIATE_TEST_SUITE_P(Targets, BudgetTest,
                         testing::Values("sm_80", "sm_90a"),
                         [](const auto &info) { return info.param; });

} // namespace
