#include "runtime/core/ShapeBinder.h"
#include "test/runtime/Support.h"

#include <random>

namespace gradfuse::plan {
namespace {

constexpr int kB = 0, kS = 1;

Dim fixed(int64_t size) { return Dim::constant(size); }
Dim linear(int64_t factor, int symbol, int64_t constant) {
  return {{{factor, {symbol}}, {constant, {}}}};
}
Dim batchTimesLength() { return {{{1, {kB, kS}}}}; }

TensorSpec input(std::string name, std::vector<Dim> shape) {
  return {std::move(name), Role::Input, DType::F32, std::move(shape)};
}

PlanData planOf(std::vector<TensorSpec> tensors, std::vector<Dim> inner = {}) {
  return {.symbols = {"B", "S"},
          .tensors = std::move(tensors),
          .innerDims = std::move(inner)};
}

/// Binds the plan's first tensors at these shapes, and gives its last's shape.
Result<Dims> bindShapes(const PlanData &plan, const std::vector<Dims> &shapes) {
  std::vector<Tensor> tensors(shapes.size());
  std::vector<const Tensor *> given(plan.tensors.size());
  for (size_t i = 0; i < shapes.size(); ++i) {
    tensors[i].shape = shapes[i];
    given[i] = &tensors[i];
  }
  ShapeBinder binder(plan);
  for (const Role role : {Role::Input, Role::Result})
    if (const auto bound = binder.bind(role, given); !bound)
      return bound.error();
  return binder.shapeOf(static_cast<int>(plan.tensors.size() - 1));
}

TEST(ShapeBinders, KnowMultiplesAndTheirLimit) {
  const PlanData plan = planOf({input("rows", {Dim::symbol(0, 2), fixed(8)}),
                                input("gates", {Dim::symbol(0), fixed(2)})},
                               {Dim::symbol(0, 8)});
  EXPECT_ERROR(bindShapes(plan, {{95, 8}, {47, 2}}), InvalidArgument, "'rows'",
               "be a multiple of 2");
  EXPECT_ERROR(bindShapes(plan, {{1 << 29, 8}, {1 << 28, 2}}), InvalidArgument,
               "'rows'", "at most 536870910");
  EXPECT_EQ(*bindShapes(plan, {{94, 8}, {47, 2}}), (Dims{47, 2}));
  EXPECT_ERROR(
      bindShapes(plan, {{94, 8}, {59, 2}}), InvalidArgument,
      "input 'gates': expected tensor<47x2xf32> (to agree with 'rows', "
      "which is tensor<94x8xf32>), found tensor<59x2xf32>");
}

TEST(ShapeBinders, CheckAProductThatComesBeforeItsSymbols) {
  PlanData plan =
      planOf({input("labels", {batchTimesLength()}),
              input("mask", {fixed(1), Dim::symbol(kS)}),
              input("scale", {Dim::symbol(kB)}),
              {"y", Role::Result, DType::F32, {Dim{{{1, {kB}}, {1, {kS}}}}}}});
  plan.tensors[0].tiedBy = {"gf.add at a.mlir:3:8"};
  EXPECT_EQ(*bindShapes(plan, {{15}, {1, 5}, {3}}), Dims{8});
  EXPECT_EQ(*bindShapes(plan, {{0}, {1, 5}, {0}}), Dims{5});
  EXPECT_ERROR(bindShapes(plan, {{16}, {1, 5}, {3}}), InvalidArgument,
               "input 'labels': expected tensor<15xf32> (to agree with 'mask', "
               "which is tensor<1x5xf32>, and 'scale', which is tensor<3xf32>, "
               "as gf.add at a.mlir:3:8 requires), found tensor<16xf32>");
  EXPECT_ERROR(bindShapes(plan, {{15}, {1, 5}, {3}, {9}}), InvalidArgument,
               "result 'y': expected tensor<8xf32>", "'mask'", "'scale'");
}

TEST(ShapeBinders, NameTheOpOfTheAxisThatDiffers) {
  PlanData plan =
      planOf({input("x", {Dim::symbol(kS), Dim::symbol(kS), fixed(8)}),
              input("next", {fixed(2), linear(1, kS, -1)})});
  plan.tensors[0].pinnedBy = {"", "", "gf.div"};
  plan.tensors[0].tiedBy = {"gf.sub", "gf.matmul"};
  EXPECT_EQ(*bindShapes(plan, {{4, 4, 8}, {2, 3}}), (Dims{2, 3}));
  EXPECT_ERROR(bindShapes(plan, {{4, 4, 7}, {2, 3}}), InvalidArgument,
               "(gf.div pins its '?')");
  EXPECT_ERROR(bindShapes(plan, {{4, 5, 8}, {2, 3}}), InvalidArgument,
               "(to agree with its dimension 0, as gf.matmul requires)");
  EXPECT_ERROR(bindShapes(plan, {{4, 4, 8}, {2, 4}}), InvalidArgument, "'next'",
               "'x'", "as gf.sub requires");
  EXPECT_ERROR(bindShapes(plan, {{0, 0, 8}, {2, 0}}), InvalidArgument, "'x'",
               "dimension 0 to be at least 1");
}

TEST(ShapeBinders, RefuseSizesOutOfRangeWithoutOverflow) {
  const TensorSpec x = input("x", {Dim::symbol(kB), Dim::symbol(kS)});
  const PlanData product = planOf({x}, {batchTimesLength()});
  EXPECT_OK(bindShapes(product, {{INT32_MAX, 1}}));
  EXPECT_ERROR(bindShapes(product, {{1 << 16, 1 << 15}}), InvalidArgument,
               "one of 2147483648", "'x'");
  const PlanData difference = planOf({x}, {Dim{{{1, {kB}}, {-1, {kS}}}}});
  EXPECT_ERROR(bindShapes(difference, {{3, 4}}), InvalidArgument, "one of -1");
  // Wrapped to 64 bits, this one would be 0.
  const PlanData cube = planOf({x}, {Dim{{{1, {kB, kB, kB, kS}}}}});
  EXPECT_ERROR(bindShapes(cube, {{1 << 30, 1}}), InvalidArgument,
               "past 64 bits");
  EXPECT_OK(bindShapes(cube, {{1 << 30, 0}}));
  const PlanData odd = planOf({input("x", {linear(2, kS, -1)})});
  EXPECT_ERROR(bindShapes(odd, {{INT64_MAX}}), InvalidArgument,
               "at most 2147483647");
  EXPECT_ERROR(bindShapes(odd, {{4}}), InvalidArgument,
               "1 more than a multiple of 2");
}

TEST(ShapeBinders, AcceptExactlyTheSizesThatSomeSymbolGives) {
  std::mt19937 random(1);
  const auto pick = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  const auto pickLinear = [&] {
    return Dim::Linear{0, pick(1, 4) * (pick(0, 2) ? 1 : -1),
                       pick(-20, 20) + (pick(0, 3) ? 0 : kMaxDynamicSize)};
  };
  const auto fits = [](int64_t size) {
    return size >= 0 && size <= kMaxDynamicSize;
  };
  int accepted = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const Dim::Linear outer = pickLinear(), inner = pickLinear();
    const int64_t symbol = pick(-3, 20), size = outer.at(symbol) + pick(0, 1);
    const int64_t solved = (size - outer.constant) / outer.factor;
    const bool isValid = outer.at(solved) == size && fits(solved) &&
                         fits(size) && fits(inner.at(solved));
    const auto bound = bindShapes(
        planOf({input("x", {linear(outer.factor, 0, outer.constant)})},
               {linear(inner.factor, 0, inner.constant)}),
        {{size}});
    ASSERT_EQ(static_cast<bool>(bound), isValid) << "trial " << trial;
    ASSERT_TRUE(!bound || *bound == Dims{size}) << "trial " << trial;
    accepted += isValid;
  }
  EXPECT_GT(accepted, 500);
}

TEST(ShapeBinders, AssumeOnlyWhatIsLeftOpen) {
  const PlanData plan = planOf({input("mask", {linear(1, kS, -1)}),
                                input("scale", {Dim::symbol(kB)}),
                                input("labels", {batchTimesLength()})});
  const Tensor scale{.shape = {3}};
  const std::vector<const Tensor *> given = {nullptr, &scale, nullptr};
  ShapeBinder binder(plan);
  ASSERT_OK(binder.bindOrAssume(given, std::vector<int64_t>{7, 5}));
  EXPECT_EQ(binder.shapeOf(2), Dims{15});
  binder.reset();
  EXPECT_ERROR(binder.bindOrAssume(given, std::vector<int64_t>{7, 0}),
               InvalidArgument, "'mask'", "1 to 2147483647, found 0");
}

} // namespace
} // namespace gradfuse::plan
