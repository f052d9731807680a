// Integer arithmetic, and the choice between it and float arithmetic.
#include "tools/sim/isa/Lanewise.h"

#include <algorithm>
#include <limits>

namespace gradfuse::sim {
namespace {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

/// The type twice as wide as T, with the same sign.
template <class T, bool isSigned = std::is_signed_v<T>>
using Doubled = std::conditional_t<
    sizeof(T) == 2, std::conditional_t<isSigned, std::int32_t, std::uint32_t>,
    std::conditional_t<
        sizeof(T) == 4,
        std::conditional_t<isSigned, std::int64_t, std::uint64_t>,
        std::conditional_t<isSigned, Int128, Uint128>>>;

template <class T>
std::make_unsigned_t<T> highHalf(T a, T b) {
  return Doubled<T>{a} * b >> 8 * sizeof(T);
}

enum Half : std::uint8_t { Low, High, Wide };

/// add, sub and mad with a carry in, a carry out or both.
Action decodeWithCarry(Decoder &decoder, Type type) {
  std::string_view name = decoder.name();
  bool carriesIn = name.ends_with('c'), carriesOut = decoder.take("cc");
  bool subtracts = name.starts_with("sub"),
       multiplies = name.starts_with("mad");
  bool high = multiplies && decoder.require({"lo", "hi"}) == High;
  Slot a = decoder.source(1, type), b = decoder.source(2, type);
  Slot addend = multiplies ? decoder.source(3, type) : b;
  Slot out = decoder.result(0, type), carry = decoder.layout.carrySlot();
  return withInteger(decoder, type, [&]<class T>(T) {
    using U = std::make_unsigned_t<T>;
    return makeAction([=](Warp &warp, Mask lanes) {
      for (unsigned lane : EachLane{lanes}) {
        T x = get<T>(warp[a], lane), y = get<T>(warp[b], lane);
        U first = !multiplies ? x
                  : high      ? highHalf(x, y)
                              : U(Doubled<T>{x} * y);
        Uint128 rest = Uint128{get<U>(warp[addend], lane)} +
                       (carriesIn && warp[carry]->lane[lane]);
        Uint128 sum = subtracts ? first - rest : first + rest;
        put<U>(warp[out], lane, sum);
        if (carriesOut)
          warp[carry]->lane[lane] = (sum >> 8 * sizeof(T)) != 0;
      }
    });
  });
}

Action decodeAdd(Decoder &decoder, Type type) {
  if (decoder.instruction.opcode.find(".cc") != std::string::npos)
    return decodeWithCarry(decoder, type);
  return withWord(type, [&]<class T>(T) {
    if (decoder.name() == "add")
      return lanewise<T, T, T>(decoder, type, [](T a, T b) { return a + b; });
    return lanewise<T, T, T>(decoder, type, [](T a, T b) { return a - b; });
  });
}

/// mul is mad with an addend of zero.
Action decodeMultiply(Decoder &decoder, Type type) {
  if (decoder.instruction.opcode.find(".cc") != std::string::npos)
    return decodeWithCarry(decoder, type);
  int half = decoder.require({"lo", "hi", "wide"});
  Type outType{type.kind, type.bits * (half == Wide ? 2 : 1)};
  std::array in{decoder.source(1, type), decoder.source(2, type),
                decoder.name() == "mad" ? decoder.source(3, outType)
                                        : decoder.layout.constantSlot(0, 2)};
  Slot out = decoder.result(0, outType);
  if (half == Low)
    return withWord(type, [&]<class T>(T) {
      return lanewiseAt<T, T, T, T>(out, in,
                                    [](T a, T b, T c) { return a * b + c; });
    });
  return withInteger(decoder, type, [&]<class T>(T) {
    using U = std::make_unsigned_t<T>;
    if constexpr (sizeof(T) < 8) {
      using W = std::make_unsigned_t<Doubled<T>>;
      if (half == Wide)
        return lanewiseAt<W, T, T, W>(
            out, in, [](T a, T b, W c) { return W(Doubled<T>{a} * b) + c; });
    }
    return lanewiseAt<U, T, T, U>(
        out, in, [](T a, T b, U c) { return highHalf(a, b) + c; });
  });
}

/// Division by zero gives an unspecified value: here all ones.
Action decodeDivide(Decoder &decoder, Type type) {
  bool wantsRemainder = decoder.name() == "rem";
  return withInteger(decoder, type, [&]<class T>(T) {
    return lanewise<T, T, T>(decoder, [=](T a, T b) -> T {
      if (b == 0)
        return -1;
      if (std::is_signed_v<T> && b == T(-1))
        return wantsRemainder ? 0 : -std::uint64_t(a);
      return wantsRemainder ? a % b : a / b;
    });
  });
}

Action decodeExtreme(Decoder &decoder, Type type) {
  bool isMin = decoder.name() == "min", relu = decoder.take("relu");
  return withInteger(decoder, type, [&]<class T>(T) {
    T least = relu ? 0 : std::numeric_limits<T>::min();
    return lanewise<T, T, T>(decoder, [=](T a, T b) {
      T chosen = (a < b) == isMin ? a : b;
      return chosen < least ? least : chosen;
    });
  });
}

Action decodeSign(Decoder &decoder, Type type) {
  bool always = decoder.name() == "neg";
  return withBits(decoder, type, [&]<class T>(T) {
    return lanewise<T, T>(decoder, [=](T a) -> T {
      return always || std::make_signed_t<T>(a) < 0 ? -a : a;
    });
  });
}

template <Action (*decodeInteger)(Decoder &, Type)>
Action integerOrFloat(Decoder &decoder) {
  Type type = decoder.takeType();
  return type.isInteger() ? decodeInteger(decoder, type)
                          : decodeFloatArithmetic(decoder, type);
}

} // namespace

void addIntegerOpcodes(OpcodeTable &table) {
  table["add"] = table["sub"] = integerOrFloat<decodeAdd>;
  table["mul"] = table["mad"] = integerOrFloat<decodeMultiply>;
  table["min"] = table["max"] = integerOrFloat<decodeExtreme>;
  table["neg"] = table["abs"] = integerOrFloat<decodeSign>;
  table["div"] = integerOrFloat<decodeDivide>;
  table["rem"] = [](Decoder &decoder) {
    return decodeDivide(decoder, decoder.takeType());
  };
  table["addc"] = table["subc"] = table["madc"] = [](Decoder &decoder) {
    return decodeWithCarry(decoder, decoder.takeType());
  };
  for (std::string_view name : {"fma", "rcp", "sqrt", "rsqrt", "ex2", "lg2",
                                "sin", "cos", "tanh", "copysign"})
    table[name] = [](Decoder &decoder) {
      return decodeFloatArithmetic(decoder, decoder.takeType());
    };
}

} // namespace gradfuse::sim
