// cvt, in its four families: between and among integers and floats.
#include "tools/sim/isa/Floats.h"
#include "tools/sim/isa/Lanewise.h"

#include <algorithm>

namespace gradfuse::sim {
namespace {

using U32 = std::uint32_t;
using U64 = std::uint64_t;

/// Extends the low bits of a word as an integer type says.
struct Extension {
  explicit Extension(Type type)
      : mask(~U64{0} >> (64 - type.bits)),
        sign(type.kind == Type::Signed ? U64{1} << (type.bits - 1) : 0) {}

  template <class T>
  T operator()(T word) const {
    return ((word & T(mask)) ^ T(sign)) - T(sign);
  }
  U64 most() const { return mask ^ sign; }
  std::int64_t least() const { return static_cast<std::int64_t>(-sign); }

  U64 mask, sign;
};

/// An integer result fills its register, which may be wider than its type.
template <class Visit>
Action withResultWord(Decoder &decoder, Visit visit) {
  return withWord(decoder.isWide(decoder.operand(0)) ? kB64 : kB32, visit);
}

/// Calls `visit` with a value of the type that holds a float, and a function
/// that gives its value as f32 or f64.
template <class Visit>
Action withFloat(Type type, Visit visit) {
  if (type.bits == 64)
    return visit(double{}, [](double value) { return value; });
  if (type.bits == 32)
    return visit(float{}, [](float value) { return value; });
  if (type.kind == Type::BFloat)
    return visit(U32{}, [](U32 half) { return widenBf16(half); });
  return visit(U32{}, [](U32 half) { return widenF16(half); });
}

Rounding takeIntegerRounding(Decoder &decoder) {
  return static_cast<Rounding>(decoder.takeOneOf({"rni", "rzi", "rmi", "rpi"}));
}

template <class T>
T roundToInteger(T value, Rounding rounding) {
  return rounding == Rounding::Nearest ? std::nearbyint(value)
         : rounding == Rounding::Zero  ? std::trunc(value)
         : rounding == Rounding::Down  ? std::floor(value)
         : rounding == Rounding::Up    ? std::ceil(value)
                                       : value;
}

Action integerToInteger(Decoder &decoder, Type to, Type from, Slot out,
                        Slot in) {
  Extension source(from), result(to);
  bool saturates = decoder.take("sat");
  return withResultWord(decoder, [&]<class Out>(Out) {
    return withWord(from, [&]<class In>(In) {
      using Both = std::common_type_t<In, Out>;
      if (!saturates)
        return lanewiseAt<Out, In>(
            out, {in}, [=](Both word) { return result(source(word)); });
      return lanewiseAt<Out, In>(out, {in}, [=](U64 word) -> U64 {
        auto value = static_cast<std::int64_t>(source(word));
        if (source.sign && value < 0)
          return std::max(value, result.least());
        return std::min<U64>(value, result.most());
      });
    });
  });
}

Action floatToInteger(Decoder &decoder, Type to, Type from, Slot out, Slot in) {
  Rounding rounding = takeIntegerRounding(decoder);
  Extension range(to);
  FloatMode<double> mode(decoder, kLeastNormal);
  U64 fromNan = from.bits == 64 || to.bits == 64 ? U64{1} << (to.bits - 1) : 0;
  auto convert = [=](double value) -> U64 {
    value = roundToInteger(mode.flush(value), rounding);
    if (std::isnan(value))
      return fromNan;
    if (value >= static_cast<double>(range.most()))
      return range.most();
    if (value <= static_cast<double>(range.least()))
      return range.least();
    return value < 0 ? U64(static_cast<std::int64_t>(value)) : U64(value);
  };
  return withResultWord(decoder, [&]<class Out>(Out) {
    return withFloat(from, [&]<class In>(In, auto widen) {
      return lanewiseAt<Out, In>(
          out, {in}, [=](In value) { return convert(widen(value)); });
    });
  });
}

Action integerToFloat(Decoder &decoder, Type to, Type from, Slot out, Slot in) {
  Extension source(from);
  auto build = [&]<class Out, class Real>(Out, Real, auto finish) {
    return withWord(from, [&]<class In>(In) {
      return lanewiseAt<Out, In>(out, {in}, [=](In word) {
        In value = source(word);
        return finish(source.sign ? Real(std::make_signed_t<In>(value))
                                  : Real(value));
      });
    });
  };
  if (to.isHalf()) {
    decoder.require({"rn"});
    return build(U32{}, double{},
                 [isBf16 = to.kind == Type::BFloat](double value) {
                   return narrowHalf(narrowToOdd(value), isBf16);
                 });
  }
  auto same = [](auto value) { return value; };
  return withRounding(takeRounding(decoder),
                      to.bits == 32 ? build(float{}, float{}, same)
                                    : build(double{}, double{}, same));
}

/// Rounds f32 to 16 bits, to nearest or toward zero.
template <bool isBf16>
struct Narrowing {
  explicit Narrowing(Decoder &decoder)
      : mode(decoder, kLeastNormal),
        truncates(decoder.takeOneOf({"rn", "rz"}) == 1) {
    if (decoder.take("satfinite"))
      mode.most = widenHalf(isBf16 ? 0x7f7f : 0x7bff, isBf16),
      mode.least = std::max(mode.least, -mode.most);
  }

