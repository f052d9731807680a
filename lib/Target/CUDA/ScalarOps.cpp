#include "lib/Target/CUDA/ScalarOps.h"

#include "dialect/Types/Size.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::gf {

using llvm::formatv;

StringRef getTypeName(Type type) {
  using gradfuse::DType;
  const std::optional<DType> stored =
      type.isIndex() ? DType::I64 : findDType(type);
  // An op on any other type has no form, and is refused for that.
  return stored ? gradfuse::info(*stored).cudaValueName : "auto";
}

std::string printConstant(TypedAttr constant) {
  if (auto integer = dyn_cast<IntegerAttr>(constant)) {
    if (integer.getType().isInteger(1))
      return integer.getValue().isZero() ? "false" : "true";
    if (integer.getInt() == std::numeric_limits<int64_t>::min())
      return "(-9223372036854775807LL - 1)";
    if (integer.getType().isInteger(32) && integer.getValue().isSignMask())
      return "(-2147483647 - 1)";
    return formatv(integer.getInt() < 0 ? "({0}{1})" : "{0}{1}",
                   integer.getInt(),
                   integer.getType().isInteger(64) ? "LL" : "");
  }
  const APFloat value = cast<FloatAttr>(constant).getValue();
  std::string magnitude = value.isNaN() ? "gf::nan()" : "gf::infinity()";
  if (value.isFinite()) {
    // Nine digits bring back every bit of a float.
    magnitude.clear();
    llvm::raw_string_ostream(magnitude)
        << llvm::format("%.9g", std::abs(value.convertToFloat()));
    magnitude +=
        magnitude.find_first_of(".e") == std::string::npos ? ".0F" : "F";
  }
  return value.isNegative() ? "(-" + magnitude + ")" : magnitude;
}

namespace {

struct Form {
  /// `{0}` stands for operand 0. `{s0}` and `{u0}` read it as a signed and as
  /// an unsigned integer, `{W}` is its width, and `{T}` is the result's type.
  StringRef format;
  int64_t instructions = 1;
};

} // namespace

