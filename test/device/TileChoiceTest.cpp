#include "test/device/LayerGemms.h"

#include <gtest/gtest.h>

#include <map>

namespace gradfuse::test {
namespace {

using cuda::GemmProblem;
using cuda::MatmulMode;

testing::AssertionResult mentions(const std::string &text,
                                  const std::string &part) {
  return testing::AssertionResult(text.find(part) != std::string::npos) << text;
}

/// The gradient of a router's weight: few tiles, and a K of all the tokens.
GemmProblem routerGradient(int64_t tokens) {
  return {.m = 128,
          .n = 2048,
          .terms = {{tokens,
                     {.rowStride = 128, .kContiguous = false},
                     {{.rowStride = 2048, .kContiguous = false}}}},
          .lanes = 8,
          .epilogueBytes = 2,
          .typicalM = 128,
          .typicalK = tokens};
}

TEST(TileChoice, EveryTileFitsItsTarget) {
  const std::map<std::string, int> kibibytes = {
      {"sm_80", 163},  {"sm_86", 99},   {"sm_89", 99}, {"sm_90", 227},
      {"sm_90a", 227}, {"sm_100", 227}, {"sm_120", 99}};
  for (const auto &[target, limit] : kibibytes)
    for (const std::string &tile : cuda::listTiles(target)) {
      const Layer layer{.type = tile.starts_with("tf32") ? DType::F32
                                                         : DType::BF16};
      const auto kernelTemplate = buildGemmTemplate(layer.down(), tile, target);
      ASSERT_TRUE(kernelTemplate) << target << " " << tile;
      EXPECT_LE(kernelTemplate->sharedBytes * kernelTemplate->blocksPerSm,
                limit * 1024);
      EXPECT_TRUE(!tile.starts_with("wgmma") || target == "sm_90a");
    }
}

TEST(TileChoice, ALayerGetsWideTensorCoreTiles) {
  const Layer layer;
  for (const GemmProblem &problem :
       {layer.up(), layer.down(), layer.activationGradient(),
        layer.weightGradient()}) {
    for (const char *target : {"sm_80", "sm_89", "sm_120"})
      EXPECT_TRUE(
          chooseTile(problem, {.target = target}).name.starts_with("mma_128"));
    EXPECT_TRUE(
        chooseTile(problem, {.target = "sm_90a"}).name.starts_with("wgmma"));
  }
}

std::string hopperTile(const GemmProblem &problem) {
  return chooseTile(problem, {.target = "sm_90a"}).name;
}

TEST(TileChoice, PingPongForAHeavyEpilogueOrAShortKAndCooperativeForALongK) {
  EXPECT_EQ(hopperTile(Layer().activationGradient()), "wgmma_128x128_pair");
  EXPECT_EQ(hopperTile(Layer{.hidden = 1536, .inner = 256}.down()),
            "wgmma_128x192_pair");
  EXPECT_EQ(hopperTile(Layer{.hidden = 4096, .inner = 14336}.down()),
            "wgmma_128x256_pair");
}

TEST(TileChoice, BlocksPairUnlessTheyCannotShareOrOneWouldOftenIdle) {
  GemmProblem gradient = Layer().weightGradient();
  EXPECT_TRUE(mentions(chooseTile(gradient, {.target = "sm_90a"}).note,
                       "the left operand multicast"));
  EXPECT_EQ(chooseTile(gradient,
                       {.target = "sm_90a", .mechanisms = {.multicast = false}})
                .name,
            "wgmma_128x256");
  gradient.terms[0].a.gathered = true;
  EXPECT_EQ(hopperTile(gradient), "wgmma_128x256");
  // Each of many groups is one tile.
  EXPECT_FALSE(
      hopperTile(
          Layer{.experts = 1024, .hidden = 128, .inner = 64}.weightGradient())
          .ends_with("_pair"));
}

TEST(TileChoice, FewColumnsGetANarrowTile) {
  for (const char *target : {"sm_80", "sm_90a"})
    EXPECT_EQ(chooseTile(Layer{.hidden = 32}.down(), {.target = target}).name,
              "mma_64x32");
}

TEST(TileChoice, SplitsKOnlyWhenItIsLongAndTilesAreFew) {
  for (const char *target : {"sm_80", "sm_90a"}) {
    const int splits =
        chooseTile(routerGradient(32768), {.target = target}).splitsOfK;
    EXPECT_GE(splits, 4);
    EXPECT_LE(splits, 32);
    EXPECT_EQ(chooseTile(routerGradient(256), {.target = target}).splitsOfK, 1);
    GemmProblem tall = routerGradient(32768);
    tall.m = tall.typicalM = tall.terms[0].a.rowStride = 8192;
    EXPECT_EQ(chooseTile(tall, {.target = target}).splitsOfK, 1);
  }
}

TEST(TileChoice, FallsBackFromWgmmaAndSaysWhy) {
  const GemmProblem odd = Layer{.inner = 770}.down();
  const cuda::TileChoice choice = chooseTile(odd, {.target = "sm_90a"});
  EXPECT_TRUE(choice.name.starts_with("mma"));
  EXPECT_TRUE(mentions(choice.note, "TMA needs the rows of the left operand"));
  EXPECT_FALSE(buildGemmTemplate(odd, "wgmma_128x256", "sm_90a"));
}

TEST(TileChoice, F32StaysExactUnlessTf32IsAllowed) {
  const GemmProblem problem = Layer{.type = DType::F32}.down();
  EXPECT_EQ(chooseTile(problem, {}).name, "fma_128x128");
  EXPECT_EQ(chooseTile(problem, {.forcedTile = "tf32_128x128"}).name,
            "fma_128x128");
  EXPECT_EQ(chooseTile(problem, {.tf32 = true}).name, "tf32_128x128");
  const cuda::TileChoice refused =
      chooseTile(problem, {.mode = MatmulMode::TensorCore});
  EXPECT_EQ(refused.name, "");
  EXPECT_TRUE(mentions(refused.note, "--tf32"));
}

TEST(TileChoice, ScalarModeUsesNoTensorCores) {
  const auto choices = rankTiles(Layer().up(), {.mode = MatmulMode::Scalar});
  ASSERT_FALSE(choices.empty());
  for (const cuda::TileChoice &choice : choices)
    EXPECT_TRUE(choice.name.starts_with("fma"));
}

TEST(TileChoice, EveryCandidateCanBeForcedOrPicked) {
  const auto ranked = rankTiles(Layer().up(), {.target = "sm_90a"});
  ASSERT_GT(ranked.size(), 2U);
  for (size_t i = 0; i < ranked.size(); ++i) {
    const cuda::GemmOptions forced{.target = "sm_90a",
                                   .forcedTile = ranked[i].name};
    const cuda::GemmOptions picked{
        .target = "sm_90a", .pick = [i](const auto &, auto) { return i; }};
    EXPECT_EQ(chooseTile(Layer().up(), forced).name, ranked[i].name);
    EXPECT_EQ(chooseTile(Layer().up(), picked).name, ranked[i].name);
  }
}

TEST(TileChoice, AnUnknownTileIsRefusedWithTheKnownOnes) {
  const cuda::TileChoice choice =
      chooseTile(Layer().up(), {.forcedTile = "wgmma_128x256"});
  EXPECT_EQ(choice.name, "");
  EXPECT_TRUE(mentions(choice.note, "sm_80 has no tile 'wgmma_128x256'"));
  EXPECT_TRUE(mentions(choice.note, "mma_128x128"));
}

TEST(TileChoice, TheSourceDoesNotDependOnTheTokenCount) {
  const auto sourceFor = [](const plan::SizeExpr &tokens) {
    GemmProblem problem = routerGradient(1);
    problem.terms[0].k = tokens;
    const auto kernelTemplate =
        buildGemmTemplate(problem, "wgmma_128x128", "sm_90a");
    return kernelTemplate.value().declarations + kernelTemplate.value().call;
  };
  EXPECT_EQ(sourceFor(100), sourceFor(plan::SizeExpr::symbol(0)));
}

} // namespace
} // namespace gradfuse::test
