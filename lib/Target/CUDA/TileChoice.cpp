// Ranks tiles by a small model of one multiprocessor: a tile's main loop is
// bound by its instructions or by L2, its epilogue by its instructions or its
// bytes, and the tiles run in whole waves. The unit is cycles, but only the
// order means anything.
#include "lib/Target/CUDA/Tiles.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace gradfuse::cuda {
namespace {

constexpr int kMaxSplits = 32;
constexpr int64_t kShortestSplit = 512;
constexpr double kFillCycles = 1500; ///< Until a pipeline's first stage lands.
constexpr double kLaunchCycles = 5000; ///< Of the kernel that adds the splits.
/// The part of an epilogue that another tile's main loop cannot hide.
constexpr double kExposed = 0.3;
/// The part of a wgmma kernel's hidden work that still slows it.
constexpr double kContention = 0.06;
constexpr double kDrainCycles = 300; ///< From a tile's last wgmma to the next.
/// An epilogue that moves more bytes than this for each accumulator takes a
/// stage for its staging, which a short ring misses.
constexpr double kRoomyBytes = 6, kShallowStages = 4, kShallowCost = 1.1;
constexpr double kInstructionsPerOp = 1.5;
constexpr double kInstructionsToDecode = 6; ///< For each element.
/// The share of the cycles in which a lone warp can issue an instruction.
constexpr double kIssueRate = 0.5;
/// Up to this many columns, most of a wgmma tile would be padding.
constexpr int64_t kNarrowColumns = 64;

struct Candidate {
  Tile tile;
  int splits = 1;
  double cycles = 0;
};

double peakRate(MainLoop loop, const Gpu &gpu) {
  switch (loop) {
  case MainLoop::Fma:
    return gpu.fmaRate;
  case MainLoop::Mma:
    return gpu.mmaRate;
  case MainLoop::Tf32:
    return gpu.mmaRate / 2;
  case MainLoop::Wgmma:
    break;
  }
  return 2048;
}

/// The tiles that cover `length` in `groups` runs. Uneven runs each waste half
/// a tile.
double tilesAlong(double length, double tile, double groups) {
  return groups > 1
             ? std::max(length / tile + groups / 2, std::min(length, groups))
             : std::ceil(length / tile);
}

/// The tiles of one group.
struct Grid {
  double rows, columns;
  bool rowsVary; ///< From group to group, so that `rows` is their mean.

