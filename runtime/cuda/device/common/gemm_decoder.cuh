// Fills the tiles of a right operand that is computed from what is stored, as a
// packed weight is.
//
// A thread decodes the same 16-byte chunks that it would otherwise copy. As
// soon as it has decoded one, it fetches that chunk's words for the next tile,
// so that they have a whole step of the main loop to arrive in.
#pragma once

#include "common/access.cuh"
#include "common/gemm_operand.cuh"

namespace gf {

/// Loads `kCount` elements, `kStep` with each instruction. Each instruction has
/// words of its own, so that nothing waits for it here.
template <int kStep, int kCount, class T>
__device__ inline void fetchRun(unsigned *words, T *address) {
  using Word = typename detail::Word<kStep * sizeof(T)>::Type;
#pragma unroll
  for (int i = 0; i < kCount / kStep; ++i) {
    const Word word = detail::loadWord<Word>(address + i * kStep);
    if constexpr (sizeof(Word) <= 4)
      words[i] = word;
    else
      memcpy(words + i * sizeof(Word) / 4, &word, sizeof(Word));
  }
}

/// The element that starts `byte` bytes into the first of `words`.
template <class T>
__device__ inline Wide<T> fetched(const unsigned *words, int byte) {
  T element;
  const unsigned shifted = words[0] >> 8 * byte;
  memcpy(&element, sizeof(T) > 4 ? words : &shifted, sizeof(T));
  return widen(element);
}

/// It is used as an `OperandLoader` is.
template <class Config, class Spec, class Operand, Swizzle kSwizzle,
          int kThreads>
class OperandDecoder {
  using Layout = OperandTile<Config, Operand, kSwizzle>;
  using Element = typename Config::Element;
  static constexpr int kChunk = 16 / Layout::kWidth;
  static constexpr int kThreadsPerRow = Layout::kPitch / 16;
  static constexpr int kRowsPerPass = kThreads / kThreadsPerRow;
  static constexpr int kPasses = Layout::kRows / kRowsPerPass;
  static constexpr int kChunks = Layout::kPieces * Layout::kPanels * kPasses;
  static constexpr int kInterleave = Config::kParts / Config::kPieces;
  static constexpr bool kWholeTiles =
      Config::kColumns * kInterleave % Layout::kOuter == 0;

public:
  template <class Body>
  __device__ OperandDecoder(const Body &body, const Term<Config, Spec> &,
                            const Tile &tile, Interval alongK, unsigned thread)
      : group(tile.group), endOfK(alongK.end),
        endOfOuter(countColumns<Config>(body) * kInterleave) {
    const unsigned outer = tile.columnTile * Layout::kOuter;
    const unsigned row = thread / kThreadsPerRow, run = thread % kThreadsPerRow;
    target = Layout::offsetOf(row, run * 16);
    first = {row + (Layout::kKContiguous ? outer : 0),
             run + (Layout::kKContiguous ? 0 : outer / kChunk)};
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk)
      fetch(body, chunk, 0);
  }

  template <class Body>
  __device__ void copy(const Body &body, unsigned stage) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Place place = locate(chunk, 0);
      float values[kChunk] = {};
      if (const int count = countLive(place); count > 0)
        body.decode(Spec::kIndex, pieceOf(chunk), group, place.row, place.run,
                    count, words[chunk], values);
      fetch(body, chunk, 1);
      Element elements[kChunk];
      unsigned bits[4];
      detail::pack(elements, values, kChunk);
      memcpy(bits, elements, sizeof(bits));
      storeShared(stage + target + chunk / kPasses * Layout::kPanelBytes +
                      chunk % kPasses * kRowsPerPass * Layout::kPitch,
                  bits);
    }
  }

  template <class Body>
  __device__ void advance(const Body &) {
    first = locate(0, 1);
    // An address for each chunk would take more registers than there are, so
    // this hides which of the two is constant.
    asm volatile("" : "+r"(first.row), "+r"(first.run));
  }

private:
  /// A stored row, and a run of `kChunk` of its columns.
  struct Place {
    unsigned row, run;
  };

  __device__ static int pieceOf(int chunk) {
    return chunk / kPasses / Layout::kPanels;
  }

  __device__ Place locate(int chunk, int tilesAhead) const {
    const int k = tilesAhead * Config::kTileK;
    return {first.row + chunk % kPasses * kRowsPerPass +
                (Layout::kKContiguous ? 0 : k),
            first.run + chunk / kPasses % Layout::kPanels * kThreadsPerRow +
                (Layout::kKContiguous ? k / kChunk : 0)};
  }

  /// The columns from there to the end of the row. None if there is no such
  /// row.
  __device__ int countLive(Place place) const {
    const int row = place.row, column = place.run * kChunk;
    if constexpr (Layout::kKContiguous)
      return kWholeTiles || row < endOfOuter ? endOfK - column : 0;
    return row >= endOfK ? 0 : kWholeTiles ? kChunk : endOfOuter - column;
  }

  template <class Body>
  __device__ void fetch(const Body &body, int chunk, int tilesAhead) {
    if (const Place place = locate(chunk, tilesAhead); countLive(place) > 0)
      body.fetch(Spec::kIndex, pieceOf(chunk), group, place.row, place.run,
                 words[chunk]);
  }

  int group, endOfK, endOfOuter;
  Place first;
  unsigned target;
  unsigned words[kChunks]
                [Operand::kFetchedWords > 0 ? Operand::kFetchedWords : 1];
};

template <bool kDecoded>
struct FillerChoice {
  template <class Config, class Spec, class Operand, Swizzle kSwizzle,
            int kThreads>
  using Type = OperandLoader<Config, Spec, Operand, kSwizzle, kThreads>;
};
template <>
struct FillerChoice<true> {
  template <class Config, class Spec, class Operand, Swizzle kSwizzle,
            int kThreads>
  using Type = OperandDecoder<Config, Spec, Operand, kSwizzle, kThreads>;
};

/// Whichever of the two fills `Operand`'s tiles.
template <class Config, class Spec, class Operand, Swizzle kSwizzle,
          int kThreads>
using OperandFiller = typename FillerChoice<Operand::kDecoded>::template Type<
    Config, Spec, Operand, kSwizzle, kThreads>;

} // namespace gf
