#include "runtime/core/SizeExpr.h"
#include "runtime/core/Strides.h"
#include "test/runtime/Support.h"

#include <random>
#include <set>

namespace gradfuse::plan {
namespace {

TEST(SizeExprs, FoldAndEvaluate) {
  const SizeExpr t = SizeExpr::symbol(0);
  EXPECT_EQ(ceilDiv(SizeExpr(9) * 2, 4) + 1, SizeExpr(6));
  EXPECT_EQ(t * 1 + 0, t);
  EXPECT_EQ(t * 0, SizeExpr(0));
  const int64_t symbols[] = {33};
  EXPECT_EQ(max(min(ceilDiv(8 * t, 128) + 64, 100), t).evaluate(symbols), 67);
  EXPECT_EQ(ceilDiv(t * -1, 2).evaluate(symbols), -16);
  SizeExpr deep = 1;
  for (int i = 0; i < 200; ++i)
    deep = t + deep;
  EXPECT_EQ(deep.evaluate(symbols), 6601);
}

TEST(SizeExprs, GiveNothingForWhatHasNoValue) {
  const int64_t symbols[] = {4};
  const SizeExpr t = SizeExpr::symbol(0);
  for (const SizeExpr &size :
       {t * INT64_MAX, SizeExpr(INT64_MAX) + 1, ceilDiv(t, 0),
        ceilDiv(INT64_MIN, -1), SizeExpr::symbol(1)})
    EXPECT_FALSE(size.evaluate(symbols));
  using enum SizeExpr::Op;
  EXPECT_FALSE(SizeExpr::fromPostfix({}));
  EXPECT_FALSE(SizeExpr::fromPostfix({{Constant}, {Add}, {Constant}}));
  EXPECT_FALSE(SizeExpr::fromPostfix({{Constant}, {Constant}}));
}

TEST(Strides, NeverMissAnOverlap) {
  std::mt19937 random(1);
  const auto pick = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  int interleaved = 0;
  for (int trial = 0; trial < 20000; ++trial) {
    Tensor tensors[2];
    std::set<runtime::Address> bytes[2];
    for (int i = 0; i < 2; ++i) {
      const runtime::Address first = pick(1000, 1012);
      const Tensor &tensor =
          tensors[i] = {.data = reinterpret_cast<void *>(first),
                        .type = DType::F16,
                        .shape = {pick(1, 3), pick(1, 3)},
                        .strides = {pick(-6, 6), pick(-3, 3)}};
      for (int64_t row = 0; row < tensor.shape[0]; ++row)
        for (int64_t column = 0; column < tensor.shape[1]; ++column)
          for (const int byte : {0, 1})
            bytes[i].insert(
                first + byte +
                2 * (row * tensor.strides[0] + column * tensor.strides[1]));
      ASSERT_EQ(runtime::extentOf(tensor).begin, *bytes[i].begin());
      ASSERT_EQ(runtime::extentOf(tensor).end, *bytes[i].rbegin() + 1);
      ASSERT_TRUE(runtime::mayOverlapItself(tensor) ||
                  std::ssize(bytes[i]) == tensor.byteSize());
    }
    if (runtime::areInterleaved(tensors[0], tensors[1])) {
      ++interleaved;
      for (const runtime::Address byte : bytes[0])
        ASSERT_FALSE(bytes[1].contains(byte));
    }
  }
  EXPECT_GT(interleaved, 1000);
}

} // namespace
} // namespace gradfuse::plan