  /// How likely it is that the rows or the columns are an odd number.
  double oddRows() const { return rowsVary ? 0.5 : std::fmod(rows, 2); }
  double oddColumns() const { return std::fmod(columns, 2); }
};

/// A pair's second block idles beside the last of an odd number of tiles.
double countTiles(const Grid &grid, Shared shared) {
  return grid.rows * grid.columns +
         (shared == Shared::None ? 0 : grid.oddRows() * grid.oddColumns());
}

/// For one step. A pair shares nothing where an odd run of tiles ends.
double bytesFromL2(const Tile &tile, const Grid &grid, Shared shared) {
  const double spared =
      shared == Shared::A   ? tile.rows * (1 - grid.oddColumns() / grid.columns)
      : shared == Shared::B ? tile.columns * (1 - grid.oddRows() / grid.rows)
                            : 0;
  return tile.stageBytes() - spared * tile.bytesOfK / 2;
}

/// One tile's main loop in cycles, and its epilogue.
struct TileWork {
  double multiplying, loading;
  double epilogueBytes, epilogueInstructions;
  double boxedBytes; ///< For each accumulator, those that pass through staging.
};

/// Each block fills a pipeline for its one tile, and waits for its own stores.
double blockCycles(const Gpu &gpu, const Tile &tile, const TileWork &work,
                   double waves) {
  const double mainLoop = std::max(work.multiplying, work.loading);
  const double rest = kFillCycles + work.epilogueBytes / gpu.dramBytes;
  const double serial = mainLoop + rest;
  const double overlapped =
      std::max(mainLoop, rest) + kExposed * std::min(mainLoop, rest);
  return serial + (waves - 1) * (tile.blocksPerSm > 1 ? overlapped : serial);
}

/// The pipeline fills once, and TMA's stores drain from L2 behind later tiles.
double persistentCycles(const Gpu &gpu, const Tile &tile, const TileWork &work,
                        double waves) {
  const bool isShallow =
      tile.stages <= kShallowStages && work.boxedBytes > kRoomyBytes;
  const double mainLoop =
      (std::max(work.multiplying, work.loading) + kContention * work.loading) *
      (isShallow ? kShallowCost : 1);
  const double epilogue =
      kDrainCycles + std::max(work.epilogueInstructions / gpu.fmaRate,
                              work.epilogueBytes / gpu.l2Bytes);
  const double each = tile.isPingPong
                          ? std::max(mainLoop, epilogue) +
                                kContention * std::min(mainLoop, epilogue)
                          : mainLoop + epilogue;
  return kFillCycles + mainLoop + epilogue +
         (waves - 1) * std::max(each, work.epilogueBytes / gpu.dramBytes);
}

double modelCycles(const GemmProblem &problem, const Gpu &gpu, const Tile &tile,
                   int splits) {
  const auto m = static_cast<double>(std::max<int64_t>(problem.typicalM, 1));
  const auto n = static_cast<double>(problem.n * problem.parts);
  const auto groups = static_cast<double>(problem.groups);
  const double runsOfK = problem.ragged == Ragged::K ? groups : splits;
  const double runsOfM = problem.ragged == Ragged::M ? groups : 1;
  const Grid grid{tilesAlong(m, tile.rows, runsOfM) / runsOfM,
                  std::ceil(n / tile.columns), runsOfM > 1};
  const Shared shared = sharedOperand(tile, problem);
  const double tiles = countTiles(grid, shared) * runsOfM * runsOfK;
  const double tileK = tile.tileK(problem.type);
  const double steps =
      tilesAlong(static_cast<double>(problem.typicalK), tileK, runsOfK) /
      runsOfK;

  const double accumulators = tile.rows * tile.columns;
  // A split's accumulators are written in f32, and read again.
  const double bytesPerAccumulator =
      splits > 1 ? 8 : 1.0 * problem.epilogueBytes / problem.parts;
  // Only a wgmma kernel has warps that decode while others multiply.
  const double decoding =
      problem.decodes()
          ? steps * tile.columns * tileK * kInstructionsToDecode / gpu.fmaRate
          : 0;
  const TileWork work{
      .multiplying = steps * accumulators * tileK /
                         (peakRate(tile.loop, gpu) * tile.efficiency) +
                     (tile.loop == MainLoop::Wgmma ? kExposed : 1) * decoding,
      .loading = std::max(steps * bytesFromL2(tile, grid, shared) / gpu.l2Bytes,
                          decoding / kIssueRate),
      .epilogueBytes = accumulators * bytesPerAccumulator,
      .epilogueInstructions = accumulators * kInstructionsPerOp *
                              (1 + 1.0 * problem.epilogueOps / problem.parts),
      // One op that loads and stores as much is mostly an addition, left to L2.
      .boxedBytes = problem.epilogueOps > 1 ? bytesPerAccumulator
                                            : bytesPerAccumulator / 2};
  const double waves = std::ceil(tiles / gpu.multiprocessors);
  return (tile.loop == MainLoop::Wgmma ? persistentCycles
                                       : blockCycles)(gpu, tile, work, waves) +
         (splits > 1 ? kLaunchCycles : 0);
}

/// A split is posed as a ragged K, which only such operands copy at full width.
int maxSplits(const GemmProblem &problem) {
  if (problem.ragged != Ragged::None || problem.terms.size() != 1 ||
      problem.decodes() || problem.terms[0].a.kContiguous ||
      problem.terms[0].b[0].kContiguous)
    return 1;
  return static_cast<int>(
      std::clamp<int64_t>(problem.typicalK / kShortestSplit, 1, kMaxSplits));
}

Candidate withBestSplit(const GemmProblem &problem, const Gpu &gpu,
                        const Tile &tile) {
  Candidate best{tile, 1, modelCycles(problem, gpu, tile, 1)};
  for (int splits = 2; splits <= maxSplits(problem); ++splits) {
    // A split costs workspace and a launch, so it must gain clearly.
    const double cycles = 1.25 * modelCycles(problem, gpu, tile, splits);
    if (cycles < best.cycles)
      best = {tile, splits, cycles};
  }
  return best;
}

bool usesTensorCores(const GemmProblem &problem, const GemmOptions &options) {
  return options.mode != MatmulMode::Scalar &&
         (problem.type != DType::F32 || options.tf32);
}

/// Such a tile would spill in any longer epilogue.
bool hasRoomForEpilogue(const Tile &tile, const GemmProblem &problem) {
  return !tile.isShortOfRegisters() ||
         (problem.epilogueOps <= 1 && problem.epilogueBytes <= 4 &&
          !problem.reducesRows);
}

/// Why a GPU that has wgmma does without it. Empty if it does not.
std::string whyNoWgmma(const GemmProblem &problem,
                       std::span<const Tile> tiles) {
  if (std::ranges::none_of(tiles, [&](const Tile &tile) {
        return tile.loop == MainLoop::Wgmma && whyUnfit(tile, problem).empty();
      }))
    return whyUnfit(tiles.front(), problem);
  if (problem.n * problem.parts <= kNarrowColumns)
    return "it has only " + std::to_string(problem.n * problem.parts) +
           " columns";
  return {};
}

TileChoice describe(const GemmProblem &problem, const Candidate &candidate,
                    const std::string &remarks) {
  const Tile &tile = candidate.tile;
  std::string note = "tile " + tile.name + ", " + std::to_string(tile.stages) +
                     " stages of " + std::to_string(tile.tileK(problem.type)) +
                     " along K";
  if (const Shared shared = sharedOperand(tile, problem);
      shared != Shared::None)
    note += std::string(", the ") + (shared == Shared::A ? "left" : "right") +
            " operand multicast to two blocks";
  if (candidate.splits > 1)
    note += ", K split in " + std::to_string(candidate.splits);
  if (problem.decodes())
    note += ", the right operand decoded as it loads";
  int alignment = 16;
  for (const GemmTerm &term : problem.terms)
    for (const bool isA : {true, false})
      alignment = std::min(alignment, accessOf(problem, term, isA).alignment);
  if (alignment < 16)
    note += "; an operand is loaded " + std::to_string(alignment) +
            " bytes at a time, since its rows are not 16-byte aligned";
  return {tile.name, tile.columns / problem.parts, candidate.splits,
          note + remarks};
}

} // namespace

