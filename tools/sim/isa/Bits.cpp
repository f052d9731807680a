// Logic, shifts and bit fields.
#include "tools/sim/isa/Lanewise.h"

#include <algorithm>

namespace gradfuse::sim {
namespace {

using U32 = std::uint32_t;
using U64 = std::uint64_t;

template <class T>
constexpr U32 kBits = 8 * sizeof(T);

U64 lowBits(U32 count) { return count >= 64 ? ~U64{0} : (U64{1} << count) - 1; }

Action decodeLogic(Decoder &decoder) {
  Type type = decoder.takeType();
  std::string_view name = decoder.name();
  return withWord(type, [&]<class T>(T) {
    if (name == "and")
      return lanewise<T, T, T>(decoder, type, [](T a, T b) { return a & b; });
    if (name == "or")
      return lanewise<T, T, T>(decoder, type, [](T a, T b) { return a | b; });
    if (name == "xor")
      return lanewise<T, T, T>(decoder, type, [](T a, T b) { return a ^ b; });
    T flipped = lowBits(type.bits);
    return lanewise<T, T>(decoder, type, [=](T a) { return a ^ flipped; });
  });
}

Action decodeLop3(Decoder &decoder) {
  decoder.require({"b32"});
  U32 table = decoder.immediate(4, 0, 255);
  return lanewise<U32, U32, U32, U32>(decoder, [=](U32 a, U32 b, U32 c) {
    U32 result = 0;
    for (unsigned row = 0; row < 8; ++row)
      result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) &
                (row & 1 ? c : ~c);
    return result;
  });
}

Action decodeShiftLeft(Decoder &decoder) {
  return withBits(decoder, decoder.takeType(), [&]<class T>(T) {
    return lanewise<T, T, U32>(decoder, [](T a, U32 count) -> T {
      return count < kBits<T> ? a << count : 0;
    });
  });
}

Action decodeShiftRight(Decoder &decoder) {
  return withInteger(decoder, decoder.takeType(), [&]<class T>(T) {
    return lanewise<T, T, U32>(decoder, [](T a, U32 count) -> T {
      return count < kBits<T> ? a >> count : a >> (kBits<T> - 1) >> 1;
    });
  });
}

Action decodeFunnelShift(Decoder &decoder) {
  decoder.require({"b32"});
  bool left = decoder.require({"l", "r"}) == 0;
  bool clamps = decoder.require({"clamp", "wrap"}) == 0;
  return lanewise<U32, U32, U32, U32>(decoder, [=](U32 a, U32 b, U32 c) -> U32 {
    U32 count = clamps ? std::min(c, 32U) : c & 31;
    return (U64{b} << 32 | a) >> (left ? 32 - count : count);
  });
}

Action decodePermute(Decoder &decoder) {
  decoder.require({"b32"});
  return lanewise<U32, U32, U32, U32>(decoder, [](U32 a, U32 b, U32 selectors) {
    auto pick = [=](unsigned place) {
      U32 selector = selectors >> 4 * place;
      U32 byte = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xff;
      return (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * place;
    };
    return pick(0) | pick(1) | pick(2) | pick(3);
  });
}

Action decodeExtract(Decoder &decoder) {
  return withInteger(decoder, decoder.takeType(), [&]<class T>(T) {
    return lanewise<T, T, U32, U32>(
        decoder, [](T a, U32 start, U32 length) -> T {
          start &= 0xff;
          length &= 0xff;
          U64 field = start < kBits<T> ? a >> start : a >> (kBits<T> - 1) >> 1;
          bool extends = std::is_signed_v<T> && length != 0 &&
                         (field >> (std::min(length, 64U) - 1) & 1);
          return extends ? field | ~lowBits(length) : field & lowBits(length);
        });
  });
}

Action decodeInsert(Decoder &decoder) {
  return withBits(decoder, decoder.takeType(), [&]<class T>(T) {
    return lanewise<T, T, T, U32, U32>(
        decoder, [](T field, T base, U32 start, U32 length) -> T {
          start &= 0xff;
          if (start >= kBits<T>)
            return base;
          U64 mask = lowBits(length & 0xff) << start;
          return (base & ~mask) | (U64{field} << start & mask);
        });
  });
}

Action decodeCount(Decoder &decoder) {
  return withBits(decoder, decoder.takeType(), [&]<class T>(T) {
    if (decoder.name() == "popc")
      return lanewise<U32, T>(decoder, [](T a) { return std::popcount(a); });
    return lanewise<U32, T>(decoder, [](T a) { return std::countl_zero(a); });
  });
}

Action decodeFindTopBit(Decoder &decoder) {
  Type type = decoder.takeType();
  bool asShift = decoder.take("shiftamt"), isSigned = type.kind == Type::Signed;
  return withBits(decoder, type, [&]<class T>(T) {
    return lanewise<U32, T>(decoder, [=](T a) -> U32 {
      T bits = isSigned && std::make_signed_t<T>(a) < 0 ? ~a : a;
      U32 zeros = std::countl_zero(bits);
      return bits == 0 ? ~0U : asShift ? zeros : kBits<T> - 1 - zeros;
    });
  });
}

Action decodeReverse(Decoder &decoder) {
  return withBits(decoder, decoder.takeType(), [&]<class T>(T) {
    return lanewise<T, T>(decoder, [](T a) {
      T reversed = 0;
      for (U32 bit = 0; bit < kBits<T>; ++bit)
        reversed = reversed << 1 | (a >> bit & 1);
      return reversed;
    });
  });
}

} // namespace

void addBitOpcodes(OpcodeTable &table) {
  table["and"] = table["or"] = table["xor"] = table["not"] = decodeLogic;
  table["lop3"] = decodeLop3;
  table["shl"] = decodeShiftLeft;
  table["shr"] = decodeShiftRight;
  table["shf"] = decodeFunnelShift;
  table["prmt"] = decodePermute;
  table["bfe"] = decodeExtract;
  table["bfi"] = decodeInsert;
  table["popc"] = table["clz"] = decodeCount;
  table["bfind"] = decodeFindTopBit;
  table["brev"] = decodeReverse;
}

} // namespace gradfuse::sim
