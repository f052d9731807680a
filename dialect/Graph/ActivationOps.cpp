#include "dialect/Interfaces/OpDefinitions.h"

#include <cmath>
#include <numbers>

#define GET_OP_CLASSES
#include "dialect/Graph/ActivationOps.cpp.inc"

namespace mlir::gf {

void GfDialect::registerActivationOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Graph/ActivationOps.cpp.inc"
      >();
}

// tanh

Value TanhOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::TanhOp>(operands[0]);
}

void TanhOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.wide(getResult());
  Value y = getUnroundedResult(g, *this);
  grads.add(getX(), g.mul(dy, g.sub(1, g.mul(y, y))));
}

// erf

Value ErfOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::ErfOp>(operands[0]);
}

void ErfOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.wide(getResult());
  Value x = g.widen(getX());
  Value bell = g.exp(g.neg(g.mul(x, x)));
  grads.add(getX(), g.mul(dy, g.mul(bell, 2 * std::numbers::inv_sqrtpi)));
}

// sigmoid

static Value buildSigmoid(const ScalarBuilder &s, Value x) {
  Value one = s.real(1);
  Value decay = s.create<math::ExpOp>(s.create<arith::NegFOp>(x));
  return s.create<arith::DivFOp>(one, s.create<arith::AddFOp>(one, decay));
}

Value SigmoidOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return buildSigmoid(s, operands[0]);
}

void SigmoidOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.wide(getResult());
  Value y = getUnroundedResult(g, *this);
  grads.add(getX(), g.mul(dy, g.mul(y, g.sub(1, y))));
}

// silu

Value SiluOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<arith::MulFOp>(operands[0], buildSigmoid(s, operands[0]));
}

void SiluOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value x = g.widen(getX());
  Value s = g.sigmoid(x);
  Value scaled = g.mul(grads.wide(getResult()), s);
  grads.add(getX(), g.mul(scaled, g.add(1, g.mul(x, g.sub(1, s)))));
}

// softplus

Value SoftplusOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  // From there on the two agree in f32, and e^x would soon overflow.
  constexpr double kLinear = 20;
  Value x = operands[0];
  Value isLinear =
      s.create<arith::CmpFOp>(arith::CmpFPredicate::OGT, x, s.real(kLinear));
  return s.create<arith::SelectOp>(
      isLinear, x, s.create<math::Log1pOp>(s.create<math::ExpOp>(x)));
}

void SoftplusOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.wide(getResult());
  grads.add(getX(), g.mul(dy, g.sigmoid(g.widen(getX()))));
}

// relu

Value ReluOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<arith::MaximumFOp>(operands[0], s.real(0));
}

void ReluOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.of(getResult());
  grads.add(getX(), g.select(g.compare(getX(), Predicate::le, 0), 0, dy));
}

// clamp

LogicalResult ClampOp::verify() {
  if (!getMin() && !getMax())
    return emitOpError("expected 'min' or 'max', found neither");
  if (std::isnan(getMin().value_or(0)) || std::isnan(getMax().value_or(0)))
    return emitOpError("expected 'min' and 'max' to be numbers, found NaN");
  return success();
}

Value ClampOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  Value x = operands[0];
  if (std::optional<double> min = getMin())
    x = s.create<arith::MaximumFOp>(x, s.real(*min));
  if (std::optional<double> max = getMax())
    x = s.create<arith::MinimumFOp>(x, s.real(*max));
  return x;
}

void ClampOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value x = g.widen(getX());
  Value dx = grads.of(getResult());
  if (std::optional<double> min = getMin())
    dx = g.select(g.compare(x, Predicate::ge, *min), dx, 0);
  if (std::optional<double> max = getMax())
    dx = g.select(g.compare(x, Predicate::le, *max), dx, 0);
  grads.add(getX(), dx);
}

// gelu

void GeluOp::stateRules(Rules &rules) { rules.uniform(); }

SmallVector<Value> GeluOp::decompose(GraphBuilder &g) {
  using std::numbers::sqrt2;
  Value x = g.widen(getX());
  Value curve;
  if (getApproximate()) {
    Value cubic = g.add(x, g.mul(g.mul(g.mul(x, x), x), 0.044715));
    curve = g.unary<TanhOp>(g.mul(cubic, sqrt2 * std::numbers::inv_sqrtpi));
  } else {
    curve = g.unary<ErfOp>(g.mul(x, 1 / sqrt2));
  }
  Value half = g.mul(x, 0.5);
  return {g.convert(g.mul(half, g.add(curve, 1)), getElementType(getX()))};
}

// swiglu

void SwigluOp::stateRules(Rules &rules) {
  Named gate{"gate", getGate()};
  rules.sameType({"up", getUp()}, gate);
  rules.sameType({"result", getResult()}, gate);
}

SmallVector<Value> SwigluOp::decompose(GraphBuilder &g) {
  return {g.mul(g.unary<SiluOp>(getGate()), getUp())};
}

// silu_mul

void SiluMulOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, result{"result", getResult()};
  rules.hasLastAxis(x);
  int64_t width = x[-1].getStaticOr(0);
  rules.require(width % 2 == 0, "the last axis of 'x' to be even", width);
  rules.sameElements(result, x);
  Extent half = rules.divide(x[-1], 2, result[-1]);
  rules.shape(result, x.with(-1, {half.size, "half of 'x'"}));
}

SmallVector<Value> SiluMulOp::decompose(GraphBuilder &g) {
  int64_t axis = getRank(getX()) - 1;
  Size half = getSize(getResult(), axis);
  Value gate = g.slice(getX(), axis, 0, half);
  Value up = g.slice(getX(), axis, half, half * 2);
  return {g.create<SwigluOp>(getType(), gate, up)};
}

// dropout

void DropoutOp::stateRules(Rules &rules) {
  rules.requireReal(0 <= getP() && getP() <= 1, "'p' in [0, 1]", getP());
  rules.rank({"seed", getSeed()}, 0);
  rules.sameType({"result", getResult()}, {"x", getX()});
}

SmallVector<Value> DropoutOp::decompose(GraphBuilder &g) {
  if (getP() == 0)
    return {getX()};
  // Each axis adds its term on its own, so a row's share is computed once.
  const SmallVector<Size> sizes = getSizes(getX());
  Value place = g.integer(0, g.i64());
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    SmallVector<Size> along(sizes.size(), 1);
    along[axis] = size;
    Value own = g.convert(g.iota(along, static_cast<int64_t>(axis)), g.i64());
    place = axis == 0 ? own : g.add(g.mul(place, g.size(size, g.i64())), own);
  }
  Value draw = g.create<RandomOp>(g.open(g.f32()), getSeed(), place);
  Value scaled = g.mul(g.widen(getX()), getP() < 1 ? 1 / (1 - getP()) : 0);
  return {g.select(g.compare(draw, Predicate::ge, getP()),
                   g.convert(scaled, getElementType(getX())), 0)};
}

} // namespace mlir::gf