/// The table's key is the op's name, then a comparison's predicate, or `#1` for
/// a second result. Functions in `gf::` are in common/numeric.cuh.
static const Form *findForm(OpResult result) {
  // clang-format off
  static const llvm::StringMap<Form> forms = {
    {"arith.addf", {"{0} + {1}"}},
    {"arith.subf", {"{0} - {1}"}},
    {"arith.mulf", {"gf::mul({0}, {1})"}},
    {"arith.divf", {"gf::divide({0}, {1})", 5}},
    {"arith.remf", {"fmodf({0}, {1})", 60}},
    {"arith.negf", {"-{0}"}},
    {"arith.maximumf", {"gf::maximum({0}, {1})"}},
    {"arith.minimumf", {"gf::minimum({0}, {1})"}},
    {"arith.maxnumf", {"fmaxf({0}, {1})"}},
    {"arith.minnumf", {"fminf({0}, {1})"}},
    {"arith.cmpf oeq", {"{0} == {1}"}}, {"arith.cmpf une", {"{0} != {1}"}},
    {"arith.cmpf olt", {"{0} < {1}"}},  {"arith.cmpf uge", {"!({0} < {1})"}},
    {"arith.cmpf ole", {"{0} <= {1}"}}, {"arith.cmpf ugt", {"!({0} <= {1})"}},
    {"arith.cmpf ogt", {"{0} > {1}"}},  {"arith.cmpf ule", {"!({0} > {1})"}},
    {"arith.cmpf oge", {"{0} >= {1}"}}, {"arith.cmpf ult", {"!({0} >= {1})"}},
    {"arith.cmpf true", {"true"}},      {"arith.cmpf false", {"false"}},
    {"arith.cmpf one", {"{0} < {1} || {0} > {1}"}},
    {"arith.cmpf ueq", {"!({0} < {1} || {0} > {1})"}},
    {"arith.cmpf ord", {"!isnan({0}) && !isnan({1})"}},
    {"arith.cmpf uno", {"isnan({0}) || isnan({1})"}},

    // Unsigned arithmetic wraps, where signed would be undefined.
    {"arith.addi", {"{u0} + {u1}"}},
    {"arith.subi", {"{u0} - {u1}"}},
    {"arith.muli", {"{u0} * {u1}"}},
    {"arith.mulsi_extended", {"{u0} * {u1}"}},
    {"arith.mulsi_extended#1", {"gf::highProduct({s0}, {s1})"}},
    {"arith.mului_extended", {"{u0} * {u1}"}},
    {"arith.mului_extended#1", {"gf::highProduct({u0}, {u1})"}},
    {"arith.divsi", {"gf::quotient({s0}, {s1})", 20}},
    {"arith.divui", {"gf::quotient({u0}, {u1})", 20}},
    {"arith.floordivsi", {"gf::floorDivide({s0}, {s1})", 20}},
    {"arith.ceildivsi", {"gf::ceilDivide({s0}, {s1})", 20}},
    {"arith.ceildivui", {"gf::ceilDivide({u0}, {u1})", 20}},
    {"arith.remsi", {"gf::modulo({s0}, {s1})", 20}},
    {"arith.remui", {"gf::modulo({u0}, {u1})", 20}},
    {"arith.maxsi", {"max({s0}, {s1})"}},
    {"arith.minsi", {"min({s0}, {s1})"}},
    {"arith.maxui", {"max({u0}, {u1})"}},
    {"arith.minui", {"min({u0}, {u1})"}},
    {"arith.andi", {"{0} & {1}"}},
    {"arith.ori", {"{0} | {1}"}},
    {"arith.xori", {"{0} ^ {1}"}},
    {"arith.shli", {"{u1} < {W} ? {u0} << {u1} : 0"}},
    {"arith.shrui", {"{u1} < {W} ? {u0} >> {u1} : 0"}},
    {"arith.shrsi", {"{s0} >> ({u1} < {W} ? {u1} : {W} - 1)"}},
    {"arith.cmpi eq", {"{0} == {1}"}},    {"arith.cmpi ne", {"{0} != {1}"}},
    {"arith.cmpi slt", {"{s0} < {s1}"}},  {"arith.cmpi ult", {"{u0} < {u1}"}},
    {"arith.cmpi sle", {"{s0} <= {s1}"}}, {"arith.cmpi ule", {"{u0} <= {u1}"}},
    {"arith.cmpi sgt", {"{s0} > {s1}"}},  {"arith.cmpi ugt", {"{u0} > {u1}"}},
    {"arith.cmpi sge", {"{s0} >= {s1}"}}, {"arith.cmpi uge", {"{u0} >= {u1}"}},
    {"arith.select", {"{0} ? {1} : {2}"}},

    // The type that the result is declared with does the converting.
    {"arith.extsi", {"{s0}"}},      {"arith.extui", {"{u0}"}},
    {"arith.index_cast", {"{s0}"}}, {"arith.index_castui", {"{u0}"}},
    {"arith.sitofp", {"{s0}"}},     {"arith.uitofp", {"{u0}"}},
    {"arith.trunci", {"{s0}"}},
    {"arith.fptosi", {"gf::toSigned<{T}>({0})"}},
    {"arith.fptoui", {"gf::toUnsigned<{T}>({0})"}},
    {"arith.bitcast", {"gf::bitCast<{T}>({0})"}},

    {"math.exp", {"expf({0})", 5}},      {"math.exp2", {"exp2f({0})", 5}},
    {"math.expm1", {"expm1f({0})", 20}}, {"math.log1p", {"log1pf({0})", 20}},
    {"math.log", {"logf({0})", 20}},     {"math.log2", {"log2f({0})", 20}},
    {"math.log10", {"log10f({0})", 20}}, {"math.cbrt", {"cbrtf({0})", 20}},
    {"math.sqrt", {"sqrtf({0})", 5}},    {"math.rsqrt", {"rsqrtf({0})"}},
    {"math.sin", {"sinf({0})", 80}},     {"math.asin", {"asinf({0})", 25}},
    {"math.cos", {"cosf({0})", 80}},     {"math.acos", {"acosf({0})", 25}},
    {"math.tan", {"tanf({0})", 80}},     {"math.atan", {"atanf({0})", 25}},
    {"math.sinh", {"sinhf({0})", 25}},   {"math.asinh", {"asinhf({0})", 45}},
    {"math.cosh", {"coshf({0})", 20}},   {"math.acosh", {"acoshf({0})", 45}},
    {"math.tanh", {"tanhf({0})", 20}},   {"math.atanh", {"atanhf({0})", 40}},
    {"math.erf", {"erff({0})", 20}},     {"math.erfc", {"erfcf({0})", 45}},
    {"math.sincos", {"sinf({0})", 160}}, {"math.sincos#1", {"cosf({0})"}},
    {"math.atan2", {"atan2f({0}, {1})", 50}},
    {"math.powf", {"powf({0}, {1})", 70}},
    {"math.fpowi", {"gf::power({0}, {s1})", 70}},
    {"math.fma", {"fmaf({0}, {1}, {2})"}},
    {"math.absf", {"fabsf({0})"}},
    {"math.copysign", {"copysignf({0}, {1})"}},
    {"math.clampf", {"gf::maximum(gf::minimum({0}, {2}), {1})", 2}},
    {"math.floor", {"floorf({0})"}},     {"math.ceil", {"ceilf({0})"}},
    {"math.trunc", {"truncf({0})"}},     {"math.round", {"roundf({0})", 3}},
    {"math.roundeven", {"rintf({0})"}},
    {"math.isnan", {"isnan({0})"}},      {"math.isinf", {"isinf({0})"}},
    {"math.isfinite", {"isfinite({0})"}},
    {"math.isnormal", {"isfinite({0}) && fabsf({0}) >= 0x1p-126F"}},
    {"math.absi", {"{s0} < 0 ? 0 - {u0} : {u0}"}},
    {"math.ipowi", {"gf::power({s0}, {s1})", 20}},
    {"math.ctlz", {"__clzll({u0}) - (64 - {W})"}},
    {"math.cttz", {"{0} ? __ffsll({u0}) - 1 : {W}"}},
    {"math.ctpop", {"__popcll({u0})"}},
  };
  // clang-format on
  Operation *op = result.getOwner();
  std::string key = op->getName().getStringRef().str();
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    key += " " + stringifyEnum(compare.getPredicate()).str();
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    key += " " + stringifyEnum(compare.getPredicate()).str();
  const auto found = forms.find(result.getResultNumber() ? key + "#1" : key);
  return found == forms.end() ? nullptr : &found->second;
}

