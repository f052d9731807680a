// The algebra of sizes, against integers at seeded random points.

#include "dialect/Types/Size.h"

#include "mlir/IR/MLIRContext.h"

#include <gtest/gtest.h>

#include <random>

namespace mlir::gf {
namespace {

class SizeTest : public testing::Test {
protected:
  Size symbol(StringRef name, int64_t hint = 7) {
    return Size(Symbol{StringAttr::get(&context, name), hint});
  }
  int64_t draw(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random() % (most - least + 1));
  }
  Size drawSize() {
    Size size = draw(-3, 3);
    for (int64_t terms = draw(0, 2); terms > 0; --terms) {
      Size term = draw(-2, 4);
      for (int64_t degree = draw(1, 2); degree > 0; --degree)
        term = term * (draw(0, 1) ? b : s);
      size = size + term;
    }
    return size;
  }
  static int64_t at(const Size &size, int64_t batch, int64_t length) {
    return size.evaluate<int64_t>(
        [&](Symbol each) { return each.name == "B" ? batch : length; });
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::mt19937 random{1};
  Size b = symbol("B", 4), s = symbol("S", 100);
};

TEST_F(SizeTest, HasOneFormForEachPolynomial) {
  EXPECT_EQ(b * (s - 1), s * b - b);
  EXPECT_EQ((b * (s - 1)).str(), "B * S - B");
  EXPECT_TRUE((b + 3 - b).isStatic());
  EXPECT_EQ((b * (s - 1)).getHint(), 396);
}

TEST_F(SizeTest, AgreesWithIntegers) {
  for (int round = 0; round < 2000; ++round) {
    const Size x = drawSize(), y = drawSize();
    const int64_t batch = draw(0, 9), length = draw(0, 9);
    const int64_t u = at(x, batch, length), v = at(y, batch, length);
    SCOPED_TRACE(x.str() + " and " + y.str());
    EXPECT_EQ(at(x + y, batch, length), u + v);
    EXPECT_EQ(at(x * y, batch, length), u * v);
    EXPECT_TRUE(!x.isAtMost(y) || u <= v);
    if (y == 0)
      continue;
    EXPECT_EQ((x * y).divideExactly(y), x);
    if (const auto quotient = x.divideExactly(y)) {
      EXPECT_EQ(*quotient * y, x);
    }
    const Size common = getCommonDivisor(x, y);
    EXPECT_TRUE(common.divides(x) && common.divides(y));
  }
}

} // namespace
} // namespace mlir::gf
