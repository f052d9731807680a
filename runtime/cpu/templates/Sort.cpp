// A counting sort. It is a few nanoseconds a key, so one thread does it.
#include "runtime/cpu/templates/Templates.h"

#include <algorithm>
#include <numeric>

namespace gradfuse::cpu {

Result<void> runSort(const KernelCall &call) {
  constexpr size_t kSortWords = 5;
  if (call.arguments.size() < kHeaderWords + kSortWords || !call.body.indices)
    return malformedKernel();
  const auto words = call.arguments.subspan(kHeaderWords);
  const int64_t count = words[0], keys = words[1];
  auto *offsets = reinterpret_cast<int32_t *>(words[2]);
  auto *order = reinterpret_cast<int32_t *>(words[3]);
  const std::span ranks(reinterpret_cast<int32_t *>(words[4]), count);
  const auto isKept = [&](int32_t key) { return key >= 0 && key < keys; };

  // A key that is not kept stays as its own rank.
  call.body.indices(call.arguments.data(), kMainIndices, 0, count,
                    ranks.data());
  std::fill_n(offsets, keys + 1, 0);
  int32_t *next = offsets + 1;
  for (const int32_t key : ranks)
    if (isKept(key))
      ++next[key];
  // Each key's next place ends as the start of the key after it.
  std::exclusive_scan(next, next + keys, next, 0);
  for (int32_t position = 0; position < count; ++position) {
    if (int32_t &rank = ranks[position]; isKept(rank)) {
      rank = next[rank]++;
      order[rank] = position;
    }
  }
  std::fill(order + offsets[keys], order + count, kDroppedIndex);
  return {};
}

} // namespace gradfuse::cpu
