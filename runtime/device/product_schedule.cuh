// Which tile of a product a work item is.
//
// Tiles are numbered group by group. Within a group they run down a band of
// rows before they move to the next column, so the tiles in flight together
// share a few rows of A and a few columns of B, which stay in L2:
//
//     0  2  4      (bands of two)
//     1  3  5
//     6  7  8
//
// Every `Config` in the product headers is a struct of constants, printed by
// lib/cuda/Product.cpp.
#pragma once

#include "ptx.cuh"
#include "status.cuh"

namespace gf {

enum class Ragged { None, M, K };

struct Tile {
  int group;       ///< kDropped or kPoisoned for rows past the last group.
  int row, rowEnd; ///< The tile's first row, and the end of its group's rows.
  int columnTile;
  int kBegin, kEnd; ///< Set only when K is ragged.
  bool poisoned;

  __device__ float initialSum() const { return poisoned ? nan() : 0.0F; }
};

struct Interval {
  int begin, end;
};

/// The k that `tile` sums over, in a term of `depth` in all.
template <class Config>
__device__ inline Interval depthOf(const Tile &tile, int depth) {
  if constexpr (Config::kRagged == Ragged::K)
    return {tile.kBegin, tile.kEnd};
  return {0, tile.group < 0 ? 0 : depth};
}

template <class Config>
class TileSchedule {
public:
  __device__ explicit TileSchedule(int rows) : rows(rows) {}

  /// False if there are no more than `index` tiles. A whole warp calls this
  /// together, with indices that never fall.
  template <class Body>
  __device__ bool find(const Body &body, unsigned index, Tile &tile) {
    tile = {0, 0, rows};
    if constexpr (Config::kRagged == Ragged::M) {
      if (!findGroupOfRows(body, index, tile))
        return false;
    } else {
      const unsigned perGroup = rowTilesOf(rows) * kColumnTiles;
      if (index >= perGroup * Config::kGroups)
        return false;
      if constexpr (Config::kRagged == Ragged::K) {
        tile.group = index / perGroup;
        index %= perGroup;
        tile.kBegin = body.offset(tile.group);
        tile.kEnd = body.offset(tile.group + 1);
        tile.poisoned = tile.kBegin < 0;
      }
    }
    placeInGroup(index, tile);
    return true;
  }

private:
  static constexpr unsigned kColumnTiles =
      (Config::kColumns - 1) / (Config::kTileN / Config::kParts) + 1;

  __device__ static unsigned rowTilesOf(unsigned count) {
    return (count + Config::kTileM - 1) / Config::kTileM;
  }

  __device__ static void placeInGroup(unsigned index, Tile &tile) {
    constexpr unsigned kBand = Config::kBandRowTiles;
    const unsigned first = index / (kBand * kColumnTiles) * kBand;
    const unsigned inBand = index % (kBand * kColumnTiles);
    const unsigned height =
        min(kBand, rowTilesOf(tile.rowEnd - tile.row) - first);
    tile.columnTile = inBand / height;
    tile.row += (first + inBand % height) * Config::kTileM;
  }

  /// The rows past the last offset count as one more group.
  template <class Body>
  __device__ int startOf(const Body &body, int group) const {
    const int offset = body.offset(min(group, Config::kGroups));
    return group > Config::kGroups ? rows : max(offset, 0);
  }

  /// Looks at 32 groups at a time, and makes `index` count within the group.
  template <class Body>
  __device__ bool findGroupOfRows(const Body &body, unsigned &index,
                                  Tile &tile) {
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (; window <= Config::kGroups; window += 32) {
      const int begin = startOf(body, window + lane);
      const int end = startOf(body, window + lane + 1);
      const unsigned tiles = rowTilesOf(end - begin) * kColumnTiles;
      unsigned through = tiles;
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) {
        const unsigned lower = __shfl_up_sync(kAllLanes, through, distance);
        through += lane >= distance ? lower : 0;
      }
      through += tilesBeforeWindow;
      const int owner = __popc(__ballot_sync(kAllLanes, through <= index));
      if (owner == 32) {
        tilesBeforeWindow = __shfl_sync(kAllLanes, through, 31);
        continue;
      }
      index -= __shfl_sync(kAllLanes, through - tiles, owner);
      tile.row = __shfl_sync(kAllLanes, begin, owner);
      tile.rowEnd = __shfl_sync(kAllLanes, end, owner);
      tile.group = window + owner;
      if (tile.group == Config::kGroups) {
        tile.poisoned = body.offset(0) < 0;
        tile.group = tile.poisoned ? kPoisoned : kDropped;
      }
      return true;
    }
    return false;
  }

  int rows;
  int window = 0;
  unsigned tilesBeforeWindow = 0;
};

} // namespace gf
