#include "dialect/Graph/Indices.h"
#include "dialect/Interfaces/OpDefinitions.h"
#include "dialect/Kernel/TrustedOps.h"
#include "mlir/IR/PatternMatch.h"

#define GET_OP_CLASSES
#include "dialect/Graph/MatmulOps.cpp.inc"

namespace mlir::gf {

void GfDialect::registerMatmulOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Graph/MatmulOps.cpp.inc"
      >();
}

// linear

void LinearOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, w{"w", getW()}, result{"result", getResult()};
  rules.hasLastAxis(x);
  rules.shape(w, {w[0], x[-1]});
  rules.sameElements(w, x);
  rules.require(x.getRank() > 1 || w[0].isStatic() ||
                    (result.getRank() == 1 && result[0].isStatic()),
                "'w' to have a static axis 0");
  if (getBias()) {
    Named bias{"bias", getBias()};
    rules.shape(bias, {w[0]});
    rules.sameElementsOrF32(bias, x);
  }
  rules.shape(result, x.with(-1, w[0]));
  rules.sameElementsOrF32(result, x);
}

SmallVector<Value> LinearOp::decompose(GraphBuilder &g) {
  SmallVector<Size> sizes = getSizes(getX());
  Size k = sizes.pop_back_val();
  Value rows = g.reshape(getX(), {getNumElements(sizes), k});
  Value y = g.matmul(rows, getW(), {}, false, true);
  if (getBias())
    y = g.add(y, g.widen(getBias()));
  y = g.convert(y, getElementType(getResult()));
  return {g.reshape(y, getSizes(getResult()))};
}

// grouped_gemm and grouped_linear

template <typename Op>
static void stateGroupedRules(Op op, Rules &rules) {
  Named x{"x", op.getX()}, w{"w", op.getW()}, result{"result", op.getResult()};
  rules.rank(x, 2);
  rules.shape(w, {rules.offsets({"offsets", op.getOffsets()}), w[1], x[1]});
  rules.sameElements(w, x);
  rules.shape(result, {x[0], w[1]});
  rules.sameElementsOrF32(result, x);
}

template <typename Op>
static Value buildGrouped(GraphBuilder &g, Op op, Value bias) {
  Size rows = getSize(op.getX(), 0);
  Value offsets = checkOffsets(g, {op, "offsets", op.getOffsets()}, rows);
  Value y = g.matmul(op.getX(), op.getW(), offsets, false, true);
  if (bias)
    y = g.add(y, g.widen(g.gather(bias, g.groupOfRow(offsets, rows))));
  return g.convert(y, getElementType(op.getResult()));
}

void GroupedGemmOp::stateRules(Rules &rules) {
  stateGroupedRules(*this, rules);
}

SmallVector<Value> GroupedGemmOp::decompose(GraphBuilder &g) {
  return {buildGrouped(g, *this, {})};
}

void GroupedLinearOp::stateRules(Rules &rules) {
  stateGroupedRules(*this, rules);
  Named w{"w", getW()}, bias{"bias", getBias()};
  rules.shape(bias, {w[0], w[1]});
  rules.sameElementsOrF32(bias, {"x", getX()});
}

SmallVector<Value> GroupedLinearOp::decompose(GraphBuilder &g) {
  return {buildGrouped(g, *this, getBias())};
}

// matmul

void CheckedMatmulOp::stateRules(Rules &rules) {
  stateMatmulRules(rules, *this, getTransposeLhs(), getTransposeRhs());
}

SmallVector<Value> CheckedMatmulOp::decompose(GraphBuilder &g) {
  Value offsets = getOffsets();
  if (offsets)
    offsets =
        checkOffsets(g, {*this, "offsets", offsets}, getSize(getLhs(), 0));
  return {g.matmul(getLhs(), getRhs(), offsets, getTransposeLhs(),
                   getTransposeRhs())};
}

} // namespace mlir::gf
