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
  int64_t rangeKeys;
  plan::SizeExpr ranges, maxSegments;

  explicit Partition(const plan::SizeExpr &numKeys)
      : rangeKeys(std::clamp<int64_t>(
            numKeys.asConstant().value_or(kMaxRangeKeys), 1, kMaxRangeKeys)),
        ranges(max(ceilDiv(numKeys, kMaxRangeKeys), 1)),
        // The same as kBlocks / ranges, rounded down, but at least 1.
        maxSegments(max(ceilDiv(kBlocks + 1, ranges) + -1, 1)) {}

  plan::SizeExpr segmentElements() const { return ranges * (rangeKeys + 1); }
};

} // namespace

int64_t sortScratchElements(int64_t numKeys) {
  const Partition partition(numKeys);
  return (partition.maxSegments * partition.segmentElements())
      .asConstant()
      .value_or(0);
}

std::vector<SortStage> buildSortStages(const SortProblem &problem) {
  const Partition partition(problem.numKeys);
  // One segment runs even for no keys, since the offsets must be written.
  const plan::SizeExpr segments = max(
      min(ceilDiv(problem.count, kShortestSegment), partition.maxSegments), 1);
  const plan::SizeExpr scratchBytes =
      segments * (partition.segmentElements() * 4);

  const std::optional<int64_t> known = problem.numKeys.asConstant();
  const std::string sort = "gf::Sort<config::Sort>(sortCount, " +
                           (known ? std::to_string(*known) : "sortKeys") + ")";
  KernelTemplate count{
      .header = "common/sort.cuh",
      .declarations =
          inConfigNamespace(ConfigStruct("Sort")

                                .integer("kRangeKeys", partition.rangeKeys)
                                .integer("kWarps", kWarps)
                                .str()),
      .call = sort + ".countKeys(body, sortScratch);",
      .parameters = {{"long long", "sortCount", problem.count},
                     {"int *", "sortScratch", problem.scratch}},
      .blocks = segments * partition.ranges,
      .threads = kWarps * 32};

  KernelTemplate place = count;
  place.call = sort +
               ".placeKeys(\n"
               "      body, sortScratch, sortOffsets, sortOrder, sortRank);";
  place.parameters = {{"long long", "sortCount", problem.count},
                      {"const int *", "sortScratch", problem.scratch},
                      {"int *", "sortOffsets", problem.offsets},
                      {"int *", "sortOrder", problem.order},
                      {"int *", "sortRank", problem.rank}};
  if (!known)
    for (KernelTemplate *stage : {&count, &place})
      stage->parameters.push_back({"long long", "sortKeys", problem.numKeys});
  const plan::SizeExpr resultBytes =
      problem.count * 8 + (problem.numKeys + 1) * 4;
  return {{"count", count, 0, scratchBytes, true},
          {"place", place, scratchBytes, resultBytes, true}};
}

} // namespace gradfuse::cuda
