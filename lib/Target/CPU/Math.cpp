#include "lib/Target/CPU/Math.h"

#include "llvm/IR/Module.h"

#include <limits>
#include <numbers>

namespace mlir::gf::native {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int kMantissaBits = 23;
/// ln 2 in two parts. The first is short, so its product with an exponent is
/// exact.
constexpr double kLn2High = 355.0 / 512;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;

/// Adding one of these leaves the nearest integer in the low bits.
constexpr float kRounder = 0x1.8p23F;
constexpr double kWideRounder = 0x1.8p52;
constexpr int kWideMantissaBits = 52;

/// An f32 or f64 value, with operators that emit instructions.
struct Real {
  IrBuilder &ir;
  llvm::Value *value;

  Real with(llvm::Value *other) const { return {ir, other}; }
  Real constant(double number) const {
    return with(llvm::ConstantFP::get(value->getType(), number));
  }
  Real operator+(Real rhs) const {
    return with(ir.CreateFAdd(value, rhs.value));
  }
  Real operator-(Real rhs) const {
    return with(ir.CreateFSub(value, rhs.value));
  }
  Real operator*(Real rhs) const {
    return with(ir.CreateFMul(value, rhs.value));
  }
  Real operator/(Real rhs) const {
    return with(ir.CreateFDiv(value, rhs.value));
  }
  Real operator+(double rhs) const { return *this + constant(rhs); }
  Real operator*(double rhs) const { return *this * constant(rhs); }

  llvm::Value *isBelow(double bound) const {
    return ir.CreateFCmpOLT(value, constant(bound).value);
  }
  llvm::Value *equals(double number) const {
    return ir.CreateFCmpOEQ(value, constant(number).value);
  }
  Real abs() const {
    return with(ir.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value));
  }
  Real widen() const {
    return with(ir.CreateFPExt(value, like(ir.getDoubleTy())));
  }
  Real narrow() const {
    return with(ir.CreateFPTrunc(value, like(ir.getFloatTy())));
  }
  llvm::Type *like(llvm::Type *element) const {
    return value->getType()->getWithNewType(element);
  }
  llvm::Value *bits() const {
    return ir.CreateBitCast(
        value, like(ir.getIntNTy(value->getType()->getScalarSizeInBits())));
  }
  llvm::Value *bitsOf(double number) const { return constant(number).bits(); }
  Real fromBits(llvm::Value *pattern) const {
    return with(ir.CreateBitCast(pattern, value->getType()));
  }
};

Real select(llvm::Value *condition, Real chosen, Real otherwise) {
  return chosen.with(
      chosen.ir.CreateSelect(condition, chosen.value, otherwise.value));
}

/// Fused where the host can.
Real mulAdd(Real lhs, Real rhs, Real addend) {
  return lhs.with(lhs.ir.CreateIntrinsic(llvm::Intrinsic::fmuladd,
                                         {lhs.value->getType()},
                                         {lhs.value, rhs.value, addend.value}));
}

