// An operand's tile in shared memory, and the copies that fill it.
//
// A tile keeps the orientation that its matrix has in global memory. "Outer" is
// the axis that is not summed: M for A, N for B. Rows longer than 128 bytes are
// cut into panels, and the 16-byte chunks of a row are permuted so that reading
// down a column meets every bank. With Swizzle::Matrices and 128-byte rows,
// chunk c of row r lies at
//
//     128 * r + 16 * (c ^ r % 8)
//
// which is also how TMA writes a tile and how wgmma reads one.
#pragma once

#include "common/gemm_schedule.cuh"

namespace gf {

/// Named after what a warp reads in one access.
enum class Swizzle {
  None,     ///< Along one row.
  Matrices, ///< One chunk from each of 8 rows.
  Pairs,    ///< Two chunks from each of 4 rows.
  Quads,    ///< One chunk from every fourth of 32 rows.
};

struct Strides {
  long long row, group;
};

/// One term's run-time values. `Spec` holds its constants: `kIndex`, and the
/// layouts `A` and `B`.
template <class Config, class TermSpec>
struct Term {
  using Spec = TermSpec;
  int k;
  const typename Config::Element *a;
  const typename Config::Element *b[Config::kPieces];
  Strides strides[2]; ///< Of A and of B, where those are kAtRunTime.
};

/// The tile of `Spec::A` or `Spec::B`. Parts that are separate matrices are
/// `kPieces` tiles in a row, which share the outer axis between them.
template <class Config, class Operand, Swizzle kSwizzle>
struct OperandTile {
  using Element = typename Config::Element;
  static constexpr int kWidth = sizeof(Element);
  static constexpr bool kKContiguous = Operand::kKContiguous;
  static constexpr int kPieces = Operand::kIsA ? 1 : Config::kPieces;
  static constexpr int kOuter =
      (Operand::kIsA ? Config::kTileM : Config::kTileN) / kPieces;
  static constexpr int kRows = kKContiguous ? kOuter : Config::kTileK;
  static constexpr int kRowBytes =
      (kKContiguous ? Config::kTileK : kOuter) * kWidth;
  static constexpr int kPitch = kRowBytes < 128 ? kRowBytes : 128;
  static constexpr int kPanels = kRowBytes / kPitch;
  static constexpr int kPanelBytes = kRows * kPitch;
  static constexpr int kPieceBytes = kPanels * kPanelBytes;
  /// Where the tile starts in its stage: A comes first.
  static constexpr int kStart =
      Operand::kIsA ? 0 : Config::kTileM * Config::kTileK * kWidth;

  __device__ static unsigned offsetOf(unsigned row, unsigned byte) {
    return kStart + byte / kPitch * kPanelBytes + row * kPitch +
           (byte % kPitch ^ permutationOf(row));
  }

  /// An element's offset in its stage.
  __device__ static unsigned locate(unsigned outer, unsigned k) {
    const unsigned inPiece = outer % kOuter;
    return outer / kOuter * kPieceBytes + (kKContiguous
                                               ? offsetOf(inPiece, k * kWidth)
                                               : offsetOf(k, inPiece * kWidth));
  }

  /// From `locate(o, j)` to `locate(o + outer, j + k)`, in a form that folds
  /// into an instruction. The rows moved must keep the permutation, and the sum
  /// along the row must not carry.
  __device__ static unsigned move(unsigned offset, unsigned outer, unsigned k) {
    const unsigned rows = kKContiguous ? outer : k;
    const unsigned bytes = (kKContiguous ? k : outer) * kWidth;
    return (offset ^ bytes % kPitch) + bytes / kPitch * kPanelBytes +
           rows * kPitch;
  }

private:
  __device__ static unsigned permutationOf(unsigned row) {
    if constexpr (kSwizzle == Swizzle::Matrices)
      return row * kPitch / 128 % (kPitch / 16) * 16;
    if constexpr (kSwizzle == Swizzle::Pairs)
      return row % 4 * 32;
    if constexpr (kSwizzle == Swizzle::Quads)
      return row / 4 % 8 * 16;
    return 0;
  }
};

template <class Config>
constexpr int kStageBytes = (Config::kTileM + Config::kTileN) * Config::kTileK *
                            sizeof(typename Config::Element);

/// Fills 16 bytes with the first `count` elements of `source`, then zeros.
template <class Operand, class T>
__device__ inline void copyChunk(unsigned target, const T *source, bool inRows,
                                 int count) {
  constexpr int kAlignment = Operand::kAlignment;
  constexpr int kWidth = sizeof(T);
  if constexpr (kAlignment == 16 && Operand::kWholeChunks) {
    copyOrZeroAsync(target, source, inRows && count > 0);
  } else if constexpr (kAlignment >= 4) {
    constexpr int kStep = kAlignment / kWidth;
    count = inRows ? count : 0;
#pragma unroll
    for (int i = 0; i < 16 / kWidth; i += kStep)
      copyPrefixAsync<kAlignment>(target + i * kWidth, source + i,
                                  min(max(count - i, 0), kStep) * kWidth);
  } else {
    // cp.async moves no less than 4 bytes.
    unsigned words[4] = {};
    count = inRows ? count : 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const unsigned bits = i < count ? source[i].bits : 0;
      words[i / 2] |= bits << i % 2 * 16;
    }
    storeShared(target, words);
  }
}

