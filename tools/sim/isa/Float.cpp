// Float arithmetic. Approximate instructions give the correctly rounded result,
// except tanh.approx, whose error is large enough for a test to notice.
#include "tools/sim/isa/Floats.h"
#include "tools/sim/isa/Lanewise.h"

#include <cfenv>

namespace gradfuse::sim {
namespace {

template <class T>
T minimum(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}

template <class T>
T maximum(T a, T b) {
  return std::isnan(b) || a > b || (a == b && std::signbit(b)) ? a : b;
}

/// Builds actions on f32 or f64.
template <class T>
struct Whole {
  using Value = T;
  Decoder &decoder;

  template <class... In, class Function>
  Action build(Function function) const {
    FloatMode<T> mode(decoder, std::numeric_limits<T>::min());
    return lanewise<T, In...>(decoder, [=](In... operands) {
      return mode.finish(function(mode.flush(operands)...));
    });
  }
};

/// Builds actions on 16-bit floats and their pairs, computing in f64.
struct Halves {
  using Value = double;
  Decoder &decoder;
  Type type;

  template <class... In, class Function>
  Action build(Function function) const {
    return buildFor<In...>(static_cast<double (*)(In...)>(function));
  }

  template <class... In>
  Action buildFor(double (*function)(In...)) const {
    bool isBf16 = type.kind == Type::BFloat;
    FloatMode<double> mode(decoder, isBf16 ? kLeastNormal : 0x1p-14);
    return lanewise<std::uint32_t, decltype(asBits(In{}))...>(
        decoder, type, [=](auto... words) {
          auto half = [&](unsigned shift) {
            double exact =
                function(mode.flush(widenHalf(words >> shift, isBf16))...);
            return narrowHalf(narrowToOdd(mode.finish(exact)), isBf16) << shift;
          };
          return half(0) | half(16);
        });
  }
};

template <class Builder, class T = typename Builder::Value>
Action decodeExtreme(Builder builder, bool isMin) {
  bool keepsNan = builder.decoder.take("NaN");
  if (keepsNan && isMin)
    return builder.template build<T, T>([](T a, T b) {
      return std::isunordered(a, b) ? a + b : minimum(a, b);
    });
  if (keepsNan)
    return builder.template build<T, T>([](T a, T b) {
      return std::isunordered(a, b) ? a + b : maximum(a, b);
    });
  if (isMin)
    return builder.template build<T, T>([](T a, T b) { return minimum(a, b); });
  return builder.template build<T, T>([](T a, T b) { return maximum(a, b); });
}

template <class Builder, class T = typename Builder::Value>
Action decodeApproximation(Builder builder) {
  Decoder &decoder = builder.decoder;
  std::string_view name = decoder.name();
  auto unary = [&](auto function) {
    return builder.template build<T>(function);
  };
  decoder.require({"approx"});
  if (name == "rsqrt")
    return unary([](T a) -> T { return 1 / std::sqrt(double{a}); });
  if (name == "ex2")
    return unary([](T a) { return std::exp2(a); });
  if (name == "lg2")
    return unary([](T a) { return std::log2(a); });
  if (name == "sin")
    return unary([](T a) { return std::sin(a); });
  if (name == "cos")
    return unary([](T a) { return std::cos(a); });
  // The hardware promises a relative error of 2^-11.
  return unary([](T a) -> T {
    return asFloat((asBits(std::tanh(float(a))) & 0xfffff000) |
                   (std::isnan(a) ? kCanonicalNan : 0));
  });
}

template <class Builder, class T = typename Builder::Value>
Action decodeWith(Builder builder) {
  Decoder &decoder = builder.decoder;
  std::string_view name = decoder.name();
  auto unary = [&](auto function) {
    return builder.template build<T>(function);
  };
  auto binary = [&](auto function) {
    return builder.template build<T, T>(function);
  };
  if (name == "add")
    return binary([](T a, T b) { return a + b; });
  if (name == "sub")
    return binary([](T a, T b) { return a - b; });
  if (name == "mul")
    return binary([](T a, T b) { return a * b; });
  if (name == "fma" || name == "mad")
    return builder.template build<T, T, T>(
        [](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "neg")
    return unary([](T a) { return -a; });
  if (name == "abs")
    return unary([](T a) { return std::fabs(a); });
  if (name == "copysign")
    return binary([](T a, T b) { return std::copysign(b, a); });
  if (name == "min" || name == "max")
    return decodeExtreme(builder, name == "min");
  if (name == "div" && decoder.take("approx"))
    return binary(
        [](T a, T b) { return std::fabs(b) > 0x1p126 ? a * (0 / b) : a / b; });
  if (name != "div" && name != "rcp" && name != "sqrt")
    return decodeApproximation(builder);
  decoder.takeOneOf({"approx", "full"});
  if (name == "div")
    return binary([](T a, T b) { return a / b; });
  if (name == "rcp")
    return unary([](T a) { return 1 / a; });
  return unary([](T a) { return std::sqrt(a); });
}

} // namespace

Action withRounding(Rounding rounding, Action action) {
  if (rounding <= Rounding::Nearest)
    return action;
  int mode = rounding == Rounding::Zero   ? FE_TOWARDZERO
             : rounding == Rounding::Down ? FE_DOWNWARD
                                          : FE_UPWARD;
  return makeAction([mode, action = std::move(action)](Warp &warp, Mask lanes) {
    std::fesetround(mode);
    action->run(warp, lanes);
    std::fesetround(FE_TONEAREST);
  });
}

Action decodeFloatArithmetic(Decoder &decoder, Type type) {
  if (type.isHalf()) {
    decoder.take("rn");
    return decodeWith(Halves{decoder, type});
  }
  if (type.kind != Type::Float)
    decoder.refuse("unsupported type");
  Rounding rounding = takeRounding(decoder);
  return withRounding(rounding, type.bits == 32
                                    ? decodeWith(Whole<float>{decoder})
                                    : decodeWith(Whole<double>{decoder}));
}

} // namespace gradfuse::sim
