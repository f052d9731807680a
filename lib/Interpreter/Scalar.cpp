#include "lib/Interpreter/Scalar.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>
#include <limits>

namespace mlir::gf {

/// Rounds to nearest even among the floats with `digits` significant bits and
/// the exponent range of std::numeric_limits' min_exponent and max_exponent.
static double roundToFormat(double value, int digits, int minExponent,
                            int maxExponent) {
  if (!std::isfinite(value))
    return value;
  int exponent = 0;
  std::frexp(value, &exponent);
  int unit = std::max(exponent, minExponent) - digits;
  double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  if (std::abs(rounded) >= std::ldexp(1.0, maxExponent))
    return std::copysign(std::numeric_limits<double>::infinity(), value);
  return rounded;
}

double roundTo(double value, Type floatType) {
  double single = static_cast<float>(value);
  if (floatType.isF32())
    return single;
  return floatType.isBF16() ? roundToFormat(single, 8, -125, 128)
                            : roundToFormat(single, 11, -13, 16);
}

// clang-format off
enum class ScalarProgram::Opcode : uint8_t {
  Other, Copy, Select, CmpF, CmpI,
  // Give a float.
  AddF, SubF, MulF, DivF, NegF, MaxF, MinF, RoundF, SIToFP, UIToFP,
  Abs, Exp, Log, Log1p, Sqrt, Rsqrt, Tanh, Erf,
  // Give an integer.
  AddI, SubI, MulI, DivI, FloorDivI, MaxI, MinI, And, Or, Xor,
  ExtSI, ExtUI, TruncI, FPToSI,
};
// clang-format on

ScalarProgram::Opcode ScalarProgram::decode(Operation *op) {
  using enum Opcode;
  return llvm::StringSwitch<Opcode>(op->getName().getStringRef())
      .Case("arith.select", Select)
      .Case("arith.cmpf", CmpF)
      .Case("arith.cmpi", CmpI)
      .Case("arith.addf", AddF)
      .Case("arith.subf", SubF)
      .Case("arith.mulf", MulF)
      .Case("arith.divf", DivF)
      .Case("arith.negf", NegF)
      .Case("arith.maximumf", MaxF)
      .Case("arith.minimumf", MinF)
      .Case("arith.extf", Copy)
      .Case("arith.truncf", RoundF)
      .Case("arith.sitofp", SIToFP)
      .Case("arith.uitofp", UIToFP)
      .Case("math.absf", Abs)
      .Case("math.exp", Exp)
      .Case("math.log", Log)
      .Case("math.log1p", Log1p)
      .Case("math.sqrt", Sqrt)
      .Case("math.rsqrt", Rsqrt)
      .Case("math.tanh", Tanh)
      .Case("math.erf", Erf)
      .Case("arith.addi", AddI)
      .Case("arith.subi", SubI)
      .Case("arith.muli", MulI)
      .Case("arith.divsi", DivI)
      .Case("arith.floordivsi", FloorDivI)
      .Case("arith.maxsi", MaxI)
      .Case("arith.minsi", MinI)
      .Case("arith.andi", And)
      .Case("arith.ori", Or)
      .Case("arith.xori", Xor)
      .Case("arith.extsi", ExtSI)
      .Case("arith.extui", ExtUI)
      .Case("arith.trunci", TruncI)
      .Case("arith.fptosi", FPToSI)
      .Default(Other);
}

/// The low bits of `value`, as a Scalar of `type` holds them.
static int64_t wrap(uint64_t value, Type type) {
  unsigned width = type.getIntOrFloatBitWidth();
  return width == 1 ? static_cast<int64_t>(value & 1)
                    : llvm::SignExtend64(value, width);
}

ScalarProgram::ScalarProgram(Block &block, bool exact) : exact(exact) {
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
    if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
      Scalar &slot = (*this)[constant.getResult()];
      if (auto real = dyn_cast<FloatAttr>(constant.getValue()))
        slot.real = real.getValueAsDouble();
      else
        slot.integer = wrap(
            cast<IntegerAttr>(constant.getValue()).getValue().getZExtValue(),
            constant.getType());
      continue;
    }
    Instruction instruction{decode(&op), &op, {}, 0, {}};
    if (instruction.opcode != Opcode::Other) {
      instruction.resultType = op.getResult(0).getType();
      instruction.result = getSlot(op.getResult(0));
      llvm::transform(op.getOperands(), instruction.operands, getSlot);
    }
    instructions.push_back(instruction);
  }
}

/// arith.maximumf, or with `sign` -1 minimumf: NaN wins, and 0 is above -0.
static double getExtremum(double a, double b, double sign) {
  if (std::isnan(a) || std::isnan(b))
    return a + b;
  if (a == b)
    return std::signbit(a * sign) ? b : a;
  return a * sign > b * sign ? a : b;
}

