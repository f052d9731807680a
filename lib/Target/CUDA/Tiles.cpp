#include "lib/Target/CUDA/Tiles.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>

namespace gradfuse::cuda {
namespace {

constexpr int kKiB = 1024;

/// An sm_90a block takes all that it can: stages, staging, and a KiB for its
/// barriers and its queue of tiles.
constexpr int kWgmmaSharedBytes = 225 * kKiB;
constexpr int kConsumerWarps = 8;

Tile wgmmaTile(int rows, int columns, int stages, double efficiency,
               bool isPingPong) {
  return {.name =
              "wgmma_" + std::to_string(rows) + "x" + std::to_string(columns),
          .loop = MainLoop::Wgmma,
          .rows = rows,
          .columns = columns,
          .bytesOfK = 128,
          .threads = 384,
          .stages = stages,
          .blocksPerSm = 1,
          .efficiency = efficiency,
          .isPingPong = isPingPong};
}

const std::array kTiles = {
    wgmmaTile(128, 256, 4, 0.95, /*isPingPong=*/false),
    wgmmaTile(256, 128, 4, 0.87, /*isPingPong=*/false),
    wgmmaTile(128, 192, 5, 0.92, /*isPingPong=*/true),
    wgmmaTile(128, 128, 6, 0.87, /*isPingPong=*/true),
    Tile{.name = "mma_128x256",
         .loop = MainLoop::Mma,
         .rows = 128,
         .columns = 256,
         .bytesOfK = 128,
         .threads = 256,
         .stages = 3,
         .blocksPerSm = 1,
         .efficiency = 0.95},
    Tile{.name = "mma_128x128",
         .loop = MainLoop::Mma,
         .rows = 128,
         .columns = 128,
         .bytesOfK = 64,
         .threads = 128,
         .stages = 4,
         .blocksPerSm = 2,
         .efficiency = 0.85},
    Tile{.name = "mma_64x64",
         .loop = MainLoop::Mma,
         .rows = 64,
         .columns = 64,
         .bytesOfK = 64,
         .threads = 128,
         .stages = 4,
         .blocksPerSm = 3,
         .efficiency = 0.6},
    Tile{.name = "mma_64x32",
         .loop = MainLoop::Mma,
         .rows = 64,
         .columns = 32,
         .bytesOfK = 128,
         .threads = 128,
         .stages = 4,
         .blocksPerSm = 2,
         .efficiency = 0.5},
    Tile{.name = "tf32_128x128",
         .loop = MainLoop::Tf32,
         .rows = 128,
         .columns = 128,
         .bytesOfK = 64,
         .threads = 128,
         .stages = 4,
         .blocksPerSm = 2,
         .efficiency = 0.8},
    Tile{.name = "fma_128x128",
         .loop = MainLoop::Fma,
         .rows = 128,
         .columns = 128,
         .bytesOfK = 128,
         .threads = 256,
         .stages = 3,
         .blocksPerSm = 1,
         .efficiency = 0.85},
    Tile{.name = "fma_64x64",
         .loop = MainLoop::Fma,
         .rows = 64,
         .columns = 64,
         .bytesOfK = 128,
         .threads = 256,
         .stages = 3,
         .blocksPerSm = 2,
         .efficiency = 0.6},
};

bool fits(const Tile &tile, const Gpu &gpu) {
  // Every block after the first costs the KiB that the driver keeps for it.
  return (tile.sharedBytes() + kKiB) * tile.blocksPerSm <=
         gpu.sharedBytes + kKiB;
}

/// Why the sm_90a kernel cannot load a term's A or B. Empty if it can.
std::string whyNoTma(const GemmProblem &problem, const GemmTerm &term,
                     bool isA) {
  const MatrixOperand &matrix = isA ? term.a : term.b.front();
  const std::string name = isA ? "the left operand" : "the right operand";
  if (problem.dynamicN || matrix.dynamic || term.b.back().dynamic)
    return "its columns, or the strides of an operand, are dynamic";
  if (accessOf(problem, term, isA).alignment < 16)
    return "TMA needs the rows of " + name + " to be 16-byte aligned";
  if (matrix.gathered || matrix.decoded)
    return {};
  const StoredShape shape = storedShape(problem, term, isA);
  const std::optional<int64_t> length = shape.columns.asConstant();
  if (!length || *length == 0)
    return "TMA needs the rows of " + name + " to have a fixed length above 0";
  if (matrix.rowStride < *length ||
      (matrix.groupStride != 0 &&
       matrix.groupStride <
           matrix.rowStride * shape.rows.asConstant().value_or(0)))
    return "TMA needs the rows and groups of " + name +
           " to follow one another";
  return {};
}

bool isFilledByThreads(const GemmProblem &problem, bool isA) {
  return std::ranges::any_of(problem.terms, [&](const GemmTerm &term) {
    const MatrixOperand &matrix = isA ? term.a : term.b.front();
    return matrix.gathered || matrix.decoded;
  });
}

std::string whyWgmmaIsUnfit(const Tile &tile, const GemmProblem &problem) {
  for (const GemmTerm &term : problem.terms)
    for (const bool isA : {true, false})
      if (std::string reason = whyNoTma(problem, term, isA); !reason.empty())
        return reason;
  if (tile.paired && sharedOperand(tile, problem) == Shared::None)
    return "a pair of blocks cannot share a gathered or decoded operand";
  if (tile.columns % (problem.parts * 64) != 0)
    return "its columns do not split into two parts of whole panels";
  if (tile.isShortOfRegisters() &&
      (problem.ragged == Ragged::K || isFilledByThreads(problem, true) ||
       isFilledByThreads(problem, false)))
    return "its accumulators leave no registers for threads that copy an "
           "operand";
  return {};
}

} // namespace

Gpu describeGpu(std::string_view target) {
  if (target == "sm_80")
    return {108, 163 * kKiB, 1024, 64, 40, 11};
  if (target == "sm_90" || target == "sm_90a")
    return {132, 227 * kKiB, 1280, 128, 48, 14, target == "sm_90a"};
  if (target == "sm_100")
    return {148, 227 * kKiB, 1280, 128, 48, 28};
  if (target == "sm_89")
    return {128, 99 * kKiB, 256, 128, 16, 3};
  if (target == "sm_120")
    return {170, 99 * kKiB, 256, 128, 16, 4};
  return {82, 99 * kKiB, 256, 128, 16, 7};
}

int Tile::sharedBytes() const {
  return loop == MainLoop::Wgmma ? kWgmmaSharedBytes : stages * stageBytes();
}

int Tile::stagingBytes() const {
  return (kWgmmaSharedBytes - kKiB - stages * stageBytes()) / kConsumerWarps;
}

Shared sharedOperand(const Tile &tile, const GemmProblem &problem) {
  const bool canShareA = !isFilledByThreads(problem, /*isA=*/true);
  const bool canShareB = !isFilledByThreads(problem, /*isA=*/false);
  if (!tile.paired || !(canShareA || canShareB))
    return Shared::None;
  return canShareB && (!canShareA || tile.columns >= tile.rows) ? Shared::B
                                                                : Shared::A;
}

std::vector<Tile> tilesFor(const Gpu &gpu) {
  std::vector<Tile> tiles;
  for (Tile tile : kTiles) {
    while (tile.stages > kMinStages && !fits(tile, gpu))
      --tile.stages;
    if (!fits(tile, gpu) || (tile.loop == MainLoop::Wgmma && !gpu.hasWgmma))
      continue;
    tiles.push_back(tile);
    if (tile.loop == MainLoop::Wgmma) {
      tile.name += "_pair";
      tile.paired = true;
      tiles.push_back(tile);
    }
  }
  return tiles;
}

StoredShape storedShape(const GemmProblem &problem, const GemmTerm &term,
                        bool isA) {
  const plan::SizeExpr outer =
      isA ? problem.m
          : problem.countColumns() * (problem.interleaved ? problem.parts : 1);
  if ((isA ? term.a : term.b.front()).kContiguous)
    return {outer, term.k};
  return {term.k, outer};
}

OperandAccess accessOf(const GemmProblem &problem, const GemmTerm &term,
                       bool isA) {
  const std::span<const MatrixOperand> matrices =
      isA ? std::span(&term.a, 1) : std::span(term.b);
  if (matrices.front().decoded)
    return {};
  const bool kContiguous = matrices.front().kContiguous;
  const int64_t width = byteWidth(problem.type);
  const int64_t chunk = 16 / width;
  // A group may start and end anywhere along a ragged axis.
  if (kContiguous ? problem.ragged == Ragged::K
                  : isA && problem.ragged == Ragged::M)
    return {static_cast<int>(width), false};

  int64_t step = chunk;
  for (const MatrixOperand &matrix : matrices)
    for (const int64_t distance :
         {matrix.offset, matrix.rowStride, matrix.groupStride})
      step = std::gcd(step, distance);
  const std::optional<int64_t> length =
      storedShape(problem, term, isA).columns.asConstant();
  return {static_cast<int>(step * width), length && *length % chunk == 0};
}

std::string whyUnfit(const Tile &tile, const GemmProblem &problem) {
  if (tile.loop == MainLoop::Fma)
    return {};
  if ((tile.loop == MainLoop::Tf32) != (problem.type == DType::F32))
    return "its operands are " + std::string(toString(problem.type));
  if (tile.columns < 64 && problem.parts > 1)
    return "its columns do not split into two parts";
  if (tile.columns > 128 && problem.decodes())
    return "its threads have no registers to decode so many columns";
  return tile.loop == MainLoop::Wgmma ? whyWgmmaIsUnfit(tile, problem) : "";
}

std::vector<std::string> listTiles(std::string_view target) {
  std::vector<std::string> names;
  for (const Tile &tile : tilesFor(describeGpu(target)))
    names.emplace_back(tile.name);
  return names;
}

} // namespace gradfuse::cuda
