// Rows past 65,535 and offsets past 2^31 elements. Only the far end of each
// operand is ever written, so the simulator faults on an address that wraps.
#include "test/device/GemmCase.h"

#include <gtest/gtest.h>

#include <numeric>

namespace gradfuse::test {
namespace {

constexpr int64_t kRows = 70000, kStride = 32768;
constexpr int32_t kFarRows = 8, kFirstFar = kRows - kFarRows;
constexpr int64_t kWidth = 8;
static_assert(kFirstFar * kStride > int64_t{1} << 31);

class Large : public testing::TestWithParam<TileUnderTest> {
protected:
  /// Far row r holds r + 1 in every column.
  plan::View farRows() {
    plan::View view = harness.allocate(DType::BF16, kRows * kStride);
    for (int row = 0; row < kFarRows; ++row)
      harness.write(view, (kFirstFar + row) * kStride,
                    std::vector<float>(kWidth, row + 1));
    return view;
  }

  /// Runs one block, with gathers that change nothing.
  std::vector<float> run(const cuda::GemmProblem &problem, uint64_t block,
                         int64_t firstSum) {
    std::vector<int32_t> indices(kRows);
    std::iota(indices.begin(), indices.end(), 0);
    const plan::View sums = harness.allocate(DType::F32, kRows * kWidth);
    harness.markWritten(sums);
    const plan::View offsets =
        harness.upload(std::array<int32_t, 3>{0, kFirstFar, kRows});
    harness.addLaunch(
        buildGemmTemplate(problem, GetParam().name, GetParam().target).value(),
        "checked",
        checkedFields(offsets, harness.upload(indices), sums, sums,
                      *problem.m.asConstant(), /*indexStride=*/0));
    harness.runOnlyBlock(block);
    harness.run();
    return harness.read<float>(sums, firstSum, kWidth * kWidth);
  }

  /// Each persistent block gets just one tile.
  Harness harness{GetParam().target, sim::Completion::Late, 1000};
};

TEST_P(Large, RaggedM) {
  const plan::View rows = farRows();
  const cuda::MatrixOperand weights{
      .view = rows, .rowStride = kStride, .groupStride = kFirstFar * kStride};
  const std::vector<float> sums =
      run({.ragged = cuda::Ragged::M,
           .groups = 2,
           .m = kRows,
           .n = kWidth,
           .terms = {{kWidth, {.view = rows, .rowStride = kStride}, {weights}},
                     {kWidth,
                      {.view = rows, .rowStride = kStride, .gathered = true},
                      {weights}}}},
          /*block=*/kFirstFar / 128 + 1, kFirstFar * kWidth);
  for (int row = 0; row < kWidth; ++row)
    for (int column = 0; column < kWidth; ++column)
      ASSERT_EQ(sums[row * kWidth + column],
                2 * kWidth * (row + 1) * (column + 1) + groupMark(1));
}

TEST_P(Large, RaggedK) {
  const cuda::MatrixOperand plain{
      .view = farRows(), .rowStride = kStride, .kContiguous = false};
  cuda::MatrixOperand gathered = plain;
  gathered.gathered = true;
  const std::vector<float> sums = run({.ragged = cuda::Ragged::K,
                                       .groups = 2,
                                       .m = kWidth,
                                       .n = kWidth,
                                       .terms = {{kRows, plain, {gathered}}}},
                                      /*block=*/1, kWidth * kWidth);
  constexpr int kSumOfSquares =
      kFarRows * (kFarRows + 1) * (2 * kFarRows + 1) / 6;
  EXPECT_EQ(sums, std::vector(sums.size(), kSumOfSquares + groupMark(1)));
}

// The other tiles share their addressing with one of these.
INSTANTIATE_TEST_SUITE_P(, Large,
                         testing::Values(TileUnderTest{"mma_128x128", "sm_80"},
                                         TileUnderTest{"wgmma_128x128",
                                                       "sm_90a"}),
                         testing::PrintToStringParamName());

} // namespace
} // namespace gradfuse::test
