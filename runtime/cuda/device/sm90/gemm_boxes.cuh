// The tensors that an sm_90a epilogue reads and writes by TMA.
//
// A warp moves them in boxes of its 16 rows by `kBoxColumns` of the GEMM's
// columns, through its own staging, so it never waits for another warp. In
// registers a box is laid out as the accumulators are: for each row and each
// pair of columns that a thread has, it holds one word, or two where a column
// is 4 bytes. `Words` has those of all inputs or of all outputs, side by side.
#pragma once

#include "sm90/gemm_ring.cuh"

namespace gf {

/// Indexed by a thread's pair of columns, its row, and the word.
template <class Config, int kWords>
using Words = unsigned[Config::kBoxColumns / 8][2][kWords > 0 ? kWords : 1];

/// The staging that one word for each pair of columns takes.
template <class Config>
constexpr int kWordBytes = 16 * Config::kBoxColumns * 2;

/// Where a box starts, in the GEMM's own rows and columns.
struct Corner {
  int group, row, column;
};

/// Room for one box of each input, or of each output.
struct Slot {
  unsigned staging, offset;
};

/// `Spec` holds its constants, printed by lib/Target/CUDA/Gemm.cpp.
template <class Config, class Spec>
struct BoxedTensor {
  const TensorMap *map;
  char *start;

  __device__ void prefetchToL2(Corner corner) const {
    if constexpr (!Spec::kIsOutput)
      boxAt(corner).prefetchToL2();
  }

  __device__ void load(Corner corner, Slot slot, Barrier landed) const {
    if constexpr (!Spec::kIsOutput)
      boxAt(corner).load(addressIn(slot), landed);
  }

  __device__ void store(Corner corner, Slot slot) const {
    if constexpr (Spec::kAdds)
      boxAt(corner).add(addressIn(slot));
    else if constexpr (Spec::kIsOutput)
      boxAt(corner).store(addressIn(slot));
  }

  /// For the whole warp, where the group ends after `rows` of the box. TMA
  /// would go on into the next group.
  __device__ void storeRows(Corner corner, Slot slot, int rows) const {
    if constexpr (Spec::kIsOutput) {
      constexpr int kChunks = kPitch / 16;
      const int byte = threadIdx.x % kChunks * 16;
      const int inRow = corner.column * kColumnBytes + byte;
      if (inRow >= Config::kColumns * kColumnBytes)
        rows = 0;
#pragma unroll 1
      for (int row = threadIdx.x % 32 / kChunks; row < rows;
           row += 32 / kChunks) {
        unsigned words[4];
        loadShared<4>(locate(slot, row, byte, 0), words);
        *reinterpret_cast<uint4 *>(start + inRow +
                                   (corner.row + row) * Spec::kRowBytes) = {
            words[0], words[1], words[2], words[3]};
      }
    }
  }

  __device__ static void read(Slot slot,
                              Words<Config, Config::kInputWords> &words) {
    if constexpr (!Spec::kIsOutput && Spec::kWords == 1) {
#pragma unroll
      for (int pair = 0; pair < kPairs; pair += 2) {
        unsigned matrices[4];
        loadMatrices<false>(matricesIn(slot, pair), matrices);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          words[pair + i / 2][i % 2][Spec::kFirstWord] = matrices[i];
      }
    } else if constexpr (!Spec::kIsOutput) {
#pragma unroll
      for (int i = 0; i < kPairs * 2; ++i)
        loadShared<2>(pairIn(slot, i / 2, i % 2),
                      words[i / 2][i % 2] + Spec::kFirstWord);
    }
  }

  __device__ static void write(Slot slot,
                               const Words<Config, Config::kOutputWords> &words,
                               int begin, int end) {
    constexpr int kAt = Spec::kFirstWord;
    if constexpr (Spec::kIsOutput && Spec::kWords == 1) {
#pragma unroll
      for (int pair = begin; pair < end; pair += 2)
        storeMatrices(matricesIn(slot, pair),
                      {words[pair][0][kAt], words[pair][1][kAt],
                       words[pair + 1][0][kAt], words[pair + 1][1][kAt]});
    } else if constexpr (Spec::kIsOutput) {
#pragma unroll
      for (int i = begin * 2; i < end * 2; ++i)
        storeShared(pairIn(slot, i / 2, i % 2),
                    __uint_as_float(words[i / 2][i % 2][kAt]),
                    __uint_as_float(words[i / 2][i % 2][kAt + 1]));
    }
  }

private:
  static constexpr int kPairs = Config::kBoxColumns / 8;
  static constexpr int kColumnBytes = Spec::kWords * 2;
  static constexpr int kPitch = Config::kBoxColumns * kColumnBytes;
  static constexpr int kOffset = Spec::kFirstWord * kWordBytes<Config>;
  static_assert(kPitch == 64 || kPitch == 128);

  __device__ auto boxAt(Corner corner) const {
    return Box<Spec::kGrouped ? 3 : 2>{map, corner.column * Spec::kStride,
                                       corner.row, corner.group};
  }

  __device__ static unsigned addressIn(Slot slot) {
    return slot.staging + slot.offset + kOffset;
  }

  /// With TMA's swizzle for rows of this length.
  __device__ static unsigned offsetOf(unsigned row, unsigned byte) {
    return row * kPitch + (byte ^ row * kPitch / 128 % (kPitch / 16) * 16);
  }

  /// The address of (row, byte + more), in a form that leaves one register for
  /// each `more` and folds the rest into the instruction.
  __device__ static unsigned locate(Slot slot, unsigned row, unsigned byte,
                                    unsigned more) {
    unsigned address = (slot.staging + offsetOf(row, byte)) ^ more;
    asm("" : "+r"(address));
    return address + slot.offset + kOffset;
  }
  /// What this lane names for the four matrices from `pair` on.
  __device__ static unsigned matricesIn(Slot slot, int pair) {
    return locate(slot, threadIdx.x % 16, threadIdx.x / 16 % 2 * 16, pair * 16);
  }
  __device__ static unsigned pairIn(Slot slot, int pair, int half) {
    return locate(slot, threadIdx.x / 4 % 8, threadIdx.x % 4 * 8, pair * 32) +
           half * 8 * kPitch;
  }
};

} // namespace gf
