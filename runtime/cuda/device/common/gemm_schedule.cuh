// Which tile of a GEMM a work item is.
//
// Tiles are numbered group by group. Within a group they run down a raster
// group of rows before they move to the next column, so the tiles in flight
// together share a few rows of A and a few columns of B, which stay in L2:
//
//     0  2  4      (raster groups of two)
//     1  3  5
//     6  7  8
//
// The blocks of a pair take tiles 2i and 2i + 1, which mostly have the same B.
// To share A instead, rows and columns change places.
//
// Every `Config` in the GEMM headers is a struct of constants, printed by
// lib/Target/CUDA/Gemm.cpp.
#pragma once

#include "common/ptx.cuh"
#include "common/status.cuh"

namespace gf {

enum class Ragged { None, M, K };

/// Stands for a constant that depends on the call's sizes.
constexpr int kAtRunTime = -1;

template <class Config, class Body>
__device__ inline int countGroups(const Body &body) {
  if constexpr (Config::kGroups == kAtRunTime)
    return body.groups();
  else
    return Config::kGroups;
}

/// Of one part.
template <class Config, class Body>
__device__ inline int countColumns(const Body &body) {
  if constexpr (Config::kColumns == kAtRunTime)
    return body.columns();
  else
    return Config::kColumns;
}

/// The operand that a pair of blocks loads once for both, if blocks are paired.
enum class Shared { None, A, B };

struct Tile {
  int group;       ///< kDropped or kPoisoned for rows past the last group.
  int row, rowEnd; ///< The tile's first row, and the end of its group's rows.
  int columnTile;
  int kBegin, kEnd; ///< Set only when K is ragged.
  bool poisoned;
  bool shares; ///< The partner's tile has the same shared operand.
  /// It is the partner's tile, since their group has an odd number. This block
  /// only keeps step with it.
  bool repeats;

  __device__ float initialValue() const { return poisoned ? nan() : 0.0F; }
};

struct Interval {
  int begin, end;
};

/// The k that `tile` sums over, in a term whose K is `k`.
template <class Config>
__device__ inline Interval rangeOfK(const Tile &tile, int k) {
  if constexpr (Config::kRagged == Ragged::K)
    return {tile.kBegin, tile.kEnd};
  return {0, tile.group < 0 ? 0 : k};
}

template <class Config>
class TileSchedule {
public:
  template <class Body>
  __device__ TileSchedule(const Body &body, int rows)
      : rows(rows), groups(countGroups<Config>(body)),
        columnTiles((countColumns<Config>(body) - 1) /
                        (Config::kTileN / Config::kParts) +
                    1) {}

  /// For a whole warp.
  template <class Body>
  __device__ unsigned countTiles(const Body &body) const {
    if constexpr (!kSearches) {
      return workItemsOver(rowsOfEachGroup()) * groups;
    } else {
      unsigned tiles = 0;
#pragma unroll 4
      for (int first = 0; first <= groups; first += 32) {
        const int group = first + threadIdx.x % 32;
        tiles += workItemsOver(startOf(body, group + 1) - startOf(body, group));
      }
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2)
        tiles += __shfl_xor_sync(kAllLanes, tiles, distance);
      return uniform(tiles);
    }
  }

  /// False if there are no more than `index` tiles. A whole warp calls this
  /// together, with indices that never fall.
  template <class Body>
  __device__ bool find(const Body &body, unsigned index, Tile &tile) {
    tile = {0, 0, rows};
    if constexpr (kSearches) {
      if (!findGroupOfRows(body, index, tile))
        return false;
    } else {
      const unsigned perGroup = workItemsOver(rowsOfEachGroup());
      if (index >= perGroup * groups)
        return false;
      if constexpr (Config::kRagged != Ragged::None) {
        tile.group = index / perGroup;
        index %= perGroup;
      }
      if constexpr (Config::kRagged == Ragged::M) {
        tile.row = tile.group * rowsOfEachGroup();
        tile.rowEnd = tile.row + rowsOfEachGroup();
      } else if constexpr (Config::kRagged == Ragged::K) {

        tile.kBegin = body.offset(tile.group);
        tile.kEnd = body.offset(tile.group + 1);
        tile.poisoned = tile.kBegin < 0;
      }
    }
    placeInGroup(index, tile);
    return true;
  }

private:
  static constexpr bool kSearches =
      Config::kRagged == Ragged::M && !Config::kEven;

