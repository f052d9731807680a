// GEMMs of small whole numbers, which every type holds exactly.
#include "test/cpu/OnCpu.h"
#include "tools/cli/Reference.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>
#include <random>

namespace gradfuse::test {
namespace {

using mlir::gf::HostTensor;
using mlir::gf::HostTensors;
using mlir::gf::Scalar;
using Gemms = OnEachInstructionSet;

HostTensor drawSigns(DType type, const std::vector<int64_t> &shape,
                     std::mt19937 &random) {
  HostTensor tensor{type, shape};
  for (int64_t i =
           std::reduce(shape.begin(), shape.end(), 1L, std::multiplies());
       i > 0; --i)
    tensor.elements.push_back({.real = static_cast<double>(random() % 3) - 1});
  return tensor;
}

struct Case {
  /// Of each group.
  std::vector<int64_t> rows;
  int64_t k, n;
};

/// A grouped GEMM and its two gradients, which between them read each
/// operand both along K and across it.
void expectExact(const Device &device, DType type, const Case &sizes) {
  const auto groups = std::ssize(sizes.rows);
  const std::string source =
      llvm::formatv(R"(
    !x = tensor<?x{1}x{0}>
    !w = tensor<{3}x{2}x{1}x{0}>
    !y = tensor<?x{2}x{0}>
    func.func @f(%x: !x {{gf.grad}, %w: !w {{gf.grad}, %offsets: tensor<{4}xi32>)
        -> (!y {{gf.name = "y"}) {{
      %y = gf.grouped_gemm %x, %w, %offsets : (!x, !w, tensor<{4}xi32>) -> !y
      return %y : !y
    })",
                    toString(type), sizes.k, sizes.n, groups, groups + 1);
  HostTensor offsets{DType::I32, {groups + 1}, {{.integer = 0}}};
  int64_t m = 0;
  for (const int64_t rows : sizes.rows)
    offsets.elements.push_back({.integer = m += rows});
  std::mt19937 random;
  const HostTensors inputs{
      {"x", drawSigns(type, {m, sizes.k}, random)},
      {"w", drawSigns(type, {groups, sizes.n, sizes.k}, random)},
      {"grad.y", drawSigns(type, {m, sizes.n}, random)},
      {"offsets", offsets}};

  const HostTensors found = cli::unpack(
      runStep(device, compileForCpu(source), take(cli::pack(inputs))));
  const HostTensors expected =
      take(take(cli::Reference::load({"f", source}, {.grad = true}))
               .run(inputs, true));
  ASSERT_EQ(expected.size(), 3U);
  for (const auto &[name, tensor] : expected)
    EXPECT_TRUE(std::ranges::equal(found.at(name).elements, tensor.elements, {},
                                   &Scalar::real, &Scalar::real))
        << name << " in " << toString(type) << ", K " << sizes.k << ", N "
        << sizes.n;
}

TEST_P(Gemms, AreExactPastEveryBlocksEdge) {
  // Each size in turn is odd and longer than a block, a strip or a run of K.
  const Case cases[] = {{{1, 0, 2, 3, 4, 5, 6, 7}, 3, 65},
                        {{531, 2}, 9, 11},
                        {{13}, 531, 35},
                        {{7}, 35, 531}};
  for (const DType type : {DType::F32, DType::BF16, DType::F16})
    for (const Case &sizes : cases)
      expectExact(device(), type, sizes);
}

INSTANTIATE_TEST_SUITE_P(, Gemms, allInstructionSets(), nameInstructionSet);

} // namespace
} // namespace gradfuse::test