/// Copies one operand's tiles along K, with `kThreads` threads. Whatever lies
/// outside the matrix or the group becomes zero and is not read.
template <class Config, class Spec, class Operand, Swizzle kSwizzle,
          int kThreads>
class OperandLoader {
  using Layout = OperandTile<Config, Operand, kSwizzle>;
  using Element = typename Config::Element;
  static constexpr int kChunk = 16 / Layout::kWidth;
  static constexpr int kThreadsPerRow = Layout::kPitch / 16;
  static constexpr int kRowsPerPass = kThreads / kThreadsPerRow;
  static constexpr int kPasses = Layout::kRows / kRowsPerPass;
  static constexpr int kPanelElements = Layout::kPitch / Layout::kWidth;
  static constexpr int kInterleave = Config::kParts / Config::kPieces;
  static constexpr bool kWholeTiles =
      !Operand::kIsA && Config::kColumns * kInterleave % Layout::kOuter == 0;
  static_assert(kPasses * kRowsPerPass == Layout::kRows);
  static_assert(kRowsPerPass % (kSwizzle == Swizzle::Quads ? 32 : 8) == 0);

public:
  /// `alongK` must not be empty.
  template <class Body>
  __device__ OperandLoader(const Body &body, const Term<Config, Spec> &term,
                           const Tile &tile, Interval alongK, unsigned thread) {
    const Interval outer =
        Operand::kIsA ? Interval{tile.row, tile.rowEnd}
                      : Interval{tile.columnTile * Layout::kOuter,
                                 countColumns<Config>(body) * kInterleave};
    const Interval rows = Layout::kKContiguous ? outer : alongK;
    const Interval columns = Layout::kKContiguous ? alongK : outer;
    const int row = thread / kThreadsPerRow;
    const int column = thread % kThreadsPerRow * kChunk;
    target = Layout::offsetOf(row, column * Layout::kWidth);
    lastRow = rows.end - 1;
    rowsLeft = rows.end - rows.begin - row;
    columnsLeft = columns.end - columns.begin - column;

    const Strides strides =
        Operand::kRowStride == kAtRunTime
            ? term.strides[Operand::kIsA ? 0 : 1]
            : Strides{Operand::kRowStride, Operand::kGroupStride};
    rowStride = strides.row;
    long long start = columns.begin + column;
    if constexpr (Config::kRagged == Ragged::M)
      start += tile.group * strides.group;
    if constexpr (Operand::kGathered)
      fetchIndices(body);
    else
      start += (rows.begin + row) * rowStride;
#pragma unroll
    for (int piece = 0; piece < Layout::kPieces; ++piece)
      sources[piece] = (Operand::kIsA ? term.a : term.b[piece]) + start;
  }

  /// Starts to copy the current tile into the stage at `stage`.
  template <class Body>
  __device__ void copy(const Body &, unsigned stage) const {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      bool inRows = (kWholeTiles && Layout::kKContiguous) ||
                    pass * kRowsPerPass < rowsLeft;
      long long row = pass * kRowsPerPass;
      if constexpr (Operand::kGathered) {
        row = indices[pass];
        inRows = inRows && indices[pass] >= 0;
      }
#pragma unroll
      for (int i = 0; i < Layout::kPieces * Layout::kPanels; ++i) {
        const int column = i % Layout::kPanels * kPanelElements;
        copyChunk<Operand>(
            stage + target + i * Layout::kPanelBytes +
                pass * kRowsPerPass * Layout::kPitch,
            sources[i / Layout::kPanels] + row * rowStride + column, inRows,
            kWholeTiles && !Layout::kKContiguous ? kChunk
                                                 : columnsLeft - column);
      }
    }
  }

  /// Moves to the next tile. A gather along K loads that tile's indices now,
  /// a whole step of the main loop before `copy` needs them.
  template <class Body>
  __device__ void advance(const Body &body) {
    (Layout::kKContiguous ? columnsLeft : rowsLeft) -= Config::kTileK;
    if constexpr (Operand::kGathered && !Layout::kKContiguous) {
      fetchIndices(body);
    } else {
#pragma unroll
      for (int piece = 0; piece < Layout::kPieces; ++piece)
        sources[piece] +=
            Config::kTileK * (Layout::kKContiguous ? 1 : rowStride);
    }
  }

private:
  /// Rows past the end ask for the last one, which takes no branch.
  template <class Body>
  __device__ void fetchIndices(const Body &body) {
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      const int row = lastRow - max(rowsLeft - 1 - pass * kRowsPerPass, 0);
      if constexpr (Operand::kIsA)
        indices[pass] = body.gatherA(Spec::kIndex, row);
      else
        indices[pass] = body.gatherB(Spec::kIndex, row);
    }
  }

  const Element *sources[Layout::kPieces];
  long long rowStride;
  unsigned target;
  int rowsLeft, columnsLeft; ///< From this thread's first chunk.
  int lastRow;
  int indices[kPasses];
};

} // namespace gf
