// Every tile, on every form of GEMM. Compiling takes most of the time, so a
// case mixes several features, and runs again with other run-time values.
#include "test/device/GemmCase.h"

#include <gtest/gtest.h>

namespace gradfuse::test {
namespace {

using cuda::Ragged;
using sim::Completion;

constexpr OperandCase kAlongK{.kContiguous = true};
constexpr OperandCase kAcrossK{.kContiguous = false};
constexpr OperandCase kGatheredAlongM{.kContiguous = true, .gathered = true};
constexpr OperandCase kGatheredAlongK{.kContiguous = false, .gathered = true};

class Gemm : public testing::TestWithParam<TileUnderTest> {
protected:
  /// With both kinds of epilogue, where TMA can store the sums.
  static void check(GemmCase test) {
    const auto gathers = [](const TermCase &term) {
      return term.a.gathered || term.b.gathered;
    };
    if (GetParam().isOnlyForPlainGemms() &&
        (test.parts > 1 || std::ranges::any_of(test.terms, gathers)))
      GTEST_SKIP() << "the tile has no registers for such a GEMM";
    if (GetParam().hasOnePart() && test.parts > 1)
      GTEST_SKIP() << "the tile is too narrow for two parts";
    checkGemm(GetParam(), test);
    test.inRegisters = GetParam().usesTma() && test.n % 4 == 0;
    if (test.inRegisters)
      checkGemm(GetParam(), test);
  }

  static void checkEveryCompletion(GemmCase test) {
    for (const Completion completion :
         {Completion::Late, Completion::Early, Completion::Random}) {
      SCOPED_TRACE(static_cast<int>(completion));
      test.completion = completion;
      check(test);
    }
  }

  static void checkWithOffsets(GemmCase test, int32_t everyOffset) {
    SCOPED_TRACE(everyOffset);
    std::ranges::fill(test.offsets, everyOffset);
    check(test);
  }
};

TEST_P(Gemm, DenseTermsOfOddSizes) {
  GemmCase test{.m = 131,
                .n = 259,
                .lanes = 1,
                .reducesRows = true,
                .terms = {{67, kAlongK, kAcrossK}, {5, kAcrossK, kAlongK}}};
  check(test);
}

// Groups have odd and even numbers of tiles, and end inside a warp's rows, so
// some pairs of blocks share an operand, some do not, and some repeat a tile.
TEST_P(Gemm, RaggedMWithSeveralTilesEachWay) {
  if (!GetParam().usesTma())
    GTEST_SKIP() << "only persistent blocks carry state from tile to tile";
  checkEveryCompletion({.ragged = Ragged::M,
                        .offsets = {0, 267, 267, 400, 421},
                        .m = 430,
                        .n = 268,
                        .lanes = 4,
                        .reducesRows = true,
                        .terms = {{136, kAlongK, kAcrossK}}});
}

TEST_P(Gemm, RaggedMWithGatheredRowsAndSeparateParts) {
  const GemmCase test{.ragged = Ragged::M,
                      .offsets = {0, 0, 130, 130, 133},
                      .m = 140,
                      .n = 72,
                      .parts = 2,
                      .reducesRows = true,
                      .terms = {{200, kGatheredAlongM, kAlongK}}};
  checkEveryCompletion(test);
  checkWithOffsets(test, 0);
  checkWithOffsets(test, -2);
}

TEST_P(Gemm, RaggedMWithManyGroupsAndInterleavedParts) {
  GemmCase test{.type = DType::F16,
                .ragged = Ragged::M,
                .offsets = {0},
                .m = 60,
                .n = 36,
                .parts = 2,
                .interleaved = true,
                .lanes = 4,
                .terms = {{72, kAlongK, kAcrossK}}};
  // The schedule looks at 32 groups at a time.
  for (int group = 0; group < 96; ++group)
    test.offsets.push_back(test.offsets.back() +
                           (group % 32 == 31 || group == 64 ? 15 : 0));
  checkEveryCompletion(test);
}

// The first group is longer than any ring, and its block has another tile.
TEST_P(Gemm, RaggedKWithGatheredA) {
  const GemmCase test{.ragged = Ragged::K,
                      .offsets = {0, 453, 453, 456, 520},
                      .m = 40,
                      .n = 24,
                      .parts = 2,
                      .lanes = 2,
                      .terms = {{530, kGatheredAlongK, kAcrossK}}};
  checkEveryCompletion(test);
  checkWithOffsets(test, -2);
}

TEST_P(Gemm, RaggedKWithGatheredB) {
  GemmCase test{.type = DType::BF16,
                .ragged = Ragged::K,
                .offsets = {0, 70, 71},
                .m = 136,
                .n = 256,
                .terms = {{80, kAcrossK, kGatheredAlongK}}};
  check(test);
  test.offsets = {0, 0, 0};
  test.terms[0].k = 0;
  check(test);
}

TEST_P(Gemm, MisalignedRows) {
  if (GetParam().usesTma())
    GTEST_SKIP() << "such a GEMM falls back to another tile";
  check({.type = DType::BF16,
         .ragged = Ragged::M,
         .offsets = {0, 5, 18},
         .m = 19,
         .n = 13,
         .lanes = 1,
         .terms = {{35,
                    {.gathered = true, .alignment = 2},
                    {.kContiguous = false, .alignment = 4}},
                   {0, kAlongK, kAlongK},
                   {9, kAcrossK, {.alignment = 1}}}});
}

INSTANTIATE_TEST_SUITE_P(, Gemm, testing::ValuesIn(allTiles()),
                         testing::PrintToStringParamName());

TEST(GemmShapes, RaggedKAlongRows) {
  checkGemm({"mma_64x64", "sm_80"}, {.ragged = Ragged::K,
                                     .offsets = {0, 3, 44},
                                     .m = 9,
                                     .n = 8,
                                     .terms = {{48, kAlongK, kAlongK}}});
}

TEST(GemmShapes, SeveralRasterGroups) {
  checkGemm({"mma_64x64", "sm_80"},
            {.m = 64 * 18 + 1, .n = 72, .terms = {{8, kAlongK, kAlongK}}});
}

TEST(GemmShapes, FewerStagesWhereSharedMemoryIsShort) {
  checkGemm({"mma_128x128", "sm_89"}, {.m = 130,
                                       .n = 128,
                                       .reducesRows = true,
                                       .terms = {{160, kAlongK, kAlongK}}});
}

} // namespace
} // namespace gradfuse::test
