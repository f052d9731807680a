#include "test/device/GemmCase.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace gradfuse::test {
namespace {

using cuda::Ragged;

constexpr int kDropped = -1, kPoisoned = -2;
constexpr int64_t kGatheredRows = 37;

/// An operand in memory, with all its groups and pieces.
struct Matrix {
  cuda::MatrixOperand layout;
  int64_t pieceStride = 0;
  std::vector<float> values;
  std::span<const int32_t> indices;

  /// Gives the element a value when it is first used. The rest stay NaN.
  float use(int group, int piece, int64_t outer, int64_t k) {
    int64_t row = layout.kContiguous ? outer : k;
    if (layout.gathered && (row = indices[row]) == kDropped)
      return 0;
    const uint64_t at = layout.offset + group * layout.groupStride +
                        piece * pieceStride + row * layout.rowStride +
                        (layout.kContiguous ? k : outer);
    const uint64_t hash = (at + values.size()) * 0x9e3779b97f4a7c15;
    values[at] = static_cast<float>((hash ^ hash >> 29) % 7) - 3;
    return values[at];
  }
};

Matrix makeMatrix(const OperandCase &operand, int64_t outer, int64_t k,
                  int64_t groups, int pieces,
                  std::span<const int32_t> indices) {
  const int64_t length = operand.kContiguous ? k : outer;
  const int64_t rows =
      operand.gathered ? kGatheredRows : (operand.kContiguous ? outer : k);
  const int64_t step = operand.alignment;
  const int64_t rowStride = ((length + step - 1) / step | 1) * step;
  const int64_t pieceStride = rows * rowStride;
  return {.layout = {.offset = step,
                     .rowStride = rowStride,
                     .groupStride = groups > 1 ? pieces * pieceStride : 0,
                     .kContiguous = operand.kContiguous,
                     .gathered = operand.gathered},
          .pieceStride = pieceStride,
          .values = std::vector(step + groups * pieces * pieceStride, NAN),
          .indices = indices};
}

class GemmCheck {
public:
  explicit GemmCheck(GemmCase testCase) : test(std::move(testCase)) {
    indexStride = test.m;
    for (const TermCase &term : test.terms)
      indexStride = std::max(indexStride, term.k);
    std::mt19937 random(1);
    indices.resize(test.terms.size() * 2 * indexStride);
    for (int32_t &index : indices)
      index = static_cast<int32_t>(random() % (kGatheredRows + 1)) - 1;

    std::span<const int32_t> rest = indices;
    for (const TermCase &term : test.terms) {
      a.push_back(makeMatrix(term.a, test.m, term.k, 1, 1, rest));
      b.push_back(makeMatrix(term.b, test.n * test.parts / pieces(), term.k,
                             test.ragged == Ragged::M ? groups() : 1, pieces(),
                             rest.subspan(indexStride)));
      rest = rest.subspan(2 * indexStride);
    }
    for (int result = 0; result < results(); ++result)
      for (int64_t row = 0; row < test.m; ++row)
        expectRow(test.ragged == Ragged::M ? groupOf(row) : result, row);
  }

  void run(const TileUnderTest &tile) {
    Harness harness(tile.target, test.completion);
    cuda::GemmProblem problem = upload(harness);
    const plan::View sumsView =
        harness.upload(DType::F32, std::vector<float>(sums.size()));
    if (test.inRegisters)
      problem.registerBody = describeRegisterBody(sumsView);
    const auto kernelTemplate =
        buildGemmTemplate(problem, tile.name, tile.target);
    ASSERT_TRUE(kernelTemplate) << "the tile refused the GEMM";
    ASSERT_EQ(!kernelTemplate->stagedCall.empty(), test.inRegisters)
        << kernelTemplate->note;
    const int64_t columns = chooseTile(problem, {.target = tile.target,
                                                 .tf32 = true,
                                                 .forcedTile = tile.name})
                                .columns;
    const std::vector<float> rowSums = expectRowSums(columns);
    const plan::View rowSumsView =
        harness.upload(DType::F32, std::vector<float>(rowSums.size()));
    harness.addLaunch(*kernelTemplate, "checked",
                      checkedFields(harness.upload(test.offsets),
                                    harness.upload(indices), sumsView,
                                    rowSumsView, test.m, indexStride));
    harness.run();

    std::vector<float> marked = sums;
    for (size_t i = 0; i < sums.size(); ++i)
      marked[i] += groupMark(groupOfRow[i / (test.parts * test.n)]);
    compare(harness.read<float>(sumsView, 0, std::ssize(sums)), marked,
            test.parts * test.n);
    if (test.reducesRows)
      compare(harness.read<float>(rowSumsView, 0, std::ssize(rowSums)), rowSums,
              std::ssize(rowSums) / test.m);
  }

private:
  int groups() const { return static_cast<int>(test.offsets.size()) - 1; }
  int results() const { return test.ragged == Ragged::K ? groups() : 1; }
  int pieces() const { return test.interleaved ? 1 : test.parts; }
  bool poisoned() const { return test.offsets[0] == kPoisoned; }

