#include "tools/cli/Autotune.h"

#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <set>

using namespace gradfuse;
using namespace gradfuse::cli;

namespace {

constexpr const char *kTwoGemms = R"(
func.func @f(%x: tensor<?x64xbf16>, %a: tensor<256x64xbf16>,
             %b: tensor<512x256xbf16>) -> tensor<?x512xbf16> {
  %h = gf.linear %x, %a
      : (tensor<?x64xbf16>, tensor<256x64xbf16>) -> tensor<?x256xbf16>
  %y = gf.linear %h, %b
      : (tensor<?x256xbf16>, tensor<512x256xbf16>) -> tensor<?x512xbf16>
  return %y : tensor<?x512xbf16>
})";

/// The real compiler, and a clock that reads the tiles' ranks.
class AutotuneTest : public testing::Test {
protected:
  AutotuneTest() {
    std::string name = testing::TempDir() + "gradfuse-autotune-XXXXXX";
    cache = mkdtemp(name.data());
    setenv("GRADFUSE_CACHE_DIR", cache.c_str(), /*overwrite=*/1);
    tuner.conditions = "a GPU";
    tuner.compile = [&](const PickTile &pick) {
      auto record = [&](const auto &product, const auto &tiles) {
        return ranks[product.find(" n=256") == std::string::npos] =
                   pick(product, tiles);
      };
      return compile({"source", kTwoGemms}, {}, {.pickTile = record});
    };
    tuner.time = [&](const Plan &plan) -> Result<double> {
      timed.insert(plan.toBytes());
      return 10 - (ranks[0] == 2 ? 3 : 0) - (ranks[1] == 1 ? secondGain : 0);
    };
  }
  ~AutotuneTest() override { std::filesystem::remove_all(cache); }

  using Ranks = std::array<size_t, 2>;
  std::string cache;
  Tuner tuner;
  Ranks ranks{};
  double secondGain = 1;
  std::set<std::string> timed;
};

TEST_F(AutotuneTest, PicksEachGemmsFastestTile) {
  auto plan = autotune(tuner);
  ASSERT_TRUE(plan) << plan.error().message;
  EXPECT_EQ(ranks, (Ranks{2, 1}));
  EXPECT_TRUE(timed.contains(plan->toBytes()));
  EXPECT_GE(timed.size(), 5U) << "each choice must change the plan";
}

TEST_F(AutotuneTest, TakesATinyGainForNoise) {
  secondGain = 0.001;
  ASSERT_TRUE(autotune(tuner));
  EXPECT_EQ(ranks, (Ranks{2, 0}));
}

TEST_F(AutotuneTest, RemembersWinnersUnderTheSameConditions) {
  std::string winner = autotune(tuner)->toBytes();
  timed.clear();
  EXPECT_EQ(autotune(tuner)->toBytes(), winner);
  EXPECT_TRUE(timed.empty());

  tuner.conditions = "another GPU";
  secondGain = -1;
  EXPECT_NE(autotune(tuner)->toBytes(), winner);
  EXPECT_EQ(ranks, (Ranks{2, 0}));
}

TEST_F(AutotuneTest, KeepsNothingFromASearchThatFailed) {
  Tuner broken = tuner;
  broken.time = [&](const Plan &plan) {
    return timed.size() < 2 ? tuner.time(plan)
                            : Error{ErrorCode::Driver, "the GPU is lost"};
  };
  auto failed = autotune(broken);
  ASSERT_FALSE(failed);
  EXPECT_EQ(failed.error().message, "the GPU is lost");
  ASSERT_TRUE(autotune(tuner));
  EXPECT_EQ(ranks, (Ranks{2, 1}));
}

} // namespace
