#include "lib/Target/CUDA/Sort.h"
#include "test/device/Harness.h"

#include <gtest/gtest.h>

#include <random>

namespace gradfuse::test {
namespace {

using sim::Completion;

void checkSort(const std::vector<int32_t> &keys, int32_t numKeys,
               Completion completion = Completion::Random) {
  const int64_t count = std::ssize(keys);
  std::vector<int32_t> order, rank = keys, offsets(numKeys + 1);
  for (int32_t position = 0; position < count; ++position)
    if (keys[position] >= 0)
      order.push_back(position);
  const auto keyAt = [&](int32_t position) { return keys[position]; };
  std::ranges::sort(order, {}, [&](int32_t position) {
    return std::pair(keys[position], position);
  });
  for (int32_t place = 0; place < std::ssize(order); ++place)
    rank[order[place]] = place;
  for (int32_t key = 0; key <= numKeys; ++key)
    offsets[key] =
        std::ranges::lower_bound(order, key, {}, keyAt) - order.begin();
  order.resize(count, -1);

  Harness harness("sm_80", completion);
  const plan::View keysView = harness.upload(keys);
  const cuda::SortProblem problem{
      .count = count,
      .numKeys = numKeys,
      .offsets = harness.allocate(DType::I32, numKeys + 1),
      .order = harness.allocate(DType::I32, count),
      .rank = harness.allocate(DType::I32, count),
      .scratch =
          harness.allocate(DType::I32, cuda::sortScratchElements(numKeys))};
  for (const cuda::SortStage &stage : buildSortStages(problem))
    harness.addLaunch(stage.kernelTemplate, "keys",
                      {{"const int *", "keys", keysView}});
  harness.run();
  EXPECT_EQ(harness.read<int32_t>(problem.offsets, 0, numKeys + 1), offsets);
  EXPECT_EQ(harness.read<int32_t>(problem.order, 0, count), order);
  EXPECT_EQ(harness.read<int32_t>(problem.rank, 0, count), rank);
}

/// Some are dropped or poisoned.
std::vector<int32_t> randomKeys(size_t count, int32_t numKeys) {
  std::mt19937 random(count);
  std::vector<int32_t> keys(count);
  for (int32_t &key : keys)
    key = static_cast<int32_t>(random() % 8 == 0 ? random() % 2 - 2
                                                 : random() % numKeys);
  return keys;
}

TEST(Sort, AnyCount) {
  for (const size_t count : {0, 1, 33, 1024, 5001})
    for (const Completion completion :
         {Completion::Early, Completion::Late, Completion::Random})
      checkSort(randomKeys(count, 128), 128, completion);
}

TEST(Sort, AFullBatchOfExperts) { checkSort(randomKeys(262144, 128), 128); }

TEST(Sort, AllKeysAlike) {
  for (const int32_t key : {127, 0, -1})
    checkSort(std::vector<int32_t>(2100, key), 128);
}

TEST(Sort, SeveralSegmentsAndRanges) {
  std::vector<int32_t> keys = randomKeys(3000, 2049);
  keys.insert(keys.end(), {2048, 1024, 1023, 2047, 0, 2048});
  checkSort(keys, 2049);
}

TEST(Sort, AVocabulary) { checkSort(randomKeys(300, 262144), 262144); }

} // namespace
} // namespace gradfuse::test
