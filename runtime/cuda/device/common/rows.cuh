// The row kernel template: a team of threads sweeps along each row, once or
// several times. A pointwise kernel is the case of one sweep that reduces
// nothing.
//
//     struct Config {
//       static constexpr int kThreads = 256;
//       static constexpr int kTeamThreads = 32;  // 1 to 32, or the whole block
//       static constexpr int kTeamsPerRow = 1;   // more only if none reduces
//     };
//     struct Body {
//       __device__ void row(const gf::Team<Config> &team, long long row) const;
//     };
#pragma once

#include "common/reducers.cuh"

namespace gf {

constexpr int kWarpSize = 32;

namespace detail {

/// An entry's place in top-k's order, as one integer: a larger value first,
/// NaN before all, then the lower column. No entry's key is 0.
struct TopKey {
  unsigned long long bits = 0;

  __device__ static TopKey of(float value, int column) {
    // Adding zero makes the two zeros equal.
    const unsigned raw = __float_as_uint(isnan(value) ? nan() : value + 0.0F);
    const unsigned ordered = raw >> 31 ? ~raw : raw | 0x80000000U;
    return {static_cast<unsigned long long>(ordered) << 32 |
            ~static_cast<unsigned>(column)};
  }
  __device__ float value() const {
    const auto ordered = static_cast<unsigned>(bits >> 32);
    return __uint_as_float(ordered >> 31 ? ordered & 0x7fffffffU : ~ordered);
  }
  __device__ int column() const { return static_cast<int>(~bits); }
  __device__ void merge(const TopKey &other) { bits = max(bits, other.bits); }
};

} // namespace detail

template <class Config>
class Team {
public:
  static constexpr int kThreads = Config::kTeamThreads;

  __device__ explicit Team(int placeInRow)
      : member(static_cast<int>(threadIdx.x % kThreads)),
        first(placeInRow * kThreads + member) {}

  /// Calls `visit` with the first column of each of this thread's runs.
  template <int Lanes, int Unroll, class Extent, class Visit>
  __device__ void sweep(Extent extent, const Visit &visit) const {
    constexpr int kStride = kThreads * Config::kTeamsPerRow * Lanes;
#pragma unroll Unroll
    for (Extent column = first * Lanes; column < extent; column += kStride) {
      // The lanes of a run can then share a load at `column / n`.
      __builtin_assume(column >= 0);
      __builtin_assume((column & (Lanes - 1)) == 0);
      visit(column);
    }
  }

  /// Leaves the whole team's result in every member's `reducer`.
  template <class Reducer>
  __device__ void reduce(Reducer &reducer) const {
#pragma unroll
    for (int laneXor = 1; laneXor < kWarpThreads; laneXor *= 2)
      mergeLane(reducer, warpMask(), laneXor);
    if constexpr (kThreads > kWarpSize) {
      constexpr int kWarps = kThreads / kWarpSize;
      __shared__ unsigned slots[kWarps][sizeof(Reducer) / sizeof(unsigned)];
      if (member % kWarpSize == 0)
        memcpy(slots[member / kWarpSize], &reducer, sizeof(reducer));
      __syncthreads();
      memcpy(&reducer, slots[member % kWarps], sizeof(reducer));
      __syncthreads();
#pragma unroll
      for (int laneXor = 1; laneXor < kWarps; laneXor *= 2)
        mergeLane(reducer, warpMask(), laneXor);
    }
  }

  /// Makes what the team has stored visible to all its members.
  __device__ void sync() const {
    if constexpr (kThreads > kWarpSize)
      __syncthreads();
    else if constexpr (kThreads > 1)
      __syncwarp(warpMask());
  }

  /// Calls `emit(column, sum)` with the sum of `termAt` up to each column, or
  /// from it on.
  template <class T, bool Reverse, class TermAt, class Emit>
  __device__ void scan(long long extent, const TermAt &termAt,
                       const Emit &emit) const {
    T before = 0;
    for (long long start = 0; start < extent; start += kThreads) {
      const long long place = start + member;
      const long long column = Reverse ? extent - 1 - place : place;
      T total;
      const T sum = sumUpTo<T>(place < extent ? termAt(column) : 0, total);
      if (place < extent)
        emit(column, before + sum);
      before += total;
    }
  }