/// `coefficients` start with the constant one.
Real polynomial(Real x, llvm::ArrayRef<double> coefficients) {
  llvm::Value *sum = x.constant(coefficients.back()).value;
  for (const double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = mulAdd(x.with(sum), x, x.constant(coefficient)).value;
  return x.with(sum);
}

/// The first `count` terms of the series of e^x.
llvm::SmallVector<double> getExpSeries(int count) {
  llvm::SmallVector<double> coefficients{1};
  double factorial = 1;
  for (int n = 1; n < count; ++n)
    coefficients.push_back(1 / (factorial *= n));
  return coefficients;
}

/// 2^n e^rest, where `rounded` is n + kRounder and `rest` is within ln 2 / 2.
Real scaledExp(Real rounded, Real rest) {
  IrBuilder &ir = rest.ir;
  const Real series = polynomial(rest, getExpSeries(8));
  // 2^n may be no f32 while the result is one, so it is applied in halves.
  llvm::Value *exponent = ir.CreateSub(rounded.bits(), rest.bitsOf(kRounder));
  llvm::Value *half = ir.CreateAShr(exponent, 1);
  const auto twoTo = [&](llvm::Value *power) {
    return rest.fromBits(
        ir.CreateAdd(ir.CreateShl(power, kMantissaBits), rest.bitsOf(1)));
  };
  const Real partly = series * twoTo(half);
  return partly * twoTo(ir.CreateSub(exponent, half));
}

/// sin(x + shift * pi). It is computed in f64, where subtracting a multiple of
/// pi leaves enough digits. Past 2^24 the library's `name` takes over.
llvm::Value *emitShiftedSine(Real given, double shift, llvm::StringRef name) {
  IrBuilder &ir = given.ir;
  // The first part of pi is short, so its product with a multiple is exact. The
  // last term is what an f64 leaves out of pi.
  constexpr double kPiHigh = 0x1.921fb4p1;
  constexpr double kPiLow = std::numbers::pi - kPiHigh + 1.2246467991473532e-16;
  const Real x = given.widen();
  const Real rounded =
      mulAdd(x, x.constant(std::numbers::inv_pi), x.constant(shift)) +
      kWideRounder;
  const Real multiple = rounded + -kWideRounder + -shift;
  const Real rest = mulAdd(multiple, x.constant(-kPiLow),
                           mulAdd(multiple, x.constant(-kPiHigh), x));
  llvm::SmallVector<double> series;
  for (const auto [n, term] : llvm::enumerate(getExpSeries(14)))
    if (n % 2 == 1)
      series.push_back(n % 4 == 1 ? term : -term);
  const Real sine = rest * polynomial(rest * rest, series);
  // An odd multiple flips the sign.
  llvm::Value *flip = ir.CreateShl(rounded.bits(), 63);
  const Real near = x.fromBits(ir.CreateXor(sine.bits(), flip)).narrow();

  llvm::Value *isFar =
      ir.CreateFCmpOGE(given.abs().value, given.constant(0x1p24).value);
  llvm::Value *result = gradfuse::cpu::createLocal(ir, given.value->getType());
  ir.CreateStore(near.value, result);
  gradfuse::cpu::emitIf(
      ir, isFar->getType()->isVectorTy() ? ir.CreateOrReduce(isFar) : isFar,
      [&] {
        const Real far = given.with(emitLibraryCall(ir, name, given.value));
        ir.CreateStore(select(isFar, far, near).value, result);
      });
  return ir.CreateLoad(given.value->getType(), result);
}

/// ln x for an f64 that holds an f32 of at least 0, to 12 digits.
Real wideLog(Real x) {
  IrBuilder &ir = x.ir;
  // x = m * 2^e, with m between the roots of 1/2 and 2.
  llvm::Value *e =
      ir.CreateAShr(ir.CreateSub(x.bits(), x.bitsOf(std::numbers::sqrt2 / 2)),
                    kWideMantissaBits);
  const Real m =
      x.fromBits(ir.CreateSub(x.bits(), ir.CreateShl(e, kWideMantissaBits)));
  const Real s = (m + -1) / (m + 1);
  const Real ofM = s * polynomial(s * s, {2, 2. / 3, 2. / 5, 2. / 7, 2. / 9,
                                          2. / 11, 2. / 13});
  const Real exponent = x.with(ir.CreateSIToFP(
      ir.CreateTrunc(e, x.like(ir.getInt32Ty())), x.value->getType()));
  const Real sum = mulAdd(exponent, x.constant(std::numbers::ln2), ofM);
  return select(x.equals(0), x.constant(-kInfinity),
                select(x.isBelow(kInfinity), sum, x));
}

/// e^x for an f64, to as many digits and over as wide a range as an f32 has.
Real wideExp(Real given) {
  IrBuilder &ir = given.ir;
  const Real x = given.with(emitClamp(ir, given.value, -110, 110));
  const Real rounded =
      mulAdd(x, x.constant(std::numbers::log2e), x.constant(kWideRounder));
  const Real rest =
      mulAdd(rounded + -kWideRounder, x.constant(-std::numbers::ln2), x);
  const Real scale = x.fromBits(ir.CreateAdd(
      ir.CreateShl(rounded.bits(), kWideMantissaBits), x.bitsOf(1)));
  return polynomial(rest, getExpSeries(10)) * scale;
}

} // namespace

llvm::Value *emitLibraryCall(IrBuilder &ir, llvm::StringRef name,
                             llvm::ArrayRef<llvm::Value *> operands) {
  const llvm::SmallVector<llvm::Type *> floats(operands.size(),
                                               ir.getFloatTy());
  const llvm::FunctionCallee function =
      ir.GetInsertBlock()->getModule()->getOrInsertFunction(
          name, llvm::FunctionType::get(ir.getFloatTy(), floats, false));
  auto *type = llvm::dyn_cast<llvm::FixedVectorType>(operands[0]->getType());
  if (!type)
    return ir.CreateCall(function, operands);
  llvm::Value *result = llvm::PoisonValue::get(type);
  for (unsigned lane = 0; lane < type->getNumElements(); ++lane) {
    llvm::SmallVector<llvm::Value *> scalars;
    for (llvm::Value *operand : operands)
      scalars.push_back(ir.CreateExtractElement(operand, lane));
    result =
        ir.CreateInsertElement(result, ir.CreateCall(function, scalars), lane);
  }
  return result;
}

