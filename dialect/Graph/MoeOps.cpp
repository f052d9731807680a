#include "dialect/Graph/Indices.h"
#include "dialect/Interfaces/OpDefinitions.h"

#define GET_OP_CLASSES
#include "dialect/Graph/MoeOps.cpp.inc"

namespace mlir::gf {

void GfDialect::registerMoeOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Graph/MoeOps.cpp.inc"
      >();
}

// moe_route_weights

void MoeRouteWeightsOp::stateRules(Rules &rules) {
  Named p{"p", getP()}, experts{"experts", getExperts()},
      result{"result", getResult()};
  rules.rank(p, 2);
  rules.shape(experts, {p[0], experts[1]});
  rules.sameShape(result, experts);
  rules.sameElementsOrF32(result, p);
}

SmallVector<Value> MoeRouteWeightsOp::decompose(GraphBuilder &g) {
  Value experts = checkIndices(g, {*this, "experts", getExperts()},
                               getSize(getP(), 1), Dropping::Allowed);
  Value chosen = g.gatherAlong(g.widen(getP()), experts);
  Value sum = g.sum(chosen, {1}, /*keepDims=*/true);
  // A sum that is NaN is not empty, so that it shows in the result.
  Value isEmpty = g.compare(sum, Predicate::le, 0);
  Value weights =
      g.select(isEmpty, 0, g.div(chosen, g.select(isEmpty, 1, sum)));
  if (getIndexFacts(experts).mayBeDropped)
    weights = g.select(g.compare(experts, Predicate::eq, kDropped), 0, weights);
  return {g.convert(weights, getElementType(getResult()))};
}

// moe_plan

static void stateSlotRules(Rules &rules, const Named &slots,
                           const Named &bySlot) {
  rules.rank(bySlot, 2);
  rules.atMost(1, bySlot[1], "at least one expert a token");
  const int64_t count = bySlot[0].getStaticOr(1) * bySlot[1].getStaticOr(1);
  rules.require(count <= INT32_MAX, "fewer than 2^31 slots", count);
  rules.shape(slots, {bySlot.getNumElements()});
}

void MoePlanOp::stateRules(Rules &rules) {
  Named experts{"experts", getExperts()};
  int64_t count = getNumExperts();
  if (!rules.require(0 < count && count < std::numeric_limits<int32_t>::max(),
                     "a positive 'num_experts' below 2^31 - 1", count))
    return;
  stateSlotRules(rules, {"slots", getSlots()}, experts);
  rules.shape({"offsets", getOffsets()}, {{count + 1, "num_experts + 1"}});
  rules.sameShape({"inverse", getInverse()}, experts);
}

SmallVector<Value> MoePlanOp::decompose(GraphBuilder &g) {
  Value experts = checkIndices(g, {*this, "experts", getExperts()},
                               getNumExperts(), Dropping::Allowed);
  SortByKeyOp sort = g.sortByKey(g.reshape(experts, {getNumElements(experts)}),
                                 getNumExperts());
  return {sort.getOffsets(), sort.getOrder(),
          g.reshape(sort.getRank(), getSizes(experts))};
}

// The maps between rows, slots and tokens, for moe_gather and moe_combine.

template <typename Op>
static Value buildSlots(GraphBuilder &g, Op op) {
  if (areOnePlansMaps(op.getSlots(), op.getInverse()))
    return g.convert(op.getSlots(), g.i32());
  return checkMapsBack(g, {op, "slots", op.getSlots()}, op.getInverse(),
                       "inverse");
}

template <typename Op>
static Value buildInverse(GraphBuilder &g, Op op) {
  if (areOnePlansMaps(op.getSlots(), op.getInverse()))
    return g.convert(op.getInverse(), g.i32());
  return checkMapsBack(g, {op, "inverse", op.getInverse()}, op.getSlots(),
                       "slots");
}

/// Each row's token.
template <typename Op>
static Value buildTokens(GraphBuilder &g, Op op, Value slots) {
  return divideIndex(g, slots, getSize(op.getInverse(), 1));
}

// moe_gather

void MoeGatherOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, slots{"slots", getSlots()},
      inverse{"inverse", getInverse()}, result{"result", getResult()};
  rules.rank(x, 2);
  stateSlotRules(rules, slots, inverse);
  rules.equal(inverse[0], x[0]);
  rules.shape(result, {slots[0], x[1]});
  rules.sameElements(result, x);
}

SmallVector<Value> MoeGatherOp::decompose(GraphBuilder &g) {
  return {g.gather(getX(), buildTokens(g, *this, buildSlots(g, *this)))};
}

// `inverse` lists each token's rows, so the transpose needs no sort.
void MoeGatherOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.of(getResult());
  grads.add(getX(), g.sum(g.widen(g.gather(dy, buildInverse(g, *this))), {1}));
}

// moe_combine

void MoeCombineOp::stateRules(Rules &rules) {
  Named rows{"rows", getRows()}, gates{"gates", getGates()},
      slots{"slots", getSlots()}, inverse{"inverse", getInverse()},
      result{"result", getResult()};
  stateSlotRules(rules, slots, inverse);
  rules.shape(rows, {slots[0], rows[1]});
  rules.sameShape(gates, inverse);
  rules.sameElementsOrF32(gates, rows);
  rules.shape(result, {inverse[0], rows[1]});
  rules.sameElements(result, rows);
}

SmallVector<Value> MoeCombineOp::decompose(GraphBuilder &g) {
  Value inverse = buildInverse(g, *this);
  Value isDropped = g.compare(inverse, Predicate::eq, kDropped);
  Value gates = g.unsqueeze(g.select(isDropped, 0, g.widen(getGates())), -1);
  Value terms = g.mul(g.widen(g.gather(getRows(), inverse)), gates);
  return {g.convert(g.sum(terms, {1}), getElementType(getResult()))};
}

// Both gradients are computed in the rows' order, where the GEMMs are.
void MoeCombineOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.of(getResult());
  Value slots = buildSlots(g, *this);
  Value dyOfRow = g.widen(g.gather(dy, buildTokens(g, *this, slots)));
  Value gates = g.reshape(g.widen(getGates()), getSizes(slots));
  grads.add(getRows(), g.mul(dyOfRow, g.unsqueeze(g.gather(gates, slots), -1)));
  Value dots = g.sum(g.mul(dyOfRow, g.widen(getRows())), {1});
  grads.add(getGates(), g.gather(dots, buildInverse(g, *this)));
}

} // namespace mlir::gf
