// Registers as a warp holds them: one 32-bit word for each of 32 lanes.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <type_traits>

/// Marks a loop whose iterations are independent, to be vectorised.
#define GRADFUSE_SIM_SIMD _Pragma("omp simd")

namespace gradfuse::sim {

constexpr unsigned kLanes = 32;

/// A bit for each lane.
using Mask = std::uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

/// An index into a warp's rows. A 64-bit value takes two, the low word first.
/// Predicates, constants and special registers are rows too.
using Slot = std::uint32_t;
constexpr Slot kNoSlot = ~Slot{0};

struct alignas(64) Row {
  std::uint32_t lane[kLanes];
};

template <class T>
using PerLane = std::array<T, kLanes>;

/// What undefined registers and memory hold: NaN in every float type.
constexpr std::uint8_t kPoisonByte = 0xff;
constexpr std::uint32_t kPoisonWord = 0xffffffff;

constexpr bool hasLane(Mask mask, unsigned lane) { return mask >> lane & 1; }

/// The set lanes of a mask, for a range-based loop.
struct EachLane {
  Mask rest;

  EachLane begin() const { return *this; }
  EachLane end() const { return {0}; }
  unsigned operator*() const { return std::countr_zero(rest); }
  void operator++() { rest &= rest - 1; }
  bool operator==(const EachLane &) const = default;
};

template <class T>
constexpr unsigned kRowsOf = sizeof(T) == 8 ? 2 : 1;

template <class T>
[[gnu::always_inline]] inline T get(const Row *rows, unsigned lane) {
  if constexpr (sizeof(T) == 8)
    return std::bit_cast<T>(rows[0].lane[lane] |
                            std::uint64_t{rows[1].lane[lane]} << 32);
  else if constexpr (std::is_same_v<T, float>)
    return std::bit_cast<T>(rows->lane[lane]);
  else
    return static_cast<T>(rows->lane[lane]);
}

template <class T>
[[gnu::always_inline]] inline void put(Row *rows, unsigned lane, T value) {
  if constexpr (sizeof(T) == 8) {
    auto bits = std::bit_cast<std::uint64_t>(value);
    rows[0].lane[lane] = bits;
    rows[1].lane[lane] = bits >> 32;
  } else if constexpr (std::is_same_v<T, float>) {
    rows->lane[lane] = std::bit_cast<std::uint32_t>(value);
  } else {
    rows->lane[lane] = static_cast<std::uint32_t>(value);
  }
}

inline void fill(Row &row, std::uint32_t value) {
  for (std::uint32_t &lane : row.lane)
    lane = value;
}

/// memcpy, without the call for the sizes that most accesses have.
[[gnu::always_inline]] inline void copyBytes(void *to, const void *from,
                                             std::size_t bytes) {
  if (bytes == 16)
    std::memcpy(to, from, 16);
  else if (bytes == 4)
    std::memcpy(to, from, 4);
  else if (bytes == 2)
    std::memcpy(to, from, 2);
  else
    std::memcpy(to, from, bytes);
}

/// The lanes in which a predicate holds.
inline Mask trueLanes(const Row &row) {
  Mask mask = 0;
#pragma omp simd reduction(| : mask)
  for (unsigned lane = 0; lane < kLanes; ++lane)
    mask |= (row.lane[lane] & 1) << lane;
  return mask;
}

[[gnu::noinline]] inline void blend(Row &to, const Row &from, Mask lanes) {
  GRADFUSE_SIM_SIMD
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    std::uint32_t chosen = -(lanes >> lane & 1);
    to.lane[lane] = (from.lane[lane] & chosen) | (to.lane[lane] & ~chosen);
  }
}

inline void assign(Row &to, const Row &from, Mask lanes) {
  if (lanes == kAllLanes)
    to = from;
  else
    blend(to, from, lanes);
}

} // namespace gradfuse::sim
