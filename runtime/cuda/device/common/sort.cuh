// A stable counting sort in two launches, for any number of keys.
//
// The positions are cut into segments and the keys into ranges that fit shared
// memory, and a block takes one segment and one range. `countKeys` leaves each
// block's histogram in scratch. In `placeKeys` a block adds up the histograms
// that come before it, so it knows where each of its keys starts, and its warps
// then walk their positions in order:
//
//     keys    2 0 -1 2 0     offsets  0 2 2 4
//     order   1 4  0 3 -1    rank     2 0 -1 3 1
#pragma once

#include "common/status.cuh"

namespace gf {

/// `Config` has `kRangeKeys` and `kWarps`.
template <class Config>
class Sort {
  static constexpr unsigned kAll = 0xffffffffU;
  static constexpr int kWarps = Config::kWarps;
  static constexpr int kThreads = kWarps * 32;
  static constexpr int kRangeKeys = Config::kRangeKeys;
  /// A histogram's first bin counts the keys below its range.
  static constexpr int kBins = kRangeKeys + 1;
  /// Keys that a thread loads before it uses the first.
  static constexpr int kBatch = 4;

public:
  __device__ Sort(long long positions, int numKeys)
      : count(positions), numKeys(numKeys),
        ranges(max(numKeys - 1, 0) / kRangeKeys + 1),
        segments(gridDim.x / ranges), segment(blockIdx.x / ranges),
        range(blockIdx.x % ranges), warp(threadIdx.x / 32),
        lane(threadIdx.x % 32) {
    const unsigned threads = segments * kThreads;
    const unsigned perWarp = (count + threads - 1) / threads * 32;
    begin = min((segment * kWarps + warp) * perWarp, count);
    end = min(begin + perWarp, count);
  }

  template <class Body>
  __device__ void countKeys(const Body &body, int *scratch) const {
    __shared__ int counts[kWarps][kBins];
    countByWarp(body, counts);
    for (int bin = threadIdx.x; bin < kBins; bin += kThreads) {
      int sum = 0;
#pragma unroll
      for (int w = 0; w < kWarps; ++w)
        sum += counts[w][bin];
      scratch[blockIdx.x * kBins + bin] = sum;
    }
  }

  template <class Body>
  __device__ void placeKeys(const Body &body, const int *scratch, int *offsets,
                            int *order, int *rank) const {
    __shared__ int cursors[kWarps][kBins];
    countByWarp(body, cursors);
    const int placed = startCursors(scratch, offsets, cursors);
    forEachKey(body, [&](unsigned position, int key) {
      const int bin = binOf(key);
      if (range == 0 && key < 0 && position < end)
        rank[position] = key;
      if (!__any_sync(kAll, bin > 0))
        return;
      const unsigned peers = __match_any_sync(kAll, bin);
      const int ahead = __popc(peers & ((1U << lane) - 1));
      const int place = bin > 0 ? cursors[warp][bin] + ahead : 0;
      __syncwarp();
      if (bin > 0) {
        order[place] = position;
        rank[position] = place;
        if (peers >> lane == 1)
          cursors[warp][bin] = place + 1;
      }
      __syncwarp();
    });
    if (range != ranges - 1)
      return;
    if (segment == 0 && threadIdx.x == 0)
      offsets[numKeys] = placed;
    for (unsigned place = max(begin, placed) + lane; place < end; place += 32)
      order[place] = kDropped;
  }

private:
  /// 0 for a key below the range, and -1 for one above it or negative.
  __device__ int binOf(int key) const {
    const int bin = max(key - range * kRangeKeys + 1, 0);
    return key < 0 || bin >= kBins ? -1 : bin;
  }

  /// Visits the warp's positions in order, with every lane taking part.
  template <class Body, class Visit>
  __device__ void forEachKey(const Body &body, Visit visit) const {
#pragma unroll 1
    for (unsigned first = begin; first < end; first += kBatch * 32) {
      int keys[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const unsigned position = first + i * 32 + lane;
        keys[i] = position < end ? body.key(position) : kDropped;
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        visit(first + i * 32 + lane, keys[i]);
    }
  }

  template <class Body>
  __device__ void countByWarp(const Body &body,
                              int (&counts)[kWarps][kBins]) const {
    for (int bin = lane; bin < kBins; bin += 32)
      counts[warp][bin] = 0;
    __syncwarp();
    int below = 0;
    forEachKey(body, [&](unsigned, int key) {
      const int bin = binOf(key);
      below += bin == 0;
      if (bin > 0)
        atomicAdd(&counts[warp][bin], 1);
    });
    if (ranges > 1)
      atomicAdd(&counts[warp][0], below);
    __syncthreads();
  }

  /// The sum of `value` over earlier threads, plus `carry`, which then grows by
  /// the sum over all of them.
  __device__ int scanBlock(int value, int &carry) const {
    __shared__ int warpSums[kWarps];
    int through = value;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const int lower = __shfl_up_sync(kAll, through, distance);
      through += lane >= distance ? lower : 0;
    }
    if (lane == 31)
      warpSums[warp] = through;
    __syncthreads();
    int before = carry + through - value;
#pragma unroll
    for (int w = 0; w < kWarps; ++w) {
      before += w < warp ? warpSums[w] : 0;
      carry += warpSums[w];
    }
    __syncthreads();
    return before;
  }

  /// Turns each warp's counts into its first place for each key. Gives the
  /// number of keys in this range and those below.
  __device__ int startCursors(const int *scratch, int *offsets,
                              int (&cursors)[kWarps][kBins]) const {
    int placed = 0;
#pragma unroll 1
    for (int first = 0; first < kBins; first += kThreads) {
      const int bin = first + threadIdx.x;
      int total = 0, earlier = 0;
#pragma unroll 8
      for (int s = 0; s < (bin < kBins ? segments : 0); ++s) {
        const int found = scratch[(s * ranges + range) * kBins + bin];
        total += found;
        earlier += s < segment ? found : 0;
      }
      const int start = scanBlock(total, placed);
      const int key = range * kRangeKeys + bin - 1;
      if (bin == 0 || bin >= kBins || key >= numKeys)
        continue;
      if (segment == 0)
        offsets[key] = start;
      int place = start + earlier;
#pragma unroll
      for (int w = 0; w < kWarps; ++w) {
        const int found = cursors[w][bin];
        cursors[w][bin] = place;
        place += found;
      }
    }
    __syncthreads();
    return placed;
  }

  unsigned count;
  int numKeys, ranges, segments, segment, range, warp, lane;
  unsigned begin, end; ///< This warp's positions.
};

} // namespace gf
