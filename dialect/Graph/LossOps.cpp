#include "dialect/Graph/Indices.h"
#include "dialect/Interfaces/OpDefinitions.h"

#include <cmath>

#define GET_OP_CLASSES
#include "dialect/Graph/LossOps.cpp.inc"

namespace mlir::gf {

void GfDialect::registerLossOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Graph/LossOps.cpp.inc"
      >();
}

template <typename Op>
static void stateResultRules(Op op, Rules &rules, const Named &terms) {
  Named result{"result", op.getResult()};
  if (op.getReduction() == Reduction::none)
    rules.sameShape(result, terms);
  else
    rules.rank(result, 0);
}

template <typename Op>
static void statePairRules(Op op, Rules &rules) {
  Named prediction{"prediction", op.getPrediction()};
  rules.sameShape({"target", op.getTarget()}, prediction);
  stateResultRules(op, rules, prediction);
}

static Value reduce(GraphBuilder &g, Value terms, Reduction reduction) {
  if (reduction == Reduction::none)
    return terms;
  Value total = g.sumAll(terms);
  if (reduction == Reduction::sum)
    return total;
  return g.divideByCount(total, getNumElements(terms));
}

/// The transpose of `reduce`, up to a broadcast.
template <typename Op>
static Value getTermCotangent(GraphBuilder &g, Gradients &grads, Op op) {
  Value dy = grads.of(op.getResult());
  if (op.getReduction() != Reduction::mean)
    return dy;
  return g.divideByCount(dy, getNumElements(op.getPrediction()));
}

template <typename Op>
static Value buildDifference(GraphBuilder &g, Op op) {
  Value prediction = g.widen(op.getPrediction());
  return g.sub(prediction, g.widen(op.getTarget()));
}

// mse

void MseOp::stateRules(Rules &rules) { statePairRules(*this, rules); }

SmallVector<Value> MseOp::decompose(GraphBuilder &g) {
  Value difference = buildDifference(g, *this);
  return {reduce(g, g.mul(difference, difference), getReduction())};
}

// l1

void L1Op::stateRules(Rules &rules) { statePairRules(*this, rules); }

SmallVector<Value> L1Op::decompose(GraphBuilder &g) {
  return {reduce(g, g.abs(buildDifference(g, *this)), getReduction())};
}

// smooth_l1

void SmoothL1Op::stateRules(Rules &rules) {
  rules.requireReal(std::isfinite(getBeta()) && getBeta() >= 0,
                    "a finite 'beta' of 0 or more", getBeta());
  statePairRules(*this, rules);
}

SmallVector<Value> SmoothL1Op::decompose(GraphBuilder &g) {
  Value terms = g.abs(buildDifference(g, *this));
  if (static_cast<float>(getBeta()) > 0) {
    Value isNear = g.compare(terms, Predicate::lt, getBeta());
    // Squaring only what is near keeps an infinity out of the gradient.
    Value near = g.select(isNear, terms, 0);
    Value curve = g.mul(g.mul(g.div(near, getBeta()), near), 0.5);
    terms = g.select(isNear, curve, g.sub(terms, getBeta() / 2));
  }
  return {reduce(g, terms, getReduction())};
}

// bce

static Value buildClampedProbability(GraphBuilder &g, BceOp op) {
  return g.minimum(g.maximum(g.widen(op.getPrediction()), kBceMargin),
                   1 - kBceMargin);
}

void BceOp::stateRules(Rules &rules) { statePairRules(*this, rules); }

SmallVector<Value> BceOp::decompose(GraphBuilder &g) {
  Value q = buildClampedProbability(g, *this);
  Value t = g.widen(getTarget());
  Value positive = g.mul(t, g.log(q));
  Value logComplement = g.log1p(g.neg(q));
  Value negative = g.mul(g.sub(1, t), logComplement);
  return {reduce(g, g.neg(g.add(positive, negative)), getReduction())};
}

void BceOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = getTermCotangent(g, grads, *this);
  Value q = buildClampedProbability(g, *this);
  Value error = g.sub(q, g.widen(getTarget()));
  grads.add(getPrediction(), g.mul(dy, g.div(error, g.mul(q, g.sub(1, q)))));
  Value logComplement = g.log1p(g.neg(q));
  grads.add(getTarget(), g.mul(dy, g.sub(logComplement, g.log(q))));
}

// bce_with_logits

void BceWithLogitsOp::stateRules(Rules &rules) { statePairRules(*this, rules); }

SmallVector<Value> BceWithLogitsOp::decompose(GraphBuilder &g) {
  Value x = g.widen(getPrediction());
  Value product = g.mul(x, g.widen(getTarget()));
  Value linear = g.sub(g.unary<ReluOp>(x), product);
  Value tail = g.log1p(g.exp(g.neg(g.abs(x))));
  return {reduce(g, g.add(linear, tail), getReduction())};
}

// The formula's two kinks at 0 cancel, which its pieces' rules cannot know.
void BceWithLogitsOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = getTermCotangent(g, grads, *this);
  Value x = g.widen(getPrediction());
  Value p = g.sigmoid(x);
  grads.add(getPrediction(), g.mul(dy, g.sub(p, g.widen(getTarget()))));
  grads.add(getTarget(), g.neg(g.mul(dy, x)));
}