llvm::Value *emitClamp(IrBuilder &ir, llvm::Value *x, double low, double high) {
  const Real real{ir, x};
  const Real raised = select(real.isBelow(low), real.constant(low), real);
  const Real top = real.constant(high);
  return select(ir.CreateFCmpOGT(raised.value, top.value), top, raised).value;
}

llvm::Value *emitExp(IrBuilder &ir, llvm::Value *value) {
  // Beyond these bounds the result is 0 or infinite. The 0 is not computed,
  // since some processors take a hundred cycles over an underflow.
  const Real given{ir, value};
  llvm::Value *isZero = given.isBelow(-104);
  const Real x = select(isZero, given.constant(0),
                        given.with(emitClamp(ir, value, -kInfinity, 89)));
  const Real rounded =
      mulAdd(x, x.constant(std::numbers::log2e), x.constant(kRounder));
  const Real n = rounded + -kRounder;
  const Real rest =
      mulAdd(n, x.constant(-kLn2Low), mulAdd(n, x.constant(-kLn2High), x));
  return select(isZero, x.constant(0), scaledExp(rounded, rest)).value;
}

llvm::Value *emitExp2(IrBuilder &ir, llvm::Value *value) {
  const Real given{ir, value};
  llvm::Value *isZero = given.isBelow(-150);
  const Real x = select(isZero, given.constant(0),
                        given.with(emitClamp(ir, value, -kInfinity, 129)));
  const Real rounded = x + kRounder;
  const Real rest = (x - (rounded + -kRounder)) * std::numbers::ln2;
  return select(isZero, x.constant(0), scaledExp(rounded, rest)).value;
}

llvm::Value *emitExpm1(IrBuilder &ir, llvm::Value *value) {
  const Real x{ir, value};
  // Near 0, where subtracting 1 cancels, the series takes over.
  const Real small =
      x * polynomial(x, llvm::ArrayRef<double>(getExpSeries(12)).drop_front());
  return select(x.abs().isBelow(1), small, x.with(emitExp(ir, value)) + -1)
      .value;
}

llvm::Value *emitSin(IrBuilder &ir, llvm::Value *value) {
  return emitShiftedSine({ir, value}, 0, "sinf");
}

llvm::Value *emitCos(IrBuilder &ir, llvm::Value *value) {
  return emitShiftedSine({ir, value}, 0.5, "cosf");
}

llvm::Value *emitPow(IrBuilder &ir, llvm::Value *base, llvm::Value *exponent) {
  const Real x{ir, base};
  llvm::Value *whole = exponent;
  llvm::Value *isUndefined =
      llvm::ConstantInt::getFalse(x.like(ir.getInt1Ty()));
  const bool isReal = exponent->getType()->isFPOrFPVectorTy();
  if (isReal) {
    // From 2^24 on, every f32 is an even integer.
    const Real given{ir, exponent};
    const Real small =
        select(given.abs().isBelow(0x1p24), given, x.constant(0));
    whole = ir.CreateFPToSI(small.value, x.like(ir.getInt32Ty()));
    llvm::Value *hasFraction =
        ir.CreateFCmpONE(ir.CreateSIToFP(whole, base->getType()), small.value);
    whole = ir.CreateSelect(
        hasFraction, llvm::Constant::getNullValue(whole->getType()), whole);
    isUndefined =
        ir.CreateAnd({hasFraction, x.isBelow(0), x.abs().isBelow(kInfinity)});
  }
  const Real y =
      isReal ? x.with(exponent).widen()
             : x.with(ir.CreateSIToFP(exponent, x.like(ir.getDoubleTy())));
  // These are 1 even where the product below is 0 times infinity, or NaN.
  llvm::Value *isOne =
      ir.CreateOr({y.equals(0), x.equals(1),
                   ir.CreateAnd(x.equals(-1), y.abs().equals(kInfinity))});
  const Real magnitude = select(isOne, x.constant(1),
                                wideExp(y * wideLog(x.abs().widen())).narrow());
  llvm::Value *isOdd = ir.CreateTrunc(whole, x.like(ir.getInt1Ty()));
  const Real power = select(
      isOdd, x.with(ir.CreateCopySign(magnitude.value, base)), magnitude);
  return select(isUndefined, x.constant(kNan), power).value;
}

