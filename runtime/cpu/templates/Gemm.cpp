// Reads a GEMM's arguments, and cuts it into blocks.
#include "runtime/cpu/templates/Gemm.h"

#include <algorithm>
#include <numeric>
#include <optional>

namespace gradfuse::cpu {
namespace {

/// In steps of K over one row of one strip: about 30 microseconds.
constexpr int64_t kLeastBlockCost = 1 << 14;
/// What the epilogue counts for, in steps of K.
constexpr int64_t kEpilogueCost = 16;
constexpr int64_t kBlocksPerThread = 4;

std::optional<Gemm> readGemm(const KernelCall &call, const Routines &routines) {
  WordReader words{call.arguments};
  const auto next = [&] { return words.next(); };
  Gemm gemm{call};
  gemm.type = static_cast<DType>(next());
  gemm.raggedM = next();
  gemm.raggedK = next();
  gemm.groups = next();
  gemm.m = next();
  gemm.n = next();
  gemm.parts = next();
  gemm.interleaved = next();
  if (gemm.type > DType::F16 || gemm.parts < 1 || gemm.parts > 2 ||
      !call.body.indices || !call.body.epilogue || !call.body.footprint)
    return std::nullopt;
  gemm.method = &routines[static_cast<size_t>(gemm.type)];
  for (int64_t terms = next(); terms > 0 && !words.isOverrun(); --terms) {
    gemm.ks.push_back(next());
    for (int64_t matrix = 0; matrix <= gemm.separateParts(); ++matrix)
      gemm.matrices.push_back({reinterpret_cast<const char *>(next()), next(),
                               next(), next(), next() != 0,
                               static_cast<RowSource>(next())});
  }
  const auto isMalformed = [&](const Matrix &matrix) {
    return matrix.source >= RowSource::Decoded &&
           (matrix.source != RowSource::Decoded || !call.body.decode);
  };
  if (words.isOverrun() || gemm.ks.empty() ||
      std::ranges::any_of(gemm.matrices, isMalformed))
    return std::nullopt;
  return gemm;
}

/// One block for each group, however large.
std::vector<Block> listGroups(const Gemm &gemm) {
  const Range rows{0, gemm.m}, strips{0, gemm.strips()};
  if (!gemm.raggedM && !gemm.raggedK)
    return {{0, rows, strips}};
  std::vector<int32_t> offsets(gemm.groups + 1);
  gemm.call.body.indices(gemm.call.arguments.data(), kMainIndices, 0,
                         std::ssize(offsets), offsets.data());
  const bool isPoisoned = offsets.front() == kPoisonedIndex;
  if (isPoisoned && gemm.raggedM)
    return {{kPoisonedIndex, rows, strips}};

  std::vector<Block> groups;
  for (int64_t group = 0; group < gemm.groups; ++group) {
    const Range own{offsets[group], offsets[group + 1]};
    groups.push_back(gemm.raggedM ? Block{group, own, strips}
                                  : Block{group, rows, strips, own});
  }
  if (gemm.raggedM)
    groups.push_back({kDroppedIndex, {offsets.back(), gemm.m}, strips});
  return groups;
}

int64_t costOf(const Gemm &gemm, const Block &block) {
  int64_t k = std::reduce(gemm.ks.begin(), gemm.ks.end());
  if (gemm.raggedK || block.group < 0)
    k = block.alongK.size();
  return block.rows.size() * block.strips.size() * (k + kEpilogueCost);
}

/// Piece `index` of `count` that are nearly equal, and made of whole `unit`s.
Range pieceOf(Range whole, int64_t index, int64_t count, int64_t unit) {
  const int64_t units = ceilDiv(whole.size(), unit);
  const auto bound = [&](int64_t piece) {
    return std::min(whole.end, whole.begin + units * piece / count * unit);
  };
  return {bound(index), bound(index + 1)};
}

void cutGroup(const Gemm &gemm, const Block &group, int64_t maxCost,
              std::vector<Block> &blocks) {
  const int64_t tiles = ceilDiv(group.rows.size(), kTileRows);
  const int64_t strips = group.strips.size();
  int64_t down = ceilDiv(group.rows.size(), kBlockRows);
  int64_t across = 1;
  if (!isOneRun(gemm, group))
    across =
        ceilDiv(strips, kBlockStripRows / (ceilDiv(tiles, down) * kTileRows));
  // Each cut packs one operand once more, so blocks stay near square.
  const int64_t pieces = ceilDiv(costOf(gemm, group), maxCost);
  while (down * across < pieces && (down < tiles || across < strips)) {
    const bool cutsRows =
        down * strips * kStripColumns < across * group.rows.size();
    if (across == strips || (cutsRows && down < tiles))
      ++down;
    else
      ++across;
  }
  for (int64_t column = 0; column < across; ++column)
    for (int64_t row = 0; row < down; ++row)
      blocks.push_back({group.group, pieceOf(group.rows, row, down, kTileRows),
                        pieceOf(group.strips, column, across, 1),
                        group.alongK});
}

} // namespace

Result<void> runGemm(const KernelCall &call, const Routines &routines,
                     Workers &workers) {
  const std::optional<Gemm> gemm = readGemm(call, routines);
  if (!gemm)
    return malformedKernel();
  std::vector<Block> groups = listGroups(*gemm);
  const auto cost = [&](const Block &block) { return costOf(*gemm, block); };
  std::erase_if(groups, [&](const Block &group) { return cost(group) <= 0; });
  // With the large groups first, the threads end together under any routing.
  std::ranges::sort(groups, {}, [&](const Block &block) {
    return std::pair(-cost(block), block.group);
  });
  int64_t total = 0;
  for (const Block &group : groups)
    total += cost(group);
  const int64_t shares =
      workers.size() > 1 ? kBlocksPerThread * workers.size() : 1;

  std::vector<Block> blocks;
  for (const Block &group : groups)
    cutGroup(*gemm, group, std::max(kLeastBlockCost, ceilDiv(total, shares)),
             blocks);
  return workers.run(std::ssize(blocks), blockScratchBytes(),
                     [&](int64_t number, void *scratch) {
                       runBlock(*gemm, blocks[number], scratch);
                     });
}

} // namespace gradfuse::cpu
