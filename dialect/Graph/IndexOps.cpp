#include "dialect/Graph/Indices.h"
#include "dialect/Interfaces/OpDefinitions.h"
#include "dialect/Kernel/TrustedOps.h"

#define GET_OP_CLASSES
#include "dialect/Graph/IndexOps.cpp.inc"

namespace mlir::gf {

void GfDialect::registerIndexOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Graph/IndexOps.cpp.inc"
      >();
}

/// A row's 8-byte keys must fit in a launch's scratch memory.
constexpr int64_t kMaxTopKWidth = (int64_t{1} << 28) - 16;

// embedding

void EmbeddingOp::stateRules(Rules &rules) {
  stateGatherRules(rules, {"table", getTable()}, {"ids", getIds()},
                   {"result", getResult()});
}

SmallVector<Value> EmbeddingOp::decompose(GraphBuilder &g) {
  Value ids = checkIndices(g, {*this, "ids", getIds()}, getSize(getTable(), 0),
                           Dropping::Refused);
  return {g.gather(getTable(), ids)};
}

// take_along

void TakeAlongOp::stateRules(Rules &rules) {
  stateAlongRules(rules, {"x", getX()}, {"index", getIndex()},
                  {"result", getResult()});
}

SmallVector<Value> TakeAlongOp::decompose(GraphBuilder &g) {
  Size width = getSize(getX(), -1);
  Value index =
      checkIndices(g, {*this, "index", getIndex()}, width, Dropping::Refused);
  // Only a vector's last axis can be dynamic, and there the two gathers agree.
  if (!width.isStatic() || !getSize(index, -1).isStatic())
    return {g.gather(getX(), index)};
  return {g.gatherAlong(getX(), index)};
}

// top_k

void TopKOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, values{"values", getValues()};
  rules.staticLastAxis(x);
  int64_t width = x[-1].getStaticOr(0);
  rules.require(1 <= getK() && getK() <= width,
                "'k' from 1 to " + Twine(width) + ", the last axis of 'x'",
                getK());
  rules.require(width <= kMaxTopKWidth,
                "at most " + Twine(kMaxTopKWidth) + " columns", width);
  rules.sameElements(values, x);
  rules.shape(values, x.with(-1, {getK(), "k"}));
  rules.sameShape({"indices", getIndices()}, values);
}

IndexingMap TopKOp::getIndexingMap(OpOperand &) {
  return getIdentityMapExcept(getX(), -1, AxisMap::whole());
}

void TopKOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), spreadAlong(g, grads.of(getValues()), getIndices(),
                                getSize(getX(), -1)));
}

} // namespace mlir::gf
