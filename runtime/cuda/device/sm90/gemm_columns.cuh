// What an epilogue in registers loads for each column, such as a bias.
//
// A warp loads a tile's values before the main loop, one column of every 32 to
// a lane. Shuffles then take them to the lanes that hold those columns'
// accumulators.
#pragma once

#include "common/gemm_schedule.cuh"

namespace gf {

template <class Config>
class ColumnValues {
  static constexpr int kColumns = Config::kTileN / Config::kParts;
  static constexpr int kValues =
      Config::kColumnValues > 0 ? Config::kColumnValues : 1;
  static constexpr int kPairs = Config::kBoxColumns / 8;

public:
  /// By a thread's pair of columns in one box, the value, and the column.
  struct Spread {
    unsigned pairs[kPairs][kValues][2];
  };

  /// A column past the end takes the last one's values.
  template <class Body>
  __device__ void load(const Body &body, const Tile &tile) {
    if constexpr (Config::kColumnValues > 0)
#pragma unroll
      for (int run = 0; run < kColumns / 32; ++run) {
        const int column =
            tile.columnTile * kColumns + run * 32 + threadIdx.x % 32;
        body.atColumn(tile.group, min(column, Config::kColumns - 1), held[run]);
      }
  }

  /// Gives the values from `begin` to `end`.
  __device__ Spread spread(int box, int begin, int end) const {
    Spread spread;
#pragma unroll
    for (int value = begin; value < end; ++value)
#pragma unroll
      for (int i = 0; i < kPairs * 2; ++i) {
        const int inBox = i / 2 * 8 + i % 2;
        spread.pairs[i / 2][value][i % 2] = __shfl_sync(
            kAllLanes,
            pick(box * (Config::kBoxColumns / 32) + inBox / 32, value),
            inBox % 32 + threadIdx.x % 4 * 2);
      }
    return spread;
  }

private:
  /// Registers have no run-time index.
  __device__ unsigned pick(int run, int value) const {
    unsigned picked = held[0][value];
#pragma unroll
    for (int each = 1; each < kColumns / 32; ++each) {
      unsigned other = held[each][value];
      asm("" : "+r"(other));
      picked = each == run ? other : picked;
    }
    return picked;
  }

  unsigned held[kColumns / 32][kValues];
};

} // namespace gf
