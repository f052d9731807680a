#include "dialect/Graph/Indices.h"
#include "dialect/Interfaces/Gradients.h"
#include "dialect/Interfaces/Rules.h"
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
  rules.require(x.getRank() > 1 || !w[0].dynamic || !result[0].dynamic,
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
  Size depth = sizes.pop_back_val();
  Value rows = g.reshape(getX(), {getNumElements(sizes), depth});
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

void MatmulOp::stateRules(Rules &rules) {
  Named lhs{"lhs", getLhs()}, rhs{"rhs", getRhs()};
  rules.sameElements(rhs, lhs);
  rules.rank(lhs, 2);
  rules.rank(rhs, isRaggedM() ? 3 : 2);
  rules.require(!isRaggedK() || !getTransposeRhs(),
                "no 'transpose_rhs' in a product that is ragged in K");
  rules.equal(rhs[getTransposeRhs() ? -1 : -2], lhs[getTransposeLhs() ? 0 : 1]);
  SmallVector<Extent> extents = {lhs[getTransposeLhs() ? 1 : 0],
                                 rhs[getTransposeRhs() ? -2 : -1]};
  if (getOffsets()) {
    Extent groups = rules.offsets({"offsets", getOffsets()});
    if (isRaggedM())
      rules.equal(rhs[0], groups);
    else
      extents.insert(extents.begin(), groups);
  }
  rules.shape({"result", getResult()}, extents);
}

// For C = A B, dA = dC B^T and dB = A^T dC; a transposed operand's gradient is
// the transpose of that. With offsets the same formulas turn one ragged form
// into the other.
void MatmulOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value a = getLhs();
  Value b = getRhs();
  Value offsets = getOffsets();
  bool flipA = getTransposeLhs();
  bool flipB = getTransposeRhs();
  Value dc = g.convert(grads.of(getResult()), getElementType(a));
  grads.add(a, flipA ? g.matmul(b, dc, offsets, flipB, true)
                     : g.matmul(dc, b, offsets, false, !flipB));
  grads.add(b, flipB ? g.matmul(dc, a, offsets, true, flipA)
                     : g.matmul(a, dc, offsets, !flipA, false));
}

static bool swapsLastAxes(TransposeOp op) {
  ArrayRef<int64_t> permutation = op.getPermutation();
  return permutation == ArrayRef<int64_t>{1, 0} ||
         permutation == ArrayRef<int64_t>{0, 2, 1};
}

// A transposed operand is a flag, where the product's form has one to spare.
static LogicalResult absorbTransposedOperand(MatmulOp op,
                                             PatternRewriter &rewriter) {
  auto lhs = op.getLhs().getDefiningOp<TransposeOp>();
  if (lhs && swapsLastAxes(lhs) && !op.getOffsets()) {
    rewriter.modifyOpInPlace(op, [&] {
      op.getLhsMutable().assign(lhs.getX());
      op.setTransposeLhs(!op.getTransposeLhs());
    });
    return success();
  }
  auto rhs = op.getRhs().getDefiningOp<TransposeOp>();
  if (rhs && swapsLastAxes(rhs) && !op.isRaggedK()) {
    rewriter.modifyOpInPlace(op, [&] {
      op.getRhsMutable().assign(rhs.getX());
      op.setTransposeRhs(!op.getTransposeRhs());
    });
    return success();
  }
  return failure();
}

/// Whether `value`, which nothing else uses, is a product that can give its own
/// transpose, or a conversion or sum of one.
static bool leadsToGemm(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !value.hasOneUse() ||
      !llvm::all_of(op->getOperandTypes(), hasKnownSizes))
    return false;
  if (auto product = dyn_cast<MatmulOp>(op))
    return !product.isRaggedM();
  return isa<ConvertOp, AccumulateOp>(op) &&
         llvm::any_of(op->getOperands(), leadsToGemm);
}

// (A B)^T = B^T A^T. The transpose climbs to the product one op at a time.
static LogicalResult absorbTransposedResult(TransposeOp op,
                                            PatternRewriter &rewriter) {
  if (!swapsLastAxes(op) || !leadsToGemm(op.getX()))
    return failure();
  Operation *source = op.getX().getDefiningOp();
  GraphBuilder g(rewriter, source->getLoc());
  Value result;
  if (auto product = dyn_cast<MatmulOp>(source)) {
    result = g.matmul(product.getRhs(), product.getLhs(), product.getOffsets(),
                      !product.getTransposeRhs(), !product.getTransposeLhs());
  } else {
    SmallVector<Value> terms;
    for (Value term : source->getOperands())
      terms.push_back(g.transpose(term, op.getPermutation()));
    result = g.accumulate(terms, getElementType(op.getResult()));
  }
  rewriter.replaceOp(op, result);
  rewriter.eraseOp(source);
  return success();
}

void MatmulOp::getCanonicalizationPatterns(RewritePatternSet &results,
                                           MLIRContext *) {
  results.add(absorbTransposedOperand);
  results.add(absorbTransposedResult);
}

} // namespace mlir::gf
