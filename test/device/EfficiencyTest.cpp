// What ptxas and the simulator say of a real layer's GEMMs, under the
// heaviest epilogues.
#include "runtime/cuda/jit/Jit.h"
#include "test/device/Disassemble.h"
#include "test/device/GemmCase.h"
#include "test/device/LayerGemms.h"

#include <gtest/gtest.h>

#include <functional>

namespace gradfuse::test {
namespace {

using cuda::GemmProblem;

class Efficiency : public testing::TestWithParam<TileUnderTest> {
protected:
  static Layer layer() {
    const bool wide =
        GetParam().takesOnlyF32() || !GetParam().usesTensorCores();
    return {.type = wide ? DType::F32 : DType::BF16};
  }

  static cuda::KernelTemplate templateOf(const GemmProblem &problem) {
    return buildGemmTemplate(problem, GetParam().name, GetParam().target)
        .value();
  }

  static jit::Binary compile(const GemmProblem &problem) {
    return take(jit::compile(assembleKernel("kernel0", templateOf(problem),
                                            "heavy", heavyFields({}, 0)),
                             GetParam().target));
  }

  static void checkRegisters(const GemmProblem &problem) {
    const std::string log = compile(problem).log;
    const jit::Resources resources = take(jit::readResources(log, "kernel0"));
    EXPECT_EQ(resources.spillBytes, 0) << log;
    EXPECT_EQ(resources.stackBytes, 0) << log;
    EXPECT_EQ(log.find("(C75"), std::string::npos) << log;
    // With fewer, setmaxnreg would wait for registers that never come.
    if (GetParam().usesTma()) {
      EXPECT_EQ(resources.registers, 168);
    }
  }

  /// Runs the first tile, on operands of zeros.
  static void checkTraffic(GemmProblem problem) {
    const Layer sizes = layer();
    Harness harness(GetParam().target, sim::Completion::Late, 1 << 15);
    const auto zeros = [&](DType type) {
      plan::View view = harness.allocate(type, sizes.rows * 2 * sizes.hidden);
      harness.markWritten(view);
      return view;
    };
    problem.terms[0].a.view = zeros(sizes.type);
    for (cuda::MatrixOperand &matrix : problem.terms[0].b)
      matrix.view = problem.terms[0].a.view;
    std::vector<int32_t> offsets, indices;
    for (int group = 0; group <= sizes.experts; ++group)
      offsets.push_back(group * 200);
    for (int row = 0; row < 256; ++row)
      indices.push_back(row * 997 % 4096);
    harness.addLaunch(
        templateOf(problem), "heavy",
        heavyFields({harness.upload(offsets), harness.upload(indices),
                     zeros(DType::BF16), zeros(DType::BF16), zeros(DType::BF16),
                     zeros(DType::F32)},
                    sizes.rows));
    harness.runOnlyBlock(0);
    const sim::Counters counters = harness.run().total;
    EXPECT_GT(counters.sharedRequests, 0U);
    EXPECT_EQ(counters.bankConflicts, 0U);
    EXPECT_GT(counters.fewestSectors, 0U);
    EXPECT_LE(counters.sectors, counters.fewestSectors * 11 / 10);
  }

  static void check(const GemmProblem &problem) {
    checkRegisters(problem);
    checkTraffic(problem);
  }
};

TEST_P(Efficiency, UpProjection) {
  if (GetParam().hasOnePart())
    GTEST_SKIP() << "the tile is too narrow for two parts";
  check(layer().up());
}

TEST_P(Efficiency, ActivationGradient) { check(layer().activationGradient()); }

TEST_P(Efficiency, WeightGradient) { check(layer().weightGradient()); }

TEST_P(Efficiency, UsesTheInstructionsOfItsKind) {
  if (!canDisassemble())
    GTEST_SKIP() << "nvdisasm was not found";
  using Names = std::vector<std::string>;
  const std::string code =
      disassemble(compile(GetParam().hasOnePart() ? layer().activationGradient()
                                                  : layer().up())
                      .cubin);
  for (const std::string &name :
       GetParam().usesTma() ? Names{"HGMMA", "UTMALDG", "LDGSTS", "USETMAXREG"}
       : GetParam().usesTensorCores() ? Names{"HMMA", "LDSM", "LDGSTS"}
                                      : Names{"FFMA", "LDS.128", "LDGSTS"})
    EXPECT_NE(code.find(name), std::string::npos) << name;
}

std::vector<TileUnderTest> tilesThatGather() {
  std::vector<TileUnderTest> tiles = allTiles();
  std::erase_if(tiles, std::mem_fn(&TileUnderTest::isOnlyForPlainGemms));
  return tiles;
}

INSTANTIATE_TEST_SUITE_P(, Efficiency, testing::ValuesIn(tilesThatGather()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Sm120, Efficiency,
                         testing::Values(TileUnderTest{"mma_128x128",
                                                       "sm_120"}),
                         testing::PrintToStringParamName());

} // namespace
} // namespace gradfuse::test
