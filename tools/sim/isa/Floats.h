// Float formats and rounding.
#pragma once

#include "tools/sim/isa/Decoder.h"

#include <cmath>
#include <limits>

namespace gradfuse::sim {

inline float asFloat(std::uint32_t bits) { return std::bit_cast<float>(bits); }
inline std::uint32_t asBits(float value) {
  return std::bit_cast<std::uint32_t>(value);
}

constexpr std::uint32_t kCanonicalNan = 0x7fffffff, kCanonicalHalfNan = 0x7fff;

// Halves are the low 16 bits of a word. Narrowing rounds to nearest even.

inline float widenBf16(std::uint32_t half) { return asFloat(half << 16); }

inline float widenF16(std::uint32_t half) {
  std::uint32_t magnitude = half & 0x7fff, sign = (half & 0x8000) << 16;
  std::uint32_t normal = (magnitude << 13) + ((127 - 15) << 23);
  std::uint32_t subnormal = asBits(float(int(magnitude)) * 0x1p-24F);
  return asFloat(sign | (magnitude >= 0x7c00  ? normal | 0x7f800000
                         : magnitude < 0x0400 ? subnormal
                                              : normal));
}

inline float widenHalf(std::uint32_t half, bool isBf16) {
  return isBf16 ? widenBf16(half) : widenF16(half);
}

inline std::uint32_t narrowBf16(float value) {
  std::uint32_t bits = asBits(value);
  return std::isnan(value) ? kCanonicalHalfNan
                           : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline std::uint32_t narrowF16(float value) {
  std::uint32_t sign = asBits(value) >> 16 & 0x8000;
  float magnitude = std::fabs(value);
  std::uint32_t bits = asBits(magnitude);
  std::uint32_t normal =
      (bits - ((127 - 15) << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  // Adding one half leaves the last bit worth 2^-24, so the sum rounds for us.
  std::uint32_t subnormal = asBits(magnitude + 0.5F) - asBits(0.5F);
  std::uint32_t half = magnitude >= 0x1p16F   ? 0x7c00
                       : magnitude < 0x1p-14F ? subnormal
                                              : normal;
  return std::isnan(value) ? kCanonicalHalfNan : sign | half;
}

inline std::uint32_t narrowHalf(float value, bool isBf16) {
  return isBf16 ? narrowBf16(value) : narrowF16(value);
}

/// Rounds to odd, so that narrowing the result again rounds only once.
inline float narrowToOdd(double value) {
  auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value))
    return nearest;
  return asFloat((asBits(nearest) - (std::fabs(nearest) > std::fabs(value))) |
                 1);
}

/// The modifiers .ftz, .sat and .relu, as bounds so that loops do not branch.
template <class T>
struct FloatMode {
  FloatMode(Decoder &decoder, T leastNormal) {
    if (decoder.take("ftz"))
      flushBelow = leastNormal;
    if (decoder.take("sat"))
      least = nan = 0, most = 1;
    if (decoder.take("relu"))
      least = 0;
  }

  T flush(T value) const {
    return std::fabs(value) < flushBelow ? std::copysign(T{0}, value) : value;
  }
  T finish(T value) const {
    T clamped = value < least ? least : value > most ? most : flush(value);
    return std::isnan(value) ? nan : clamped;
  }

  T flushBelow = 0;
  T least = -std::numeric_limits<T>::infinity(), most = -least;
  T nan = asFloat(kCanonicalNan);
};

constexpr float kLeastNormal = std::numeric_limits<float>::min();

enum class Rounding : std::int8_t { Absent = -1, Nearest, Zero, Down, Up };

inline Rounding takeRounding(Decoder &decoder) {
  return static_cast<Rounding>(decoder.takeOneOf({"rn", "rz", "rm", "rp"}));
}

/// Runs `action` with the host rounding that way.
Action withRounding(Rounding rounding, Action action);

} // namespace gradfuse::sim
