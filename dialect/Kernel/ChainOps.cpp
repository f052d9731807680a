#include "dialect/Kernel/ChainOps.h"

#include "dialect/Interfaces/OpDefinitions.h"

#define GET_OP_CLASSES
#include "dialect/Kernel/ChainOps.cpp.inc"

namespace mlir::gf {

void GfkDialect::registerChainOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Kernel/ChainOps.cpp.inc"
      >();
}

static bool stateWidth(Rules &rules, const Named &matrices) {
  return rules.hasAxis(matrices, 1) &&
         rules.require(isChainWidth(matrices[-1].getStaticOr(0)),
                       "'" + matrices.name +
                           "' to have a static width that is a multiple of 8 "
                           "and at most 256");
}

/// `tensor` has `rows` by `columns`, and each batch axis of `whole` or a 1.
static void statePart(Rules &rules, const Named &tensor, const Named &whole,
                      const Extent &rows, const Extent &columns) {
  if (!rules.rank(tensor, whole.getRank()))
    return;
  for (const int64_t axis : llvm::seq(whole.getRank() - 2))
    if (tensor[axis].size != 1)
      rules.equal(tensor[axis], whole[axis]);
  rules.equal(tensor[-2], rows);
  rules.equal(tensor[-1], columns);
}

// scores

Value buildScores(GraphBuilder &g, Value lhs, Value rhs) {
  return g.create<ScoresOp>(g.open(g.f32()), lhs, rhs);
}

void ScoresOp::stateRules(Rules &rules) {
  Named lhs{"lhs", getLhs()}, rhs{"rhs", getRhs()};
  rules.sameElements(rhs, lhs);
  if (!stateWidth(rules, lhs) || !rules.rank(rhs, lhs.getRank()))
    return;
  rules.equal(rhs[-1], lhs[-1]);
  SmallVector<Extent> extents =
      rules.broadcastExtents({lhs, rhs}, /*ignoredAxes=*/2);
  extents.append({lhs[-2], rhs[-2]});
  rules.shape({"result", getResult()}, extents);
}

void ScoresOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value ds = grads.of(getResult());
  grads.add(getRhs(), buildWeigh(g, ds, getLhs(), true, getRhs()));
  grads.add(getLhs(), buildWeigh(g, ds, getRhs(), false, getLhs()));
}

// weigh

Value buildWeigh(GraphBuilder &g, Value weights, Value values, bool transposed,
                 Value like) {
  SmallVector<Size> sizes = getBatch(like);
  sizes.append({getSize(weights, transposed ? -1 : -2), getSize(values, -1)});
  return g.create<WeighOp>(getTensorType(sizes, g.f32()), weights, values,
                           transposed);
}

void WeighOp::stateRules(Rules &rules) {
  Named weights{"weights", getWeights()}, values{"values", getValues()},
      result{"result", getResult()};
  if (!rules.hasAxis(weights, 1) || !stateWidth(rules, values))
    return;
  const bool flip = getTransposed();
  statePart(rules, values, weights, weights[flip ? -2 : -1], values[-1]);
  statePart(rules, result, weights, weights[flip ? -1 : -2], values[-1]);
  rules.sameElementsOrF32(result, values);
}

void WeighOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value values = getValues();
  Value dy = g.convert(grads.of(getResult()), getElementType(values));
  grads.add(values, buildWeigh(g, getWeights(), dy, !getTransposed(), values));
  Value dw =
      getTransposed() ? buildScores(g, values, dy) : buildScores(g, dy, values);
  grads.add(getWeights(), g.broadcast(dw, getSizes(getWeights())));
}

// softmax_weigh

SoftmaxWeighOp buildSoftmaxWeigh(GraphBuilder &g, Value logits, Value values,
                                 Value factor, Type elementType) {
  return g.create<SoftmaxWeighOp>(g.open(elementType), g.open(g.f32()),
                                  g.open(g.f32()), logits, values, factor);
}

void SoftmaxWeighOp::stateRules(Rules &rules) {
  Named logits{"logits", getLogits()}, values{"values", getValues()},
      result{"result", getResult()};
  if (!rules.hasAxis(logits, 1) || !stateWidth(rules, values))
    return;
  statePart(rules, values, logits, logits[-1], values[-1]);
  if (getFactor())
    rules.sameShape({"factor", getFactor()}, logits);
  rules.shape(result, logits.with(-1, values[-1]));
  rules.sameElementsOrF32(result, values);
  rules.shape({"max", getMax()}, logits.with(-1, 1));
  rules.shape({"sum", getSum()}, logits.with(-1, 1));
}

bool SoftmaxWeighOp::isDifferentiable(unsigned resultNumber) {
  return getOperation()->getResult(resultNumber) != getMax();
}

// With e = exp(logits - max) and dp = dy values^T:
//
//   dlogits = e (dp factor / sum - <dy, y> / sum + dsum)
//
// A log-sum-exp in place of `max` and `sum` would lose the sum in a row that is
// all masked by a large finite number.
void SoftmaxWeighOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value values = getValues(), factor = getFactor();
  Value e = g.exp(g.sub(getLogits(), getMax()));
  Value dsum = grads.of(getSum());
  if (!grads.has(getResult()))
    return grads.add(getLogits(), g.mul(dsum, e));

  Value dy = g.convert(grads.of(getResult()), getElementType(values));
  Value shift = g.div(g.sum(g.mul(g.widen(dy), g.widen(getResult())),
                            {getRank(dy) - 1}, /*keepDims=*/true),
                      getSum());
  // A factor is rounded with the weight in forward, and not here.
  const bool cancelsExactly = factor || getElementType(values).isF32();
  if (dsum && !cancelsExactly)
    shift = g.sub(shift, dsum);
  Value scale = g.div(1, getSum());
  const auto withFactor = [&](Value x) {
    return factor ? g.mul(x, factor) : x;
  };
  Value p = g.mul(e, scale);
  grads.add(values, buildWeigh(g, withFactor(p), dy, true, values));
  Value dp = buildScores(g, dy, values);
  Value slope = g.sub(g.mul(withFactor(dp), scale), shift);
  // Where one column has all the weight, the two terms are one dot product,
  // summed in two orders. They must cancel as they do in softmax's own rule.
  if (cancelsExactly) {
    Value isAll = g.compare(p, Predicate::eq, 1);
    slope = g.mul(slope, g.select(isAll, g.scalar(0, g.f32()), 1));
    if (dsum)
      slope = g.add(slope, dsum);
  }
  grads.add(getLogits(), g.mul(e, slope));
  if (factor)
    grads.add(factor, g.mul(p, dp));
}

} // namespace mlir::gf
