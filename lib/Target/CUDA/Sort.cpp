// Sizes the two launches of device/common/sort.cuh.
#include "lib/Target/CUDA/Sort.h"

#include "lib/Target/CUDA/ConfigStruct.h"

#include <algorithm>

namespace gradfuse::cuda {
namespace {

constexpr int kWarps = 8;
/// Each warp has a counter for each key of a range, in shared memory.
constexpr int64_t kMaxRangeKeys = 1024;
/// Enough to fill a GPU. Each block reads a histogram from every segment.
constexpr int64_t kBlocks = 128;
constexpr int64_t kShortestSegment = 1024;

struct Partition {
  int64_t ranges, rangeKeys, maxSegments;

  explicit Partition(int64_t numKeys)
      : ranges(std::max<int64_t>(numKeys - 1, 0) / kMaxRangeKeys + 1),
        rangeKeys(std::clamp<int64_t>(numKeys, 1, kMaxRangeKeys)),
        maxSegments(std::max<int64_t>(kBlocks / ranges, 1)) {}

  int64_t segmentElements() const { return ranges * (rangeKeys + 1); }
};

} // namespace

int64_t sortScratchElements(int64_t numKeys) {
  const Partition partition(numKeys);
  return partition.maxSegments * partition.segmentElements();
}

std::vector<SortStage> buildSortStages(const SortProblem &problem) {
  const Partition partition(problem.numKeys);
  // One segment runs even for no keys, since the offsets must be written.
  const plan::SizeExpr segments = max(
      min(ceilDiv(problem.count, kShortestSegment), partition.maxSegments), 1);
  const plan::SizeExpr scratchBytes =
      segments * (partition.segmentElements() * 4);

  KernelTemplate count{
      .header = "common/sort.cuh",
      .declarations =
          inConfigNamespace(ConfigStruct("Sort")
                                .integer("kKeys", problem.numKeys)
                                .integer("kRanges", partition.ranges)
                                .integer("kRangeKeys", partition.rangeKeys)
                                .integer("kWarps", kWarps)
                                .str()),
      .call = "gf::Sort<config::Sort>(sortCount).countKeys(body, sortScratch);",
      .parameters = {{"long long", "sortCount", problem.count},
                     {"int *", "sortScratch", problem.scratch}},
      .blocks = segments * partition.ranges,
      .threads = kWarps * 32};

  KernelTemplate place = count;
  place.call = "gf::Sort<config::Sort>(sortCount).placeKeys(\n"
               "      body, sortScratch, sortOffsets, sortOrder, sortRank);";
  place.parameters = {{"long long", "sortCount", problem.count},
                      {"const int *", "sortScratch", problem.scratch},
                      {"int *", "sortOffsets", problem.offsets},
                      {"int *", "sortOrder", problem.order},
                      {"int *", "sortRank", problem.rank}};
  const plan::SizeExpr resultBytes =
      problem.count * 8 + (problem.numKeys + 1) * 4;
  return {{"count", count, 0, scratchBytes, true},
          {"place", place, scratchBytes, resultBytes, true}};
}

} // namespace gradfuse::cuda
