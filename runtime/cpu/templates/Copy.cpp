#include "runtime/cpu/templates/Templates.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace gradfuse::cpu {
namespace {

using runtime::StridedCopy;

constexpr int64_t kUnitsInTask = 1 << 15;

template <int kBytes>
void copyUnits(const StridedCopy &copy, int64_t begin, int64_t end) {
  const StridedCopy::Axis inner = copy.axes[0];
  while (begin < end) {
    auto *to = reinterpret_cast<char *>(copy.to);
    const auto *from = reinterpret_cast<const char *>(copy.from);
    int64_t rest = begin;
    for (const StridedCopy::Axis &axis :
         std::span(copy.axes).first(copy.rank)) {
      to += rest % axis.size * axis.toStride;
      from += rest % axis.size * axis.fromStride;
      rest /= axis.size;
    }
    const int64_t run = std::min(end - begin, inner.size - begin % inner.size);
    for (int64_t i = 0; i < run; ++i)
      std::memcpy(to + i * inner.toStride, from + i * inner.fromStride, kBytes);
    begin += run;
  }
}

} // namespace

Result<void> runCopy(const StridedCopy &copy, Workers &workers) {
  constexpr std::array kByWidth = {copyUnits<1>, copyUnits<2>, copyUnits<4>,
                                   copyUnits<8>, copyUnits<16>};
  const auto copyRange =
      kByWidth[std::countr_zero(static_cast<unsigned>(copy.unitBytes))];
  return workers.run(
      ceilDiv(copy.count, kUnitsInTask), 0, [&](int64_t task, void *) {
        const int64_t begin = task * kUnitsInTask;
        copyRange(copy, begin, std::min(begin + kUnitsInTask, copy.count));
      });
}

} // namespace gradfuse::cpu
