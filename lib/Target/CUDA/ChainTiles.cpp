#include "lib/Target/CUDA/ChainTiles.h"

#include "lib/Target/CUDA/ConfigStruct.h"
#include "lib/Target/CUDA/Tiles.h"
#include "runtime/core/Errors.h"

#include <algorithm>

namespace gradfuse::cuda {
namespace {

constexpr int kKiB = 1024;
constexpr int kPanelBytes = 128;
/// The most registers that a thread's sums may take, and its sums and scores.
constexpr int kMaxSums = 128, kMaxAccumulators = 192;
/// The sm_90a kernel's barriers.
constexpr int kControlBytes = 128;

struct ChainTile {
  MainLoop loop;
  int warps;     ///< That multiply.
  int rowBlocks; ///< Of 16 rows, for each warp.
  int columns;
  int stages = 2;
  int blocksPerSm = 1;

  int rows() const { return warps * rowBlocks * 16; }
  bool isWgmma() const { return loop == MainLoop::Wgmma; }
  int copiers() const { return isWgmma() ? 128 : warps * 32; }
  /// The GEMMs read a matrix's columns in multiples of this.
  int padding() const {
    return isWgmma() ? 64 : loop == MainLoop::Mma ? 16 : 8;
  }
  int fewestColumns() const { return isWgmma() ? 32 : padding(); }
};

/// The best come first.
constexpr ChainTile kTiles[] = {
    {MainLoop::Wgmma, 8, 1, 128, 3}, {MainLoop::Wgmma, 8, 1, 64, 4},
    {MainLoop::Wgmma, 8, 1, 64, 3},  {MainLoop::Wgmma, 8, 1, 64, 2},
    {MainLoop::Wgmma, 8, 1, 32, 3},  {MainLoop::Mma, 4, 2, 64, 2, 2},
    {MainLoop::Mma, 4, 2, 32, 2, 2}, {MainLoop::Mma, 4, 1, 64, 2, 2},
    {MainLoop::Mma, 4, 1, 32, 2, 2}, {MainLoop::Mma, 8, 1, 64},
    {MainLoop::Mma, 8, 1, 32},       {MainLoop::Mma, 4, 1, 32},
    {MainLoop::Mma, 4, 1, 16},       {MainLoop::Mma, 2, 1, 16},
    {MainLoop::Fma, 4, 1, 32, 2, 2}, {MainLoop::Fma, 4, 1, 16, 2, 2},
    {MainLoop::Fma, 4, 1, 16},       {MainLoop::Fma, 2, 1, 16},
    {MainLoop::Fma, 1, 1, 8}};

int roundUp(int value, int step) { return (value + step - 1) / step * step; }

struct SharedLayout {
  std::vector<int> places;
  int leftBytes = 0, stageBytes = 0, bytes = 0;
};

SharedLayout layOut(const ChainProblem &problem, const ChainTile &tile) {
  SharedLayout layout;
  for (const ChainMatrix &matrix : problem.matrices) {
    if (matrix.sameAs) {
      layout.places.push_back(layout.places[*matrix.sameAs]);
      continue;
    }
    const int number = static_cast<int>(layout.places.size());
    const bool isLeft = number < 2 * problem.countScores() && number % 2 == 0;
    int &end = isLeft ? layout.leftBytes : layout.stageBytes;
    layout.places.push_back(end);
    end += (isLeft ? tile.rows() : tile.columns) *
           roundUp(matrix.width * static_cast<int>(byteWidth(problem.type)),
                   kPanelBytes);
  }
  layout.bytes = layout.leftBytes + tile.stages * layout.stageBytes +
                 (tile.isWgmma() ? kControlBytes : 0);
  return layout;
}

/// The registers that the sums of 16 rows take in each thread, if the outputs
/// are shared among `parts` blocks.
int countSums(const ChainProblem &problem, const ChainTile &tile, int parts) {
  int sums = 0;
  for (size_t i = 2L * problem.countScores(); i < problem.matrices.size();
       ++i) {
    const int own = roundUp(problem.matrices[i].width, tile.padding()) / 2;
    sums = parts == 1 ? sums + own : std::max(sums, own);
  }
  return sums;
}

int countParts(const ChainProblem &problem, const ChainTile &tile) {
  return countSums(problem, tile, 1) > kMaxSums ? 2 : 1;
}

bool serves(const ChainTile &tile, const ChainProblem &problem,
            const Gpu &gpu) {
  if ((tile.loop == MainLoop::Fma) != (problem.type == DType::F32) ||
      (tile.isWgmma() && (!gpu.hasWgmma || problem.leftRepeats)) ||
      (tile.rowBlocks > 1 && problem.typicalM <= tile.rows() / 2))
    return false;
  const int sums =
      tile.rowBlocks * countSums(problem, tile, countParts(problem, tile));
  const int scores = tile.rowBlocks * tile.columns / 2 *
                     (problem.countScores() + (problem.hasFactor ? 1 : 0));
  // Static shared memory holds the staged columns and the survey's votes.
  const int staticBytes =
      roundUp(tile.stages * tile.columns * problem.columnBytes + 64, kKiB);
  // Every block after the first costs the KiB that the driver keeps for it.
  const int sharedBytes = layOut(problem, tile).bytes + staticBytes + kKiB;
  return sums <= kMaxSums && scores <= 64 &&
         sums + scores <= kMaxAccumulators &&
         sharedBytes * tile.blocksPerSm <= gpu.sharedBytes + kKiB;
}

template <typename Range, typename Get>
std::string printList(const Range &range, Get get) {
  std::string list;
  for (const auto &each : range)
    list += (list.empty() ? "{" : ", ") + std::to_string(get(each));
  return list + "}";
}

std::string printConfig(const ChainProblem &problem, const ChainTile &tile,
                        int boxRows) {
  const SharedLayout layout = layOut(problem, tile);
  const auto ofMatrices = [&](auto get) {
    return printList(problem.matrices, get);
  };
  return ConfigStruct("Config")
      .line(concatText("using Element = ", info(problem.type).cudaStorageName))
      .integer("kTileM", tile.rows())
      .integer("kTileN", tile.columns)
      .integer("kRowBlocks", tile.rowBlocks)
      .integer("kStages", tile.stages)
      .integer("kCopiers", tile.copiers())
      .integer("kPadding", tile.padding())
      .integer("kParts", countParts(problem, tile))
      .integer("kScores", problem.countScores())
      .integer("kOutputs", std::ssize(problem.outputs))
      .integer("kMatrices", std::ssize(problem.matrices))
      .integer("kLeftBytes", layout.leftBytes)
      .integer("kStageBytes", layout.stageBytes)
      .constant("int kWidths[]",
                ofMatrices([](const ChainMatrix &each) { return each.width; }))
      .constant(
          "long long kRowStrides[]",
          ofMatrices([](const ChainMatrix &each) { return each.rowStride; }))
      .constant("bool kIsCopied[]", ofMatrices([](const ChainMatrix &each) {
                  return !each.sameAs;
                }))
      .constant("int kPlaces[]", printList(layout.places, std::identity()))
      .constant("bool kIsWide[]",
                printList(problem.outputs,
                          [](DType type) { return type == DType::F32; }))
      .integer("kBoxRows", boxRows)
      .flag("kHasMaps", boxRows > 0)
      .flag("kSoftmax", problem.softmax)
      .flag("kHasFactor", problem.hasFactor)
      .flag("kHasLive", problem.hasLive)
      .flag("kChecksScores", problem.checksScores)
      .flag("kLastRowsFirst", problem.lastRowsFirst)
      .str();
}

} // namespace

std::optional<ChainTemplate> buildChainTemplate(const ChainProblem &problem,
                                                std::string_view target,
                                                bool lean) {
  const Gpu gpu = describeGpu(target);
  const ChainTile *tile =
      std::ranges::find_if(kTiles, [&](const ChainTile &each) {
        return serves(each, problem, gpu);
      });
  if (tile == std::end(kTiles))
    return std::nullopt;
  ChainTile printed = *tile;
  if (lean)
    printed.columns /= 2;
  const bool usesTma =
      tile->isWgmma() && problem.hasWholeRows &&
      std::ranges::all_of(problem.matrices, [](const ChainMatrix &matrix) {
        return matrix.width % 64 == 0 && matrix.width <= matrix.rowStride;
      });
  // The lean form has the same maps.
  const int boxRows = usesTma ? tile->columns / 2 : 0;
  const bool isFma = tile->loop == MainLoop::Fma;
  return ChainTemplate{
      .kernelTemplate =
          {.header = tile->isWgmma() ? "sm90/chain.cuh" : "sm80/chain.cuh",
           .declarations = printConfig(problem, printed, boxRows),
           .call = tile->isWgmma() ? "gf::wgmmaChain<Config>"
                   : isFma         ? "gf::pipelinedChain<Config, gf::ChainFma>"
                                   : "gf::pipelinedChain<Config, gf::ChainMma>",
           .threads = tile->warps * 32 + (tile->isWgmma() ? 128 : 0),
           .blocksPerSm = tile->blocksPerSm,
           .sharedBytes = layOut(problem, *tile).bytes},
      .tile = concatText(tile->isWgmma() ? "wgmma_"
                         : isFma         ? "fma_"
                                         : "mma_",
                         tile->rows(), "x", tile->columns),
      .rows = tile->rows(),
      .parts = countParts(problem, *tile),
      .hasLeanForm = tile->columns > tile->fewestColumns(),
      .takesMaps = tile->isWgmma(),
      .boxRows = boxRows};
}

} // namespace gradfuse::cuda