llvm::Value *emitLog(IrBuilder &ir, llvm::Value *value) {
  const Real x{ir, value};
  llvm::Value *isSubnormal = x.isBelow(std::numeric_limits<float>::min());
  llvm::Value *bits = select(isSubnormal, x * 0x1p23, x).bits();
  // x = m * 2^e, with m between the roots of 1/2 and 2.
  llvm::Value *exponent = ir.CreateAShr(
      ir.CreateSub(bits, x.bitsOf(std::numbers::sqrt2_v<float> / 2)),
      kMantissaBits);
  const Real m =
      x.fromBits(ir.CreateSub(bits, ir.CreateShl(exponent, kMantissaBits)));
  const Real scaled = x.with(ir.CreateSIToFP(exponent, value->getType()));
  const Real e = select(isSubnormal, scaled + -kMantissaBits, scaled);
  // ln m = 2 artanh s.
  const Real below = m + -1;
  const Real s = below / (m + 1);
  const Real ofM = s * polynomial(s * s, {2, 2. / 3, 2. / 5, 2. / 7, 2. / 9});
  const Real sum =
      mulAdd(e, x.constant(kLn2High), mulAdd(e, x.constant(kLn2Low), ofM));
  const Real ofPositive = select(x.isBelow(kInfinity), sum, x);
  const Real ofZero = select(x.equals(0), x.constant(-kInfinity), ofPositive);
  return select(x.isBelow(0), x.constant(kNan), ofZero).value;
}

llvm::Value *emitLog1p(IrBuilder &ir, llvm::Value *value) {
  const Real x{ir, value};
  const Real sum = x + 1;
  // The quotient makes up for the rounding of the sum.
  const Real correction = x / (sum + -1);
  const Real result = x.with(emitLog(ir, sum.value)) * correction;
  llvm::Value *isOne = sum.equals(1);
  return select(ir.CreateOr(isOne, sum.equals(kInfinity)), x, result).value;
}

llvm::Value *emitTanh(IrBuilder &ir, llvm::Value *value) {
  const Real x = Real{ir, value}.abs();
  const Real square = x * x;
  const Real decay = x.with(emitExp(ir, (x * -2).value));
  // Near 0, where 1 - decay cancels, Lambert's continued fraction takes over.
  llvm::Value *isSmall = x.isBelow(0.6);
  const Real odd = x * polynomial(square, {1, 1. / 9, 1. / 945});
  const Real even = polynomial(square, {1, 4. / 9, 1. / 63});
  const Real top = select(isSmall, odd, x.constant(1) - decay);
  return ir.CreateCopySign((top / select(isSmall, even, decay + 1)).value,
                           value);
}

llvm::Value *emitErf(IrBuilder &ir, llvm::Value *value) {
  // From 4 on, the result rounds to 1.
  const Real x{ir, emitClamp(ir, Real{ir, value}.abs().value, 0, 4)};
  llvm::SmallVector<double> taylor;
  double term = 2 * std::numbers::inv_sqrtpi;
  for (int n = 0; n <= 10; ++n) {
    taylor.push_back(term / (2 * n + 1));
    term /= -(n + 1);
  }
  const Real small = x * polynomial(x * x, taylor);
  // A least-squares fit of ln erfc on [1, 4], weighted by erfc.
  const Real logRest =
      polynomial(x + -1, {-1.84960568, -2.63895345, -0.843281567, -0.0408437103,
                          0.00880009122, -0.00106007955});
  const Real large = x.constant(1) - x.with(emitExp(ir, logRest.value));
  return ir.CreateCopySign(select(x.isBelow(1), small, large).value, value);
}

llvm::Value *emitRoundToBf16(IrBuilder &ir, llvm::Value *value) {
  const Real x{ir, value};
  llvm::Value *bits = x.bits();
  llvm::Value *isOdd = ir.CreateAnd(ir.CreateLShr(bits, 16), 1);
  llvm::Value *raised =
      ir.CreateAdd(ir.CreateAdd(bits, isOdd),
                   llvm::ConstantInt::get(bits->getType(), 0x7fff));
  const Real rounded = x.fromBits(ir.CreateAnd(raised, 0xffff0000U));
  return select(ir.CreateFCmpUNO(value, value), x.constant(kNan), rounded)
      .value;
}

} // namespace mlir::gf::native