// ppo_clipped_policy

void PpoClippedPolicyOp::stateRules(Rules &rules) {
  rules.requireReal(0 <= getClipEpsilon() && getClipEpsilon() < 1,
                    "'clip_epsilon' in [0, 1)", getClipEpsilon());
  Named newLogp{"new_logp", getNewLogp()};
  rules.sameShape({"old_logp", getOldLogp()}, newLogp);
  rules.sameShape({"advantage", getAdvantage()}, newLogp);
  stateResultRules(*this, rules, newLogp);
}

SmallVector<Value> PpoClippedPolicyOp::decompose(GraphBuilder &g) {
  Value newLogp = g.widen(getNewLogp());
  Value logRatio = g.sub(newLogp, g.widen(getOldLogp()));
  Value ratio = g.exp(logRatio);
  Value advantage = g.widen(getAdvantage());
  // The advantage's sign decides which clip applies.
  Value isGood = g.compare(advantage, Predicate::ge, 0);
  Value clip = g.select(isGood, g.scalar(1 + getClipEpsilon(), g.f32()),
                        1 - getClipEpsilon());
  Value isAbove = g.compare(ratio, Predicate::gt, clip);
  Value isClipped =
      g.select(isGood, isAbove, g.compare(ratio, Predicate::lt, clip));
  // A second exp, which never overflows where clipped: 0 * inf would be NaN.
  Value free = g.exp(g.select(isClipped, 0, logRatio));
  Value terms = g.neg(g.mul(g.select(isClipped, clip, free), advantage));
  return {reduce(g, terms, getReduction())};
}

// cross_entropy and masked_cross_entropy

template <typename Op>
static void stateLabelRules(Op op, Rules &rules) {
  Named logits{"logits", op.getLogits()};
  rules.rank(logits, 2);
  rules.atMost(1, logits[1], "at least one class in 'logits'");
  rules.shape({"targets", op.getTargets()}, {logits[0]});
}

/// Each row's loss. `live`, if there is one, selects the rows that count.
template <typename Op>
static Value buildCrossEntropy(GraphBuilder &g, Op op, Value live,
                               double smoothing) {
  Size classes = getSize(op.getLogits(), 1);
  Value targets = checkIndices(g, {op, "targets", op.getTargets()}, classes,
                               Dropping::Refused, live);
  // Selecting on the way in as well as out keeps a dead row's NaN from its
  // gradient.
  Value x = g.widen(op.getLogits());
  if (live)
    x = g.select(g.unsqueeze(live, -1), x, 0);
  SoftmaxStatsOp stats = g.softmaxStats(x);
  Value picked = g.gatherAlong(x, g.unsqueeze(targets, -1));
  Value shifted = g.sub(picked, stats.getMax());
  if (smoothing > 0) {
    Value mean = g.divideByCount(g.sum(x, {1}, /*keepDims=*/true), classes);
    Value spread = g.mul(g.sub(mean, stats.getMax()), smoothing);
    shifted = g.add(g.mul(shifted, 1 - smoothing), spread);
  }
  Value terms =
      g.reshape(g.sub(g.log(stats.getSum()), shifted), getSizes(targets));
  return live ? g.select(live, terms, 0) : terms;
}

void CrossEntropyOp::stateRules(Rules &rules) {
  rules.requireReal(0 <= getLabelSmoothing() && getLabelSmoothing() <= 1,
                    "'label_smoothing' in [0, 1]", getLabelSmoothing());
  stateLabelRules(*this, rules);
  stateResultRules(*this, rules, {"targets", getTargets()});
}

SmallVector<Value> CrossEntropyOp::decompose(GraphBuilder &g) {
  Value live;
  if (std::optional<int64_t> ignored = getIgnoreIndex()) {
    Type type = getElementType(getTargets());
    if (llvm::isIntN(type.getIntOrFloatBitWidth(), *ignored))
      live = g.compare(getTargets(), Predicate::ne, g.integer(*ignored, type));
  }
  Value terms = buildCrossEntropy(g, *this, live, getLabelSmoothing());
  if (!live || getReduction() != Reduction::mean)
    return {reduce(g, terms, getReduction())};
  Value count = g.maximum(g.sumAll(g.widen(live)), 1);
  return {g.div(g.sumAll(terms), count)};
}

void MaskedCrossEntropyOp::stateRules(Rules &rules) {
  stateLabelRules(*this, rules);
  rules.sameShape({"mask", getMask()}, {"targets", getTargets()});
  if (getValidCount())
    rules.rank({"valid_count", getValidCount()}, 0);
  rules.rank({"result", getResult()}, 0);
}

SmallVector<Value> MaskedCrossEntropyOp::decompose(GraphBuilder &g) {
  Value live = g.convert(getMask(), g.i1());
  Value total = g.sumAll(buildCrossEntropy(g, *this, live, 0));
  if (!getValidCount())
    return {g.div(total, g.maximum(g.sumAll(g.widen(live)), 1))};
  Value count = g.widen(getValidCount());
  Value isZero = g.compare(count, Predicate::eq, 0);
  return {g.select(isZero, 0, g.div(total, g.select(isZero, 1, count)))};
}

} // namespace mlir::gf
