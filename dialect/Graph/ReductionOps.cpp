#include "dialect/Interfaces/OpDefinitions.h"

#include <cmath>

#define GET_OP_CLASSES
#include "dialect/Graph/ReductionOps.cpp.inc"

namespace mlir::gf {

void GfDialect::registerReductionOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Graph/ReductionOps.cpp.inc"
      >();
}

/// Gives a value of the result's shape the reduced axes back, as 1s.
template <typename Op>
static Value restoreAxes(GraphBuilder &g, Op op, Value reduced) {
  SmallVector<Size> sizes = getSizes(op.getX());
  for (int64_t axis : op.getAxes())
    sizes[axis] = 1;
  return g.reshape(reduced, sizes);
}

// sum

float SumOp::getIdentity() { return 0; }

Value SumOp::buildCombiner(ScalarBuilder &s, Value lhs, Value rhs) {
  return s.create<arith::AddFOp>(lhs, rhs);
}

void SumOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.of(getResult());
  if (getRank(dy) != 0)
    dy = restoreAxes(g, *this, dy);
  grads.add(getX(), g.broadcast(dy, getSizes(getX())));
}

// mean

static Value buildMean(GraphBuilder &g, Value x, ArrayRef<int64_t> axes,
                       bool keepDims) {
  Size count = 1;
  for (int64_t axis : axes)
    count = count * getSize(x, axis);
  return g.divideByCount(g.sum(x, axes, keepDims), count);
}

SmallVector<Value> MeanOp::decompose(GraphBuilder &g) {
  Value mean = buildMean(g, g.widen(getX()), getAxes(), getKeepDims());
  return {g.convert(mean, getElementType(getResult()))};
}

// max

/// The elements that equal the result share its gradient.
template <typename Op>
static void buildExtremumVjp(GraphBuilder &g, Gradients &grads, Op op) {
  Value dy = restoreAxes(g, op, grads.wide(op.getResult()));
  Value wins = g.widen(
      g.compare(op.getX(), Predicate::eq, restoreAxes(g, op, op.getResult())));
  Value share = g.div(dy, g.sum(wins, op.getAxes(), /*keepDims=*/true));
  grads.add(op.getX(), g.mul(wins, share));
}

float MaxOp::getIdentity() { return -INFINITY; }

Value MaxOp::buildCombiner(ScalarBuilder &s, Value lhs, Value rhs) {
  return s.create<arith::MaximumFOp>(lhs, rhs);
}

void MaxOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  buildExtremumVjp(g, grads, *this);
}

// min

float MinOp::getIdentity() { return INFINITY; }

Value MinOp::buildCombiner(ScalarBuilder &s, Value lhs, Value rhs) {
  return s.create<arith::MinimumFOp>(lhs, rhs);
}

void MinOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  buildExtremumVjp(g, grads, *this);
}

// cumsum

void CumsumOp::stateRules(Rules &rules) {
  rules.hasAxis({"x", getX()}, getAxis());
  rules.uniform();
}

void CumsumOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.of(getResult());
  grads.add(getX(),
            g.create<CumsumOp>(dy.getType(), dy, getAxis(), !getReverse()));
}

// softmax_stats

void SoftmaxStatsOp::stateRules(Rules &rules) {
  Named x{"x", getX()};
  rules.hasLastAxis(x);
  rules.shape({"max", getMax()}, x.with(-1, 1));
  rules.shape({"sum", getSum()}, x.with(-1, 1));
}

IndexingMap SoftmaxStatsOp::getIndexingMap(OpOperand &) {
  return getIdentityMapExcept(getX(), -1, AxisMap::whole());
}

bool SoftmaxStatsOp::isDifferentiable(unsigned resultNumber) {
  return getResult(resultNumber) == getSum();
}

void SoftmaxStatsOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dsum = grads.of(getSum());
  grads.add(getX(), g.mul(dsum, g.exp(g.sub(getX(), getMax()))));
}

static std::pair<Value, Value> buildStats(GraphBuilder &g, Value x) {
  SoftmaxStatsOp stats = g.softmaxStats(x);
  return {stats.getMax(), stats.getSum()};
}

// softmax

void SoftmaxOp::stateRules(Rules &rules) {
  rules.hasLastAxis({"x", getX()});
  rules.uniform();
}

SmallVector<Value> SoftmaxOp::decompose(GraphBuilder &g) {
  Value x = g.widen(getX());
  auto [max, sum] = buildStats(g, x);
  return {g.convert(g.div(g.exp(g.sub(x, max)), sum), getElementType(getX()))};
}

// log_softmax

void LogSoftmaxOp::stateRules(Rules &rules) {
  rules.hasLastAxis({"x", getX()});
  rules.uniform();
}

SmallVector<Value> LogSoftmaxOp::decompose(GraphBuilder &g) {
  Value x = g.widen(getX());
  auto [max, sum] = buildStats(g, x);
  // x - (max + log(sum)) would lose the logarithm's low bits to a large max.
  Value shifted = g.sub(x, max);
  return {g.convert(g.sub(shifted, g.log(sum)), getElementType(getX()))};
}

// logsumexp

void LogSumExpOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, result{"result", getResult()};
  if (!rules.hasLastAxis(x))
    return;
  rules.sameElements(result, x);
  rules.shape(result, ArrayRef<Extent>(x.getExtents()).drop_back());
}

SmallVector<Value> LogSumExpOp::decompose(GraphBuilder &g) {
  auto [max, sum] = buildStats(g, g.widen(getX()));
  Value y = g.reshape(g.add(max, g.log(sum)), getSizes(getResult()));
  return {g.convert(y, getElementType(getX()))};
}

// rms_norm and layer_norm

template <typename Op>
static void stateNormRules(Op op, Rules &rules) {
  Named x{"x", op.getX()};
  rules.hasLastAxis(x);
  rules.shape({"weight", op.getWeight()}, {x[-1]});
  rules.sameType({"result", op.getResult()}, x);
  rules.requireReal(std::isfinite(op.getEpsilon()) && op.getEpsilon() >= 0,
                    "a finite 'epsilon' of 0 or more", op.getEpsilon());
}

static Value buildRowMean(GraphBuilder &g, Value x) {
  return buildMean(g, x, {getRank(x) - 1}, /*keepDims=*/true);
}

template <typename Op>
static Value buildNorm(GraphBuilder &g, Op op, Value x) {
  Value power = g.add(buildRowMean(g, g.mul(x, x)), op.getEpsilon());
  Value normal = g.mul(x, g.unary<RsqrtOp>(power));
  return g.mul(normal, g.widen(op.getWeight()));
}

void RmsNormOp::stateRules(Rules &rules) { stateNormRules(*this, rules); }

SmallVector<Value> RmsNormOp::decompose(GraphBuilder &g) {
  return {
      g.convert(buildNorm(g, *this, g.widen(getX())), getElementType(getX()))};
}

void LayerNormOp::stateRules(Rules &rules) {
  stateNormRules(*this, rules);
  if (getBias())
    rules.shape({"bias", getBias()}, {Named{"x", getX()}[-1]});
}

SmallVector<Value> LayerNormOp::decompose(GraphBuilder &g) {
  Value x = g.widen(getX());
  Value y = buildNorm(g, *this, g.sub(x, buildRowMean(g, x)));
  if (getBias())
    y = g.add(y, g.widen(getBias()));
  return {g.convert(y, getElementType(getX()))};
}

} // namespace mlir::gf