  __device__ int rowsOfEachGroup() const {
    return Config::kRagged == Ragged::M ? rows / groups : rows;
  }

  __device__ static unsigned rowTilesOf(unsigned count) {
    return (count + Config::kTileM - 1) / Config::kTileM;
  }

  /// A group's tiles, and one more if a pair would otherwise straddle groups.
  __device__ unsigned workItemsOver(unsigned count) const {
    const unsigned tiles = rowTilesOf(count) * columnTiles;
    return Config::kShared == Shared::None ? tiles : tiles + tiles % 2;
  }

  /// A tile's place along the axis that is cut into raster groups, and across
  /// it.
  struct Place {
    unsigned along, across;
  };

  __device__ static Place locate(unsigned index, Place tiles) {
    constexpr unsigned kRasterGroup = Config::kRasterGroupTiles;
    const unsigned first = index / (kRasterGroup * tiles.across) * kRasterGroup;
    const unsigned inRasterGroup = index - first * tiles.across;
    const unsigned length = min(kRasterGroup, tiles.along - first);
    return {first + inRasterGroup % length, inRasterGroup / length};
  }

  __device__ void placeInGroup(unsigned index, Tile &tile) const {
    constexpr bool kAlongRows = Config::kShared != Shared::A;
    const unsigned rowTiles = rowTilesOf(tile.rowEnd - tile.row);
    const Place tiles = kAlongRows ? Place{rowTiles, columnTiles}
                                   : Place{columnTiles, rowTiles};
    const unsigned last = rowTiles * columnTiles - 1;
    const Place own = locate(min(index, last), tiles);
    if constexpr (Config::kShared != Shared::None) {
      tile.shares = locate(min(index ^ 1, last), tiles).across == own.across;
      tile.repeats = index > last;
    }
    tile.columnTile = kAlongRows ? own.across : own.along;
    tile.row += (kAlongRows ? own.along : own.across) * Config::kTileM;
  }

  /// The rows past the last offset count as one more group.
  template <class Body>
  __device__ int startOf(const Body &body, int group) const {
    const int offset = body.offset(min(group, groups));
    return group > groups ? rows : max(offset, 0);
  }

  /// Moves the window on to the next 32 groups, one for each lane.
  template <class Body>
  __device__ void slideWindow(const Body &body) {
    const int lane = threadIdx.x % 32;
    const unsigned before = __shfl_sync(kAllLanes, through, 31);
    window += 32;
    begin = startOf(body, window + lane);
    end = startOf(body, window + lane + 1);
    through = workItemsOver(end - begin);
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const unsigned lower = __shfl_up_sync(kAllLanes, through, distance);
      through += lane >= distance ? lower : 0;
    }
    through += before;
  }

  /// Makes `index` count within the group.
  template <class Body>
  __device__ bool findGroupOfRows(const Body &body, unsigned &index,
                                  Tile &tile) {
    int owner;
#pragma unroll 1
    while ((owner = __popc(__ballot_sync(kAllLanes, through <= index))) == 32) {
      if (window + 32 > groups)
        return false;
      slideWindow(body);
    }
    tile.row = __shfl_sync(kAllLanes, begin, owner);
    tile.rowEnd = __shfl_sync(kAllLanes, end, owner);
    index -= __shfl_sync(kAllLanes, through, owner) -
             workItemsOver(tile.rowEnd - tile.row);
    tile.group = window + owner;
    if (tile.group == groups) {
      tile.poisoned = body.offset(0) < 0;
      tile.group = tile.poisoned ? kPoisoned : kDropped;
    }
    return true;
  }

  int rows, groups;
  unsigned columnTiles;
  int window = -32; ///< Its first group.
  /// The rows of this lane's group, and the tiles up to their end.
  int begin = 0, end = 0;
  unsigned through = 0;
};

} // namespace gf
