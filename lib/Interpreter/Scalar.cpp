#include "lib/Interpreter/Scalar.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/StringMap.h"

#include <cmath>
#include <variant>

namespace mlir::gf {

double roundTo(double value, Type floatType) {
  const auto single = static_cast<float>(value);
  if (floatType.isF32() || single == 0)
    return single;
  const llvm::fltSemantics &format =
      cast<FloatType>(floatType).getFloatSemantics();
  // APFloat alone would double the interpreter's time on 16-bit tensors. Inside
  // the format's normal range, it is enough to round the bits to nearest even.
  const auto bits = llvm::bit_cast<uint32_t>(single);
  const int exponent = static_cast<int>(bits >> 23 & 0xff) - 127;
  if (exponent >= APFloat::semanticsMinExponent(format) &&
      exponent < APFloat::semanticsMaxExponent(format)) {
    const uint32_t unit = 1U << (24 - APFloat::semanticsPrecision(format));
    const bool isOdd = bits & unit;
    return llvm::bit_cast<float>((bits + unit / 2 - !isOdd) & -unit);
  }
  APFloat rounded(single);
  bool losesInfo = false;
  rounded.convert(format, APFloat::rmNearestTiesToEven, &losesInfo);
  return rounded.convertToFloat();
}

static unsigned getWidth(Type type) {
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

static Scalar toScalar(const APInt &value) {
  return {.integer = value.getBitWidth() == 1 ? int64_t{value.getBoolValue()}
                                              : value.getSExtValue()};
}

namespace {

using Int = const APInt &;

/// An op and the values of its operands.
struct Call {
  Operation *op;
  std::array<Scalar, 3> operands;
  /// The result will be rounded to f32, so rounding it to f64 first could err.
  bool isRounded;

  double real(unsigned number) const { return operands[number].real; }
  APInt integer(unsigned number) const {
    return {getWidth(op->getOperand(number).getType()),
            static_cast<uint64_t>(operands[number].integer),
            /*isSigned=*/false, /*implicitTrunc=*/true};
  }
  Type getResultType() const { return op->getResult(0).getType(); }
  unsigned getResultWidth() const { return getWidth(getResultType()); }
};

using In = const Call &;

/// A result before it is rounded. The constructors are implicit, so that a
/// rule can return any of these types.
struct Outcome {
  Outcome(Scalar value) : value(value) {}
  Outcome(double real) : value{.real = real} {}
  Outcome(bool truth) : value{.integer = truth} {}
  Outcome(Int integer) : value(toScalar(integer)) {}

  Scalar value;
};

} // namespace

/// Computes one result of an op.
struct ScalarProgram::Rule {
  using Unary = double (*)(double);
  using Binary = double (*)(double, double);
  using OnIntegers = APInt (*)(Int, Int);
  using General = Outcome (*)(In);
  /// For a function that is not smooth: which of its pieces the operands are
  /// in.
  using Piece = double (*)(In);

  Rule(Unary function, Piece piece = {}) : function(function), piece(piece) {}
  Rule(Binary function, Piece piece = {}) : function(function), piece(piece) {}
  Rule(General function, Piece piece = {}) : function(function), piece(piece) {}
  Rule(OnIntegers function) : function(function) {}

  Outcome operator()(In in) const {
    if (const auto *unary = std::get_if<Unary>(&function))
      return (*unary)(in.real(0));
    if (const auto *binary = std::get_if<Binary>(&function))
      return (*binary)(in.real(0), in.real(1));
    if (const auto *onIntegers = std::get_if<OnIntegers>(&function))
      return (*onIntegers)(in.integer(0), in.integer(1));
    return std::get<General>(function)(in);
  }

  std::variant<Unary, Binary, OnIntegers, General> function;
  Piece piece = nullptr;
};

static double order(double x, double y) { return (x > y) - (x < y); }
static double signOfFirst(In in) { return order(in.real(0), 0); }
static double orderOfBoth(In in) { return order(in.real(0), in.real(1)); }
template <double (*function)(double)>
static double stepOf(In in) {
  return function(in.real(0));
}

template <APFloat (*choose)(const APFloat &, const APFloat &)>
static double extremum(double x, double y) {
  return choose(APFloat(x), APFloat(y)).convertToDouble();
}

/// `b`, or 1 in place of 0. APInt's signed division already wraps.
static APInt divisor(Int b) { return b.isZero() ? b + 1 : b; }

template <bool isSigned, APInt::Rounding rounding>
static APInt divide(Int a, Int b) {
  return isSigned ? llvm::APIntOps::RoundingSDiv(a, divisor(b), rounding)
                  : llvm::APIntOps::RoundingUDiv(a, divisor(b), rounding);
}

static APInt powerOfInteger(Int base, Int exponent) {
  if (exponent.isNegative() && !base.abs().isOne())
    return APInt::getZero(base.getBitWidth());
  APInt power(base.getBitWidth(), 1), square = base;
  for (unsigned bit = 0; bit < exponent.getBitWidth(); ++bit, square *= square)
    if (exponent[bit])
      power *= square;
  return power;
}

static Outcome powerOfReal(In in) {
  const double magnitude = std::pow(
      std::abs(in.real(0)), static_cast<double>(in.integer(1).getSExtValue()));
  return in.integer(1)[0] ? std::copysign(magnitude, in.real(0)) : magnitude;
}

static Outcome multiplyAndAdd(In in) {
  return in.isRounded ? std::fmaf(in.real(0), in.real(1), in.real(2))
                      : std::fma(in.real(0), in.real(1), in.real(2));
}

template <bool isSigned>
static Outcome convertToReal(In in) {
  APFloat real(in.isRounded ? APFloat::IEEEsingle() : APFloat::IEEEdouble());
  real.convertFromAPInt(in.integer(0), isSigned, APFloat::rmNearestTiesToEven);
  return real.convertToDouble();
}

/// Saturates, and takes NaN to 0.
template <bool isSigned>
static Outcome truncateToInteger(In in) {
  llvm::APSInt result(in.getResultWidth(), !isSigned);
  bool isExact = false;
  APFloat(in.real(0)).convertToInteger(result, APFloat::rmTowardZero, &isExact);
  return result;
}

template <bool isSigned>
static Outcome resize(In in) {
  return isSigned ? in.integer(0).sextOrTrunc(in.getResultWidth())
                  : in.integer(0).zextOrTrunc(in.getResultWidth());
}

static Outcome reinterpret(In in) {
  APInt bits = in.integer(0);
  if (auto from = dyn_cast<FloatType>(in.op->getOperand(0).getType())) {
    APFloat value(in.real(0));
    bool losesInfo = false;
    value.convert(from.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                  &losesInfo);
    bits = value.bitcastToAPInt();
  }
  if (auto to = dyn_cast<FloatType>(in.getResultType()))
    return APFloat(to.getFloatSemantics(), bits).convertToDouble();
  return bits;
}

template <unsigned (APInt::*counter)() const>
static Outcome count(In in) {
  return APInt(in.getResultWidth(), (in.integer(0).*counter)());
}

static Outcome compareReals(In in) {
  return arith::applyCmpPredicate(cast<arith::CmpFOp>(in.op).getPredicate(),
                                  APFloat(in.real(0)), APFloat(in.real(1)));
}

static Outcome compareIntegers(In in) {
  return arith::applyCmpPredicate(cast<arith::CmpIOp>(in.op).getPredicate(),
                                  in.integer(0), in.integer(1));
}

static Outcome isNormal(In in) {
  auto type = cast<FloatType>(in.op->getOperand(0).getType());
  return std::isfinite(in.real(0)) &&
         std::abs(in.real(0)) >=
             APFloat::getSmallestNormalized(type.getFloatSemantics())
                 .convertToDouble();
}

static Outcome clamp(In in) {
  return extremum<llvm::maximum>(
      extremum<llvm::minimum>(in.real(0), in.real(2)), in.real(1));
}

static bool isSupported(Type type) {
  if (isa<FloatType>(type))
    return getWidth(type) <= 32;
  return type.isIntOrIndex() && getWidth(type) <= 64;
}

const ScalarProgram::Rule *ScalarProgram::findRule(OpResult result) {
  using enum APInt::Rounding;
  using llvm::APIntOps::mulhs, llvm::APIntOps::mulhu;
  // `#1` marks the rule for an op's second result.
  // clang-format off
  static const llvm::StringMap<Rule> rules = {
    {"arith.addf", {[](double x, double y) { return x + y; }}},
    {"arith.subf", {[](double x, double y) { return x - y; }}},
    {"arith.mulf", {[](double x, double y) { return x * y; }}},
    {"arith.divf", {[](double x, double y) { return x / y; }}},
    {"arith.remf", {std::fmod, [](In in) { return std::trunc(in.real(0) / in.real(1)); }}},
    {"arith.negf", {[](double x) { return -x; }}},
    {"arith.maximumf", {extremum<llvm::maximum>, orderOfBoth}},
    {"arith.minimumf", {extremum<llvm::minimum>, orderOfBoth}},
    {"arith.maxnumf", {extremum<llvm::maximumnum>, orderOfBoth}},
    {"arith.minnumf", {extremum<llvm::minimumnum>, orderOfBoth}},
    {"arith.cmpf", {compareReals, orderOfBoth}},

    {"arith.addi", {[](Int a, Int b) { return a + b; }}},
    {"arith.subi", {[](Int a, Int b) { return a - b; }}},
    {"arith.muli", {[](Int a, Int b) { return a * b; }}},
    {"arith.mulsi_extended", {[](Int a, Int b) { return a * b; }}},
    {"arith.mulsi_extended#1", {mulhs}},
    {"arith.mului_extended", {[](Int a, Int b) { return a * b; }}},
    {"arith.mului_extended#1", {mulhu}},
    {"arith.divsi", {divide<true, TOWARD_ZERO>}},
    {"arith.divui", {divide<false, TOWARD_ZERO>}},
    {"arith.floordivsi", {divide<true, DOWN>}},
    {"arith.ceildivsi", {divide<true, UP>}},
    {"arith.ceildivui", {divide<false, UP>}},
    {"arith.remsi", {[](Int a, Int b) { return a.srem(divisor(b)); }}},
    {"arith.remui", {[](Int a, Int b) { return a.urem(divisor(b)); }}},
    {"arith.maxsi", {[](Int a, Int b) { return a.sgt(b) ? a : b; }}},
    {"arith.minsi", {[](Int a, Int b) { return a.slt(b) ? a : b; }}},
    {"arith.maxui", {[](Int a, Int b) { return a.ugt(b) ? a : b; }}},
    {"arith.minui", {[](Int a, Int b) { return a.ult(b) ? a : b; }}},
    {"arith.andi", {[](Int a, Int b) { return a & b; }}},
    {"arith.ori", {[](Int a, Int b) { return a | b; }}},
    {"arith.xori", {[](Int a, Int b) { return a ^ b; }}},
    {"arith.shli", {[](Int a, Int b) { return a.shl(b); }}},
    {"arith.shrsi", {[](Int a, Int b) { return a.ashr(b); }}},
    {"arith.shrui", {[](Int a, Int b) { return a.lshr(b); }}},
    {"arith.cmpi", {compareIntegers}},
    {"arith.select", {[](In in) -> Outcome { return in.operands[in.operands[0].integer ? 1 : 2]; }}},

    {"arith.extf", {[](double x) { return x; }}},
    {"arith.truncf", {[](double x) { return x; }}},
    {"arith.extsi", {resize<true>}},
    {"arith.extui", {resize<false>}},
    {"arith.trunci", {resize<true>}},
    {"arith.index_cast", {resize<true>}},
    {"arith.index_castui", {resize<false>}},
    {"arith.sitofp", {convertToReal<true>}},
    {"arith.uitofp", {convertToReal<false>}},
    {"arith.fptosi", {truncateToInteger<true>, stepOf<std::trunc>}},
    {"arith.fptoui", {truncateToInteger<false>, stepOf<std::trunc>}},
    {"arith.bitcast", {reinterpret}},

    {"math.exp", {std::exp}},     {"math.exp2", {std::exp2}},   {"math.expm1", {std::expm1}},
    {"math.log", {std::log}},     {"math.log2", {std::log2}},   {"math.log10", {std::log10}},
    {"math.log1p", {std::log1p}}, {"math.sqrt", {std::sqrt}},   {"math.cbrt", {std::cbrt}},
    {"math.sin", {std::sin}},     {"math.cos", {std::cos}},     {"math.tan", {std::tan}},
    {"math.asin", {std::asin}},   {"math.acos", {std::acos}},   {"math.atan", {std::atan}},
    {"math.sinh", {std::sinh}},   {"math.cosh", {std::cosh}},   {"math.tanh", {std::tanh}},
    {"math.asinh", {std::asinh}}, {"math.acosh", {std::acosh}}, {"math.atanh", {std::atanh}},
    {"math.erf", {std::erf}},     {"math.erfc", {std::erfc}},   {"math.powf", {std::pow}},
    {"math.sincos", {std::sin}},  {"math.sincos#1", {std::cos}},
    {"math.atan2", {std::atan2, signOfFirst}},
    {"math.rsqrt", {[](double x) { return 1 / std::sqrt(x); }}},
    {"math.fpowi", {powerOfReal}},
    {"math.fma", {multiplyAndAdd}},
    {"math.absf", {std::fabs, signOfFirst}},
    {"math.copysign", {std::copysign, [](In in) { return order(in.real(0) * in.real(1), 0); }}},
    {"math.clampf", {clamp, [](In in) { return orderOfBoth(in) + order(in.real(0), in.real(2)); }}},
    {"math.floor", {std::floor, stepOf<std::floor>}},
    {"math.ceil", {std::ceil, stepOf<std::ceil>}},
    {"math.trunc", {std::trunc, stepOf<std::trunc>}},
    {"math.round", {std::round, stepOf<std::round>}},
    {"math.roundeven", {std::nearbyint, stepOf<std::nearbyint>}},
    {"math.isnan", {[](In in) -> Outcome { return std::isnan(in.real(0)); }}},
    {"math.isinf", {[](In in) -> Outcome { return std::isinf(in.real(0)); }}},
    {"math.isfinite", {[](In in) -> Outcome { return std::isfinite(in.real(0)); }}},
    {"math.isnormal", {isNormal}},
    {"math.absi", {[](In in) -> Outcome { return in.integer(0).abs(); }}},
    {"math.ipowi", {powerOfInteger}},
    {"math.ctlz", {count<&APInt::countl_zero>}},
    {"math.cttz", {count<&APInt::countr_zero>}},
    {"math.ctpop", {count<&APInt::popcount>}},
  };
  // clang-format on
  Operation *op = result.getOwner();
  const auto found = rules.find(op->getName().getStringRef().str() +
                                (result.getResultNumber() == 0 ? "" : "#1"));
  if (found == rules.end() || !isSupported(result.getType()) ||
      !llvm::all_of(op->getOperandTypes(), isSupported))
    return nullptr;
  return &found->second;
}

ScalarProgram::ScalarProgram(Block &block, bool exact) {
  auto getSlot = [&](Value value) {
    auto [entry, isNew] = slotOf.try_emplace(value, slots.size());
    if (isNew)
      slots.emplace_back();
    return entry->second;
  };
  llvm::for_each(block.getArguments(), getSlot);
  for (Operation &op : block) {
    llvm::for_each(op.getOperands(), getSlot);
    llvm::for_each(op.getResults(), getSlot);
    if (auto constant = dyn_cast<arith::ConstantOp>(op);
        constant && isSupported(constant.getType())) {
      Scalar &slot = (*this)[constant.getResult()];
      if (auto real = dyn_cast<FloatAttr>(constant.getValue()))
        slot.real = real.getValueAsDouble();
      else
        slot = toScalar(cast<IntegerAttr>(constant.getValue()).getValue());
      continue;
    }
    if (op.getNumResults() == 0 || !llvm::all_of(op.getResults(), findRule)) {
      instructions.push_back({.op = &op});
      continue;
    }
    for (const OpResult result : op.getResults()) {
      Instruction &instruction = instructions.emplace_back(Instruction{
          .op = &op, .rule = findRule(result), .result = getSlot(result)});
      if (!exact && isa<FloatType>(result.getType()))
        instruction.roundedTo = result.getType();
      llvm::transform(op.getOperands(), instruction.operands, getSlot);
    }
  }
}

void ScalarProgram::run(function_ref<void(Operation *)> other) {
  for (const auto &[op, rule, roundedTo, result, operands] : instructions) {
    if (!rule) {
      other(op);
      continue;
    }
    const Call call{
        op,
        {slots[operands[0]], slots[operands[1]], slots[operands[2]]},
        roundedTo != nullptr};
    if (rule->piece)
      branches.add(llvm::bit_cast<int64_t>(rule->piece(call)));
    slots[result] = (*rule)(call).value;
    if (roundedTo)
      slots[result].real = roundTo(slots[result].real, roundedTo);
  }
}

} // namespace mlir::gf