std::vector<TileChoice> rankTiles(const GemmProblem &problem,
                                  const GemmOptions &options) {
  const Gpu gpu = describeGpu(options.target);
  const bool tensorCores = usesTensorCores(problem, options);
  if (options.mode == MatmulMode::TensorCore && !tensorCores)
    return {};

  std::vector<Candidate> candidates;
  const std::vector<Tile> tiles = tilesFor(gpu);
  for (const Tile &tile : tiles)
    if ((tile.loop != MainLoop::Fma) == tensorCores &&
        (!tile.paired || options.mechanisms.multicast) &&
        (tile.columns >= kNarrowColumns || problem.n <= tile.columns) &&
        hasRoomForEpilogue(tile, problem) && whyUnfit(tile, problem).empty())
      candidates.push_back(withBestSplit(problem, gpu, tile));
  const std::string noWgmma =
      gpu.hasWgmma && tensorCores ? whyNoWgmma(problem, tiles) : "";
  const MainLoop favoured = noWgmma.empty() ? MainLoop::Wgmma : MainLoop::Mma;
  std::ranges::sort(candidates, {}, [&](const Candidate &candidate) {
    return std::tuple(candidate.tile.loop != favoured, candidate.cycles,
                      candidate.tile.name);
  });

  std::vector<TileChoice> choices;
  for (const Candidate &candidate : candidates) {
    const bool fellBack =
        !noWgmma.empty() && candidate.tile.loop != MainLoop::Wgmma;
    choices.push_back(
        describe(problem, candidate,
                 fellBack ? "; falls back from wgmma: " + noWgmma : ""));
  }
  return choices;
}

TileChoice chooseTile(const GemmProblem &problem, const GemmOptions &options) {
  const std::vector<TileChoice> ranked = rankTiles(problem, options);
  if (ranked.empty())
    return {.note = "tensor cores would round its f32 operands to tf32, which "
                    "was not allowed; pass --tf32, or use --matmul=auto"};
  if (options.forcedTile.empty())
    return ranked[options.pick ? options.pick(problem, ranked) : 0];

  const Gpu gpu = describeGpu(options.target);
  const std::vector<Tile> tiles = tilesFor(gpu);
  const auto forced = std::ranges::find(tiles, options.forcedTile, &Tile::name);
  if (forced == tiles.end()) {
    std::string names;
    for (const Tile &tile : tiles)
      names += (names.empty() ? "" : ", ") + tile.name;
    return {.note = options.target + " has no tile '" + options.forcedTile +
                    "'; it has " + names};
  }
  std::string reason = whyUnfit(*forced, problem);
  // A forced tile never changes the rounding or overrides --matmul.
  if (reason.empty() &&
      (forced->loop == MainLoop::Fma ? options.mode == MatmulMode::TensorCore
                                     : !usesTensorCores(problem, options)))
    reason = "--matmul and --tf32 do not allow it";
  if (reason.empty() && forced->paired && !options.mechanisms.multicast)
    reason = "it needs the multicast that --without rules out";
  if (reason.empty())
    return describe(problem, withBestSplit(problem, gpu, *forced), "; forced");
  TileChoice choice = ranked.front();
  choice.note += "; " + options.forcedTile + " cannot serve it: " + reason;
  return choice;
}

} // namespace gradfuse::cuda
