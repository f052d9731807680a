// What mma and wgmma share: operand formats and the fragments of a 16-row tile.
//
// Lane 4g + t of a warp holds parts of rows g and g + 8. Of an accumulator it
// holds columns 2t and 2t + 1 of every eight. Of A it holds the words t and
// t + 4 of a row's eight, where a word is two 16-bit values or one tf32.
#pragma once

#include "tools/sim/isa/Floats.h"

namespace gradfuse::sim {

enum class Operands : std::uint8_t { Bf16, F16, Tf32 };

inline Operands takeOperandTypes(Decoder &decoder) {
  int format = decoder.require({"bf16", "f16", "tf32"});
  if (decoder.require({"bf16", "f16", "tf32"}) != format)
    decoder.refuse("the operands' types differ");
  return static_cast<Operands>(format);
}

constexpr unsigned valuesPerWord(Operands format) {
  return format == Operands::Tf32 ? 1 : 2;
}

/// The value at `place` in a word. The hardware drops a tf32's low bits.
template <Operands format>
float valueIn(std::uint32_t word, unsigned place) {
  if constexpr (format == Operands::Tf32)
    return asFloat(word & 0xffffe000);
  else
    return widenHalf(word >> 16 * place, format == Operands::Bf16);
}

/// One row of eight columns, the even ones first, as the lanes hold them.
using Columns [[gnu::vector_size(32)]] = float;
constexpr unsigned kTileRows = 16, kTileColumns = 8, kWordsPerRow = 8;

constexpr unsigned columnPlace(unsigned column) {
  return column / 2 + column % 2 * 4;
}

/// A's values, kept in the order of its four registers.
template <Operands format>
class TileOfA {
public:
  static constexpr unsigned kPerWord = valuesPerWord(format);
  static constexpr unsigned kDepth = kWordsPerRow * kPerWord;

  void load(Warp &warp, const Slot *slots) {
    for (unsigned reg = 0; reg < 4; ++reg) {
      const Row &words = *warp[slots[reg]];
      for (unsigned place = 0; place < kPerWord; ++place) {
        GRADFUSE_SIM_SIMD
        for (unsigned lane = 0; lane < kLanes; ++lane)
          values[place][reg][lane] = valueIn<format>(words.lane[lane], place);
      }
    }
  }

  float &at(unsigned row, unsigned k) {
    unsigned word = k / kPerWord;
    return values[k % kPerWord][row / 8 + word / 4 * 2][row % 8 * 4 + word % 4];
  }

  /// d = a b + c for eight columns, whose four registers are in `c` and `d`.
  void multiply(const Columns *b, Warp &warp, const Slot *c, const Slot *d) {
    using Quad [[gnu::vector_size(16), gnu::may_alias]] = float;
    auto quads = [&](Slot slot) {
      return reinterpret_cast<Quad *>(warp[slot]);
    };
    for (unsigned half = 0; half < 2; ++half) {
      Columns sums[8];
      const Quad *even = quads(c[2 * half]), *odd = quads(c[2 * half + 1]);
#pragma GCC unroll 8
      for (unsigned g = 0; g < 8; ++g)
        sums[g] =
            __builtin_shufflevector(even[g], odd[g], 0, 1, 2, 3, 4, 5, 6, 7);
      for (unsigned k = 0; k < kDepth; ++k) {
        const float *column = &at(8 * half, k);
#pragma GCC unroll 8
        for (unsigned g = 0; g < 8; ++g)
          sums[g] += column[4 * g] * b[k];
      }
      Quad *evenOut = quads(d[2 * half]), *oddOut = quads(d[2 * half + 1]);
#pragma GCC unroll 8
      for (unsigned g = 0; g < 8; ++g) {
        evenOut[g] = __builtin_shufflevector(sums[g], sums[g], 0, 1, 2, 3);
        oddOut[g] = __builtin_shufflevector(sums[g], sums[g], 4, 5, 6, 7);
      }
    }
  }

private:
  float values[kPerWord][4][kLanes];
};

/// Calls `visit` with `format` as a constant.
template <class Visit>
Action withOperands(Operands format, Visit visit) {
  if (format == Operands::Bf16)
    return visit(std::integral_constant<Operands, Operands::Bf16>());
  if (format == Operands::F16)
    return visit(std::integral_constant<Operands, Operands::F16>());
  return visit(std::integral_constant<Operands, Operands::Tf32>());
}

} // namespace gradfuse::sim