/// Out of range this is undefined in `arith`; here it saturates, as on a GPU.
static int64_t truncateToInteger(double value, Type type) {
  unsigned width = type.getIntOrFloatBitWidth();
  double limit = std::ldexp(1.0, static_cast<int>(width) - 1);
  if (std::isnan(value))
    return 0;
  if (value >= limit)
    return llvm::maxIntN(width);
  return value <= -limit ? llvm::minIntN(width) : static_cast<int64_t>(value);
}

/// `gf.div` never divides by 0 or -1, but a region written by hand might.
static int64_t divide(int64_t a, int64_t b, bool roundsDown) {
  if (b == 0 || b == -1)
    return static_cast<int64_t>(static_cast<uint64_t>(a) * b);
  return roundsDown ? llvm::divideFloorSigned(a, b) : a / b;
}

Scalar ScalarProgram::evaluate(const Instruction &instruction) const {
  using enum Opcode;
  const Scalar &a = slots[instruction.operands[0]];
  const Scalar &b = slots[instruction.operands[1]];
  Operation *op = instruction.op;
  Type type = instruction.resultType;
  auto real = [&](double value) {
    return Scalar{.real = exact ? value : roundTo(value, type)};
  };
  auto integer = [&](uint64_t value) {
    return Scalar{.integer = wrap(value, type)};
  };
  auto bits = [&](const Scalar &operand) {
    return APInt(op->getOperand(0).getType().getIntOrFloatBitWidth(),
                 operand.integer, /*isSigned=*/false, /*implicitTrunc=*/true);
  };
  // Unsigned arithmetic wraps, where signed would be undefined.
  auto raw = [](const Scalar &s) { return static_cast<uint64_t>(s.integer); };

  // clang-format off
  switch (instruction.opcode) {
  case Other:
  case Copy:      return a;
  case Select:    return a.integer ? b : slots[instruction.operands[2]];
  case CmpF:      return integer(arith::applyCmpPredicate(
                      cast<arith::CmpFOp>(op).getPredicate(), APFloat(a.real), APFloat(b.real)));
  case CmpI:      return integer(arith::applyCmpPredicate(
                      cast<arith::CmpIOp>(op).getPredicate(), bits(a), bits(b)));
  case AddF:      return real(a.real + b.real);
  case SubF:      return real(a.real - b.real);
  case MulF:      return real(a.real * b.real);
  case DivF:      return real(a.real / b.real);
  case NegF:      return real(-a.real);
  case MaxF:      return real(getExtremum(a.real, b.real, 1));
  case MinF:      return real(getExtremum(a.real, b.real, -1));
  case RoundF:    return real(a.real);
  case SIToFP:    return real(static_cast<double>(bits(a).getSExtValue()));
  case UIToFP:    return real(static_cast<double>(bits(a).getZExtValue()));
  case Abs:       return real(std::abs(a.real));
  case Exp:       return real(std::exp(a.real));
  case Log:       return real(std::log(a.real));
  case Log1p:     return real(std::log1p(a.real));
  case Sqrt:      return real(std::sqrt(a.real));
  case Rsqrt:     return real(1 / std::sqrt(a.real));
  case Tanh:      return real(std::tanh(a.real));
  case Erf:       return real(std::erf(a.real));
  case AddI:      return integer(raw(a) + raw(b));
  case SubI:      return integer(raw(a) - raw(b));
  case MulI:      return integer(raw(a) * raw(b));
  case DivI:      return integer(divide(a.integer, b.integer, false));
  case FloorDivI: return integer(divide(a.integer, b.integer, true));
  case MaxI:      return bits(a).sgt(bits(b)) ? a : b;
  case MinI:      return bits(a).slt(bits(b)) ? a : b;
  case And:       return integer(raw(a) & raw(b));
  case Or:        return integer(raw(a) | raw(b));
  case Xor:       return integer(raw(a) ^ raw(b));
  case ExtSI:     return integer(bits(a).getSExtValue());
  case ExtUI:     return integer(bits(a).getZExtValue());
  case TruncI:    return integer(raw(a));
  case FPToSI:    return integer(truncateToInteger(a.real, type));
  }
  // clang-format on
  llvm_unreachable("every opcode has a case");
}

void ScalarProgram::run(function_ref<void(Operation *)> other) {
  for (const Instruction &instruction : instructions) {
    const auto operand = [&](int number) {
      return slots[instruction.operands[number]].real;
    };
    if (instruction.opcode == Opcode::Abs)
      branches.addOrder(operand(0), 0);
    if (instruction.opcode == Opcode::MaxF ||
        instruction.opcode == Opcode::MinF)
      branches.addOrder(operand(0), operand(1));
    if (instruction.opcode == Opcode::Other)
      other(instruction.op);
    else
      slots[instruction.result] = evaluate(instruction);
  }
}

} // namespace mlir::gf