static bool isSupported(Type type) {
  return type.isF32() || type.isIndex() || type.isSignlessInteger(1) ||
         type.isSignlessInteger(32) || type.isSignlessInteger(64);
}

/// An i1 is read as 32 bits. An index, which C++ may hold in an `int`, is read
/// as 64.
static std::string printOperand(StringRef name, Type type, char reading) {
  const bool isWide = type.isIndex() || type.isInteger(64);
  if (reading == 'u')
    return formatv(isWide ? "gf::uint64({0})" : "unsigned({0})", name);
  if (reading == 's' && type.isIndex())
    return formatv("gf::int64({0})", name);
  if (reading == 's' && type.isInteger(1))
    return formatv("(-int({0}))", name);
  return name.str();
}

std::optional<std::string> printArithmetic(OpResult result,
                                           ArrayRef<std::string> operands) {
  Operation *op = result.getOwner();
  const Form *form = findForm(result);
  if (!form || !isSupported(result.getType()) ||
      !llvm::all_of(op->getOperandTypes(), isSupported))
    return std::nullopt;

  std::string text;
  bool computesInteger = false;
  StringRef format = form->format;
  for (; format.contains('{'); format = format.split('}').second) {
    const auto [before, after] = format.split('{');
    const StringRef field = after.split('}').first;
    text += before;
    if (field == "T") {
      text += getTypeName(result.getType());
    } else if (field == "W") {
      const Type type = op->getOperand(0).getType();
      text +=
          std::to_string(type.isIndex() ? 64 : type.getIntOrFloatBitWidth());
    } else {
      const unsigned number = field.back() - '0';
      text += printOperand(operands[number], op->getOperand(number).getType(),
                           field.front());
      computesInteger |= field.size() > 1;
    }
  }
  text += format;
  // An i1 is the lowest bit of an integer, where a `bool` would test them all.
  if (computesInteger && result.getType().isInteger(1) &&
      !isa<arith::CmpIOp>(op))
    return "(" + text + ") & 1";
  return text;
}

int64_t countInstructions(Operation *op) {
  const Form *form =
      op->getNumResults() == 0 ? nullptr : findForm(op->getOpResult(0));
  return form ? form->instructions : 1;
}

} // namespace mlir::gf
