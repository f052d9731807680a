// From accumulators to the Body. They pass through shared memory, as rows of
// `kTileN` floats, so that neighbouring threads get neighbouring runs of one
// row whatever layout the multiplier left them in.
#pragma once

#include "common/gemm_schedule.cuh"
#include "common/reducers.cuh"

namespace gf {

/// Where a sum is staged. The permutation spreads over all banks both a
/// fragment's 4 rows of 32 bytes and a row read at a stride of 32 or 64 bytes.
template <class Config>
__device__ inline unsigned stagedOffset(unsigned row, unsigned column) {
  return row * Config::kTileN * 4 +
         (column * 4 ^ column / 32 % 4 * 16 ^ row % 4 * 32 ^ row % 2 * 16);
}

/// From `stagedOffset(r, c)` to `stagedOffset(r + rows, c + columns)`, for a
/// multiple of 4 rows and a sum of columns that does not carry.
template <class Config>
__device__ inline unsigned moveStaged(unsigned offset, unsigned rows,
                                      unsigned columns) {
  const unsigned moved = stagedOffset<Config>(rows, columns);
  return (offset ^ moved % 128) + moved / 128 * 128;
}

/// Whether a Body's epilogue needs the maximum of its tile's row.
template <class Body, class = void>
constexpr bool kTakesMaximum = false;
template <class Body>
constexpr bool kTakesMaximum<Body, decltype(void(&Body::maximum))> = true;

/// Runs the Body on a tile's rows with a team of `kThreads`, in whole warps.
template <class Config, int kThreads>
class Epilogue {
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kColumns = Config::kTileN / Config::kParts;
  /// The columns of a row that neighbouring threads take together: a cache line
  /// of 16-bit values. With more, more threads would repeat the work that
  /// belongs to the row and merge their reductions.
  static constexpr int kSweep = kColumns < 64 || kLanes == 1 ? 32 : 64;
  static constexpr int kThreadsPerRow = kSweep / kLanes;
  static constexpr int kRowsPerPass = kThreads / kThreadsPerRow;
  using Accumulators = float[Config::kParts][kLanes];

public:
  /// Finishes `kRows` rows from the tile's `firstRow`, staged at `staged`. The
  /// loops stay rolled, so the kernel holds one copy of the Body.
  template <int kRows, class Body>
  __device__ static void finish(const Body &body, const Tile &tile,
                                int firstRow, unsigned staged,
                                unsigned thread) {
    static_assert(kRows % kRowsPerPass == 0);
    const int rows = min(kRows, tile.rowEnd - tile.row - firstRow);
    const int firstColumn = tile.columnTile * kColumns;
    const int columns = columnsOf(body, tile);
#pragma unroll 1
    for (int pass = 0; pass < rows; pass += kRowsPerPass) {
      const int stagedRow = pass + thread / kThreadsPerRow;
      const int row = tile.row + firstRow + stagedRow;
      typename Body::Partials partials{};
      const int end = stagedRow < rows ? columns : 0;
      if constexpr (kTakesMaximum<Body>) {
        sweep(staged, stagedRow, thread, end,
              [&](int column, const Accumulators &acc) {
                body.maximum(tile.group, row, firstColumn + column, acc,
                             partials.maximum);
              });
#pragma unroll
        for (int distance = 1; distance < kThreadsPerRow; distance *= 2)
          mergeLane(partials.maximum, kAllLanes, distance);
      }
      sweep(staged, stagedRow, thread, end,
            [&](int column, const Accumulators &acc) {
              body.epilogue(tile.group, row, firstColumn + column, acc,
                            partials);
            });
      if constexpr (Config::kReducesRows) {
#pragma unroll
        for (int distance = 1; distance < kThreadsPerRow; distance *= 2)
          partials.mergeLane(kAllLanes, distance);
        if (stagedRow < rows && thread % kThreadsPerRow == 0)
          body.finishRow(row, tile.columnTile, partials);
      }
    }
  }

  /// Lets a Body that has `prefetch` ask for what its epilogue will load: once
  /// for every 32 columns, which is 64 bytes of a 16-bit tensor.
  template <class Body>
  __device__ static auto prefetch(const Body &body, const Tile &tile,
                                  unsigned thread)
      -> decltype(body.prefetch(0, 0, 0)) {
    constexpr int kPerRow = kColumns / 32;
    const int column = thread % kPerRow * 32;
    const int rows = min(Config::kTileM, tile.rowEnd - tile.row);
#pragma unroll 1
    for (int row = thread / kPerRow;
         row < rows && column < columnsOf(body, tile);
         row += kThreads / kPerRow)
      body.prefetch(tile.group, tile.row + row,
                    tile.columnTile * kColumns + column);
  }
  template <class... Ignored>
  __device__ static void prefetch(const Ignored &...) {}

private:
  template <class Body>
  __device__ static int columnsOf(const Body &body, const Tile &tile) {
    if constexpr (Config::kColumns % kColumns == 0)
      return kColumns;
    return min(kColumns,
               countColumns<Config>(body) - tile.columnTile * kColumns);
  }

  /// Visits this thread's runs of a staged row, up to the column `end`.
  template <class Visit>
  __device__ static void sweep(unsigned staged, int row, unsigned thread,
                               int end, const Visit &visit) {
    // With no branch in the loop, the Body's work on the row moves out of it.
    int column = thread % kThreadsPerRow * kLanes;
    if (column >= end)
      return;
#pragma unroll 1
    do {
      Accumulators acc;
      loadRun(staged, row, column, acc);
      visit(column, acc);
      column += kSweep;
    } while (column < end);
  }

  __device__ static void loadRun(unsigned staged, int row, int column,
                                 Accumulators &acc) {
    // Interleaved parts are one stretch of accumulators, and separate ones are
    // two.
    constexpr int kInterleave = Config::kParts / Config::kPieces;
    constexpr int kStretch = kLanes * kInterleave;
    constexpr int kVector = kStretch < 4 ? kStretch : 4;
    const unsigned offset = stagedOffset<Config>(row, column * kInterleave);
#pragma unroll
    for (int piece = 0; piece < Config::kPieces; ++piece) {
      unsigned words[kStretch];
#pragma unroll
      for (int i = 0; i < kStretch; i += kVector)
        loadShared<kVector>(
            staged + moveStaged<Config>(offset, 0, piece * kColumns + i),
            words + i);
#pragma unroll
      for (int i = 0; i < kStretch; ++i)
        acc[piece + i % kInterleave][i / kInterleave] =
            __uint_as_float(words[i]);
    }
  }
};

} // namespace gf