  U32 operator()(float value) const {
    value = mode.finish(value);
    U32 half = narrowHalf(value, isBf16);
    bool grew = std::fabs(widenHalf(half, isBf16)) > std::fabs(value);
    return half - (truncates & grew);
  }

  FloatMode<float> mode;
  bool truncates;
};

template <bool isBf16>
Action floatToHalf(Decoder &decoder, Type to, Type from, Slot out, Slot in) {
  Narrowing<isBf16> narrow(decoder);
  if (to.isPair && from.bits == 32)
    return lanewiseAt<U32, float, float>(
        out, {in, decoder.source(2, from)}, [=](float high, float low) {
          return narrow(high) << 16 | narrow(low);
        });
  if (from.bits == 64)
    return lanewiseAt<U32, double>(
        out, {in}, [=](double value) { return narrow(narrowToOdd(value)); });
  return withFloat(from, [&]<class In>(In, auto widen) {
    return lanewiseAt<U32, In>(out, {in},
                               [=](In value) { return narrow(widen(value)); });
  });
}

Action floatToTf32(Decoder &decoder, Slot out, Slot in) {
  constexpr U32 kDropped = 0x1fff;
  int rounding = decoder.require({"rna", "rn", "rz"});
  return lanewiseAt<U32, U32>(out, {in}, [=](U32 bits) {
    U32 half = kDropped / 2;
    U32 bias = rounding == 0   ? half + 1
               : rounding == 1 ? half + (bits >> 13 & 1)
                               : 0;
    return (std::isnan(asFloat(bits)) ? kCanonicalNan : bits + bias) &
           ~kDropped;
  });
}

Action floatToFloat(Decoder &decoder, Type to, Type from, Slot out, Slot in) {
  if (to.kind == Type::Tf32)
    return floatToTf32(decoder, out, in);
  if (to.isHalf())
    return to.kind == Type::BFloat
               ? floatToHalf<true>(decoder, to, from, out, in)
               : floatToHalf<false>(decoder, to, from, out, in);
  Rounding toInteger = takeIntegerRounding(decoder);
  auto build = [&]<class Out>(Out) {
    FloatMode<Out> mode(decoder, kLeastNormal);
    return withFloat(from, [&]<class In>(In, auto widen) {
      return lanewiseAt<Out, In>(out, {in}, [=](In value) {
        return mode.finish(roundToInteger(mode.flush(widen(value)), toInteger));
      });
    });
  };
  return withRounding(takeRounding(decoder),
                      to.bits == 32 ? build(float{}) : build(double{}));
}

Action decodeConvert(Decoder &decoder) {
  Type to = decoder.takeType(), from = decoder.takeType();
  if (from.isPair || from.kind > Type::BFloat || to.kind == Type::Pred ||
      (to.kind == Type::Tf32 && from.bits != 32))
    decoder.refuse("unsupported types");
  Slot in = decoder.source(1, from), out = decoder.result(0, to);
  auto family = from.isInteger()
                    ? to.isInteger() ? integerToInteger : integerToFloat
                : to.isInteger() ? floatToInteger
                                 : floatToFloat;
  return family(decoder, to, from, out, in);
}

} // namespace

void addConvertOpcodes(OpcodeTable &table) { table["cvt"] = decodeConvert; }

} // namespace gradfuse::sim
