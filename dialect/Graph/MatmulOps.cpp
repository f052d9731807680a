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
  Named lhs{"lhs", getLhs()}, rhs{"rhs", getRhs()},
      result{"result", getResult()};
  rules.sameElementsOrF32(result, lhs);
  if (getOffsets())
    return stateMatmulRules(rules, *this, getTransposeLhs(), getTransposeRhs());
  rules.sameElements(rhs, lhs);
  if (!rules.hasAxis(lhs, 1) || !rules.hasAxis(rhs, 1))
    return;
  rules.equal(rhs[getTransposeRhs() ? -1 : -2],
              lhs[getTransposeLhs() ? -2 : -1]);
  SmallVector<Extent> extents =
      rules.broadcastExtents({lhs, rhs}, /*ignoredAxes=*/2);
  extents.push_back(lhs[getTransposeLhs() ? -1 : -2]);
  extents.push_back(rhs[getTransposeRhs() ? -2 : -1]);
  rules.shape(result, extents);
}

static Value swapLastAxes(GraphBuilder &g, Value x) {
  auto permutation = llvm::to_vector(llvm::seq(getRank(x)));
  std::swap(permutation.end()[-1], permutation.end()[-2]);
  return g.transpose(x, permutation);
}

/// `x`, repeated to have the axes `batch` before its last two.
static Value spread(GraphBuilder &g, Value x, SmallVector<Size> batch) {
  batch.append({getSize(x, -2), getSize(x, -1)});
  return g.broadcast(x, batch);
}

// A batch is a ragged GEMM whose groups are equally long.
static Value buildBatched(GraphBuilder &g, CheckedMatmulOp op) {
  const SmallVector<Size> batch(
      ArrayRef(getSizes(op.getResult())).drop_back(2));
  Value lhs = op.getLhs(), rhs = op.getRhs();
  // The last batch axes along which `rhs` stays the same join the rows.
  SmallVector<Size> groupAxes = batch;
  for (int64_t back = 3; back < std::ssize(batch) + 3 &&
                         (back > getRank(rhs) || getSize(rhs, -back) == 1);
       ++back)
    groupAxes.end()[2 - back] = 1;
  const Size groups = getNumElements(groupAxes);
  bool sumsRows = op.getTransposeLhs();
  if (sumsRows &&
      (groupAxes != batch || (op.getTransposeRhs() && groups != 1))) {
    lhs = swapLastAxes(g, lhs);
    sumsRows = false;
  }
  const Size groupRows = getNumElements(batch) / groups * getSize(lhs, -2);
  lhs =
      g.reshape(spread(g, lhs, batch), {groups * groupRows, getSize(lhs, -1)});
  SmallVector<Size> matrices{groups * getSize(rhs, -2), getSize(rhs, -1)};
  if (groups != 1 && !sumsRows)
    matrices = {groups, getSize(rhs, -2), getSize(rhs, -1)};
  rhs = g.reshape(spread(g, rhs, groupAxes), matrices);
  return g.matmul(lhs, rhs,
                  groups == 1 ? Value() : g.evenOffsets(groups, groupRows),
                  sumsRows, op.getTransposeRhs());
}

/// A dot product, or a batch of vectors that each mix a few rows, has nothing
/// to fill a GEMM's tile with. Null for any other product.
static Value buildAsSum(GraphBuilder &g, CheckedMatmulOp op) {
  constexpr int64_t kMaxMixed = 32;
  const bool isRow = getSize(op.getResult(), -2) == 1;
  const bool isColumn = getSize(op.getResult(), -1) == 1;
  const Size terms = getSize(op.getLhs(), op.getTransposeLhs() ? -2 : -1);
  if (!(isRow && isColumn) &&
      !((isRow || isColumn) && getRank(op.getRhs()) > 2 &&
        terms.isStaticAtMost(kMaxMixed)))
    return {};
  // Both get the terms on the axis that the matrix among them has them on.
  const bool termsAreLast =
      isRow ? op.getTransposeRhs() : !op.getTransposeLhs();
  const auto orient = [&](Value x, bool hasTermsLast) {
    SmallVector<Size> sizes = getSizes(x);
    if (hasTermsLast != termsAreLast)
      std::swap(sizes.end()[-1], sizes.end()[-2]);
    return g.widen(g.reshape(x, sizes));
  };
  const Value lhs = orient(op.getLhs(), !op.getTransposeLhs());
  const Value rhs = orient(op.getRhs(), op.getTransposeRhs());
  return g.sum(g.mul(lhs, rhs), {getRank(op) - (termsAreLast ? 1 : 2)});
}

SmallVector<Value> CheckedMatmulOp::decompose(GraphBuilder &g) {
  const SmallVector<Size> sizes = getSizes(getResult());
  const Type type = getElementType(getResult());
  if (isEmpty(getResult()))
    return {g.zeros(sizes, type)};
  if (!getOffsets()) {
    const Value sum = buildAsSum(g, *this);
    return {
        g.reshape(g.convert(sum ? sum : buildBatched(g, *this), type), sizes)};
  }
  Value offsets =
      checkOffsets(g, {*this, "offsets", getOffsets()}, getSize(getLhs(), 0));
  return {g.convert(g.matmul(getLhs(), getRhs(), offsets, getTransposeLhs(),
                             getTransposeRhs()),
                    type)};
}

} // namespace mlir::gf
