#include "lib/OpByOp/NonFinite.h"

#include <cstring>

namespace gradfuse {

template <typename Bits>
static Bits load(const Tensor &tensor, int64_t position, size_t width) {
  Bits bits;
  std::memcpy(&bits, static_cast<const char *>(tensor.data) + position * width,
              sizeof bits);
  return bits;
}

template <typename Bits>
void NonFinite::scan(const Tensor &tensor) {
  constexpr int64_t kLanes = sizeof(uint64_t) / sizeof(Bits);
  constexpr uint64_t kEachLane = UINT64_MAX / Bits(-1);
  constexpr uint64_t kSign = uint64_t{1} << (8 * sizeof(Bits) - 1);
  const uint64_t unit = uint64_t{1} << info(tensor.type).fractionBits;
  const uint64_t infinity = kSign - unit;

  // A word at a time, for what goes on as before: an exponent of all ones
  // carries into the sign, and so does a magnitude above infinity's.
  const auto continues = [&](uint64_t word, FloatClass kind) {
    const uint64_t magnitudes = word & ~(kSign * kEachLane);
    if (kind == FloatClass::Finite)
      return ((magnitudes + unit * kEachLane) & kSign * kEachLane) == 0;
    return kind == FloatClass::Nan &&
           (~(magnitudes + (unit - 1) * kEachLane) & kSign * kEachLane) == 0;
  };
  FloatClass current = FloatClass::Finite;
  for (int64_t at = 0, count = tensor.elementCount(); at < count; ++at) {
    while (at + kLanes < count &&
           continues(load<uint64_t>(tensor, at, sizeof(Bits)), current))
      at += kLanes;
    const uint64_t bits = load<Bits>(tensor, at, sizeof(Bits));
    const uint64_t magnitude = bits & ~kSign;
    const FloatClass kind = magnitude < infinity   ? FloatClass::Finite
                            : magnitude > infinity ? FloatClass::Nan
                            : bits & kSign         ? FloatClass::MinusInfinity
                                                   : FloatClass::PlusInfinity;
    if (kind != current)
      runs.push_back({static_cast<uint64_t>(at), static_cast<uint64_t>(kind)});
    current = kind;
  }
}

NonFinite::NonFinite(const Tensor &tensor) {
  if (!isFloat(tensor.type))
    return;
  if (byteWidth(tensor.type) == sizeof(uint32_t))
    scan<uint32_t>(tensor);
  else
    scan<uint16_t>(tensor);
}

size_t NonFinite::countRunsUpTo(int64_t position) const {
  const auto hasBegun = [&](Run run) {
    return static_cast<int64_t>(run.begin) <= position;
  };
  return std::ranges::partition_point(runs, hasBegun) - runs.begin();
}

FloatClass NonFinite::at(int64_t position) const {
  const size_t count = countRunsUpTo(position);
  return count ? static_cast<FloatClass>(runs[count - 1].kind)
               : FloatClass::Finite;
}

std::optional<int64_t> NonFinite::find(FloatClass wanted, int64_t begin,
                                       int64_t end) const {
  if (begin < end && at(begin) == wanted)
    return begin;
  for (const Run run : std::span(runs).subspan(countRunsUpTo(begin))) {
    const auto position = static_cast<int64_t>(run.begin);
    if (position >= end)
      break;
    if (static_cast<FloatClass>(run.kind) == wanted)
      return position;
  }
  return std::nullopt;
}

} // namespace gradfuse
