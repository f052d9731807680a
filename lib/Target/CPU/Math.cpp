#include "lib/Target/CPU/Math.h"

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

/// An f32 value, with operators that emit instructions.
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
  llvm::Value *bits() const {
    return ir.CreateBitCast(value,
                            value->getType()->getWithNewType(ir.getInt32Ty()));
  }
  llvm::Value *bitsOf(float number) const { return constant(number).bits(); }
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

} // namespace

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
  // Adding this leaves the nearest integer in the low bits.
  constexpr float kRounder = 0x1.8p23F;
  const Real rounded =
      mulAdd(x, x.constant(std::numbers::log2e), x.constant(kRounder));
  const Real n = rounded + -kRounder;
  const Real rest =
      mulAdd(n, x.constant(-kLn2Low), mulAdd(n, x.constant(-kLn2High), x));
  const Real series = polynomial(
      rest, {1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040});
  // 2^n may be no f32 while the result is one, so it is applied in halves.
  llvm::Value *exponent = ir.CreateSub(rounded.bits(), x.bitsOf(kRounder));
  llvm::Value *half = ir.CreateAShr(exponent, 1);
  const auto twoTo = [&](llvm::Value *power) {
    return x.fromBits(
        ir.CreateAdd(ir.CreateShl(power, kMantissaBits), x.bitsOf(1)));
  };
  const Real partly = series * twoTo(half);
  return select(isZero, x.constant(0),
                partly * twoTo(ir.CreateSub(exponent, half)))
      .value;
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