  /// Calls `emit(place, value, column)`, on one member each, for the K
  /// largest of `valueAt(column)`. `Extent` is `extent`, or 0 if that is
  /// dynamic.
  template <int K, int Extent, class ValueAt, class Emit>
  __device__ void selectTop(int extent, const ValueAt &valueAt,
                            const Emit &emit) const {
    using detail::TopKey;
    constexpr int kOwn = (Extent + kThreads - 1) / kThreads;
    const auto keyAt = [&](int i) {
      const int column = i * kThreads + member;
      return column < extent ? TopKey::of(valueAt(column), column) : TopKey{};
    };
    // A short row's keys stay in registers; a long row's are computed again.
    constexpr bool kHeld = Extent != 0 && kOwn <= 16;
    TopKey keys[kHeld ? kOwn : 1];
    if constexpr (kHeld) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i)
        keys[i] = keyAt(i);
    }
    TopKey last, own;
#pragma unroll 1
    for (int place = 0; place < K; ++place) {
      TopKey best;
#pragma unroll(kHeld ? kOwn : 1)
      for (int i = 0; i < (extent - 1) / kThreads + 1; ++i) {
        const TopKey key = kHeld ? keys[i] : keyAt(i);
        if (place == 0 || key.bits < last.bits)
          best.merge(key);
      }
      reduce(best);
      last = best;
      // Members take the winners in turn, and store them side by side.
      const int turn = place % kThreads;
      if (turn == member)
        own = best;
      if ((turn == kThreads - 1 || place == K - 1) && member <= turn)
        emit(place - turn + member, own.value(), own.column());
    }
  }

  /// For each place below `count`, in order, adds a term to the column of `row`
  /// that `columnAt(place, term)` gives, unless that is negative.
  template <class ColumnAt>
  __device__ void scatterAdd(unsigned count, float *row,
                             const ColumnAt &columnAt) const {
    // One warp keeps the order without waiting for others.
    if (member >= kWarpThreads)
      return;
    const unsigned lanesBefore = (1U << threadIdx.x % kWarpSize) - 1;
#pragma unroll 1
    for (unsigned start = 0; start < count; start += kWarpThreads) {
      const unsigned place = start + member;
      float term = 0;
      const int column =
          place < count ? columnAt(static_cast<int>(place), term) : -1;
      // Lanes that name the same column take turns.
      const unsigned peers = __match_any_sync(warpMask(), column);
      const int turn = column < 0 ? -1 : __popc(peers & lanesBefore);
      for (int round = 0; __any_sync(warpMask(), turn >= round); ++round) {
        if (turn == round)
          row[column] += term;
        __syncwarp(warpMask());
      }
    }
  }

private:
  static constexpr int kWarpThreads =
      kThreads < kWarpSize ? kThreads : kWarpSize;

  /// The sum of `term` over this member and those before it.
  template <class T>
  __device__ T sumUpTo(T term, T &total) const {
#pragma unroll
    for (int distance = 1; distance < kWarpThreads; distance *= 2) {
      const T lower = __shfl_up_sync(warpMask(), term, distance, kWarpThreads);
      term += member % kWarpThreads >= distance ? lower : 0;
    }
    total = term;
    if constexpr (kWarpThreads > 1)
      total = __shfl_sync(warpMask(), term, kWarpThreads - 1, kWarpThreads);
    if constexpr (kThreads > kWarpSize) {
      __shared__ T warpSums[kThreads / kWarpSize];
      if (member % kWarpSize == 0)
        warpSums[member / kWarpSize] = total;
      __syncthreads();
      total = 0;
#pragma unroll
      for (int warp = 0; warp < kThreads / kWarpSize; ++warp) {
        term += warp == member / kWarpSize ? total : 0;
        total += warpSums[warp];
      }
      __syncthreads();
    }
    return term;
  }

  __device__ unsigned warpMask() const {
    constexpr unsigned kOnes = 0xffffffffU >> (kWarpSize - kWarpThreads);
    return kOnes << (threadIdx.x % kWarpSize / kWarpThreads * kWarpThreads);
  }

  int member;
  int first;
};

template <class Config, class Body>
__device__ void forEachRow(long long rows, const Body &body) {
  constexpr int kTeams = Config::kThreads / Config::kTeamThreads;
  const unsigned rowBlock = blockIdx.x / Config::kTeamsPerRow;
  const long long row = static_cast<long long>(rowBlock) * kTeams +
                        threadIdx.x / Config::kTeamThreads;
  if (row < rows)
    body.row(Team<Config>(blockIdx.x % Config::kTeamsPerRow), row);
}

} // namespace gf