  int groupOf(int64_t row) const {
    for (int group = 0; group < groups(); ++group)
      if (row < test.offsets[group + 1])
        return group;
    return poisoned() ? kPoisoned : kDropped;
  }

  void expectRow(int group, int64_t row) {
    groupOfRow.push_back(group);
    for (int part = 0; part < test.parts; ++part)
      for (int64_t column = 0; column < test.n; ++column)
        sums.push_back(poisoned()  ? NAN
                       : group < 0 ? 0
                                   : sumAt(group, row, part, column));
  }

  float sumAt(int group, int64_t row, int part, int64_t column) {
    const bool alongK = test.ragged == Ragged::K;
    float sum = 0;
    for (size_t t = 0; t < test.terms.size(); ++t)
      for (int64_t k = alongK ? test.offsets[group] : 0;
           k < (alongK ? test.offsets[group + 1] : test.terms[t].k); ++k)
        sum += a[t].use(0, 0, row, k) *
               (test.interleaved
                    ? b[t].use(group, 0, column * test.parts + part, k)
                    : b[t].use(group, part, column, k));
    return sum;
  }

  std::vector<float> expectRowSums(int64_t columns) const {
    const int64_t tiles = (test.n + columns - 1) / columns;
    std::vector<float> rowSums(groupOfRow.size() * tiles, 0.5F);
    for (int64_t i = 0; i < std::ssize(sums); ++i)
      rowSums[i / (test.parts * test.n) * tiles + i % test.n / columns] +=
          sums[i];
    return rowSums;
  }

  cuda::GemmProblem upload(Harness &harness) {
    cuda::GemmProblem problem{.type = test.type,
                              .ragged = test.ragged,
                              .groups = groups(),
                              .m = test.m,
                              .n = test.n,
                              .parts = test.parts,
                              .interleaved = test.interleaved,
                              .lanes = test.lanes,
                              .reducesRows = test.reducesRows};
    for (size_t t = 0; t < test.terms.size(); ++t) {
      a[t].layout.view = harness.upload(test.type, a[t].values);
      b[t].layout.view = harness.upload(test.type, b[t].values);
      cuda::GemmTerm term{test.terms[t].k, a[t].layout, {}};
      for (int piece = 0; piece < pieces(); ++piece)
        term.b.emplace_back(b[t].layout).offset += piece * b[t].pieceStride;
      problem.terms.push_back(term);
    }
    return problem;
  }

  cuda::RegisterBody describeRegisterBody(const plan::View &view) const {
    using Access = cuda::BoxedTensor::Access;
    const int64_t rowStride = test.parts * test.n;
    cuda::RegisterBody body{.reducers = test.reducesRows ? 1 : 0,
                            .isShort = test.lanes > 2};
    for (int part = 0; part < test.parts; ++part)
      body.tensors.push_back(
          {.access = test.ragged == Ragged::M ? Access::Store : Access::Add,
           .view = view,
           .type = DType::F32,
           .offset = part * test.n,
           .rowStride = rowStride,
           .groupStride = test.ragged == Ragged::K ? test.m * rowStride : 0});
    return body;
  }

  static void compare(const std::vector<float> &found,
                      const std::vector<float> &expected, int64_t width) {
    for (int64_t i = 0; i < std::ssize(found); ++i)
      if (found[i] != expected[i] &&
          !(std::isnan(found[i]) && std::isnan(expected[i])))
        FAIL() << "row " << i / width << ", column " << i % width
               << ": expected " << expected[i] << ", found " << found[i];
  }

  GemmCase test;
  int64_t indexStride = 0;
  std::vector<int32_t> indices;
  std::vector<Matrix> a, b;
  std::vector<float> sums;
  std::vector<int> groupOfRow;
};

} // namespace

std::vector<TileUnderTest> allTiles() {
  std::vector<TileUnderTest> tiles;
  for (const char *target : {"sm_80", "sm_90a"})
    for (const std::string &name : cuda::listTiles(target))
      if (std::ranges::count(tiles, name, &TileUnderTest::name) == 0)
        tiles.push_back({name, target});
  return tiles;
}

std::vector<cuda::Parameter> checkedFields(const plan::View &offsets,
                                           const plan::View &indices,
                                           const plan::View &sums,
                                           const plan::View &rowSums,
                                           int64_t rows, int64_t indexStride) {
  return {{"const int *", "offsets", offsets},
          {"const int *", "indices", indices},
          {"float *", "sums", sums},
          {"float *", "rowSums", rowSums},
          {"long long", "rows", plan::SizeExpr(rows)},
          {"long long", "indexStride", plan::SizeExpr(indexStride)}};
}

void checkGemm(const TileUnderTest &tile, GemmCase test) {
  if (tile.takesOnlyF32())
    test.type = DType::F32;
  else if (tile.usesTensorCores() && test.type == DType::F32)
    test.type = DType::BF16;
  GemmCheck(std::move(test)).run(tile);
}

} // namespace gradfuse::test
