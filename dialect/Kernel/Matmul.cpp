// gfk.matmul, which all of the user's matrix products decompose into.
#include "dialect/Interfaces/OpDefinitions.h"
#include "dialect/Kernel/TrustedOps.h"

namespace mlir::gf {

void stateMatmulRules(Rules &rules, Operation *op, bool transposeLhs,
                      bool transposeRhs) {
  Named lhs{"lhs", op->getOperand(0)}, rhs{"rhs", op->getOperand(1)};
  const bool isRagged = op->getNumOperands() == 3;
  rules.sameElements(rhs, lhs);
  rules.rank(lhs, 2);
  rules.rank(rhs, isRagged && !transposeLhs ? 3 : 2);
  rules.require(!isRagged || !transposeLhs || !transposeRhs,
                "no 'transpose_rhs' in a GEMM that is ragged in K");
  rules.equal(rhs[transposeRhs ? -1 : -2], lhs[transposeLhs ? 0 : 1]);
  SmallVector<Extent> extents = {lhs[transposeLhs ? 1 : 0],
                                 rhs[transposeRhs ? -2 : -1]};
  if (isRagged) {
    Extent groups = rules.offsets({"offsets", op->getOperand(2)});
    if (transposeLhs)
      extents.insert(extents.begin(), groups);
    else
      rules.equal(rhs[0], groups);
  }
  rules.shape({"result", op->getResult(0)}, extents);
}

void MatmulOp::stateRules(Rules &rules) {
  stateMatmulRules(rules, *this, getTransposeLhs(), getTransposeRhs());
}

// With offsets, the work of a row depends on where the row stands.
IndexingMap MatmulOp::getIndexingMap(OpOperand &operand) {
  IndexingMap map(getRank(operand.get()), AxisMap::whole());
  if (getOffsets())
    return map;
  if (&operand == &getLhsMutable())
    map[getTransposeLhs() ? 1 : 0] = AxisMap::read(0);
  else
    map[getTransposeRhs() ? 0 : 1] = AxisMap::read(1);
  return map;
}

Linearity MatmulOp::getLinearity() { return Linearity::Separately; }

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

// A transposed operand is a flag, where the GEMM's form has one to spare.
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

/// Whether `value`, which nothing else uses, is a GEMM that can give its own
/// transpose, or a conversion or sum of one.
static bool leadsToGemm(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !value.hasOneUse() ||
      !llvm::all_of(op->getOperandTypes(), hasKnownSizes))
    return false;
  if (auto gemm = dyn_cast<MatmulOp>(op))
    return !gemm.isRaggedM();
  return isa<ConvertOp, AccumulateOp>(op) &&
         llvm::any_of(op->getOperands(), leadsToGemm);
}

// (A B)^T = B^T A^T. The transpose climbs to the GEMM one op at a time.
static LogicalResult absorbTransposedResult(TransposeOp op,
                                            PatternRewriter &rewriter) {
  if (!swapsLastAxes(op) || !leadsToGemm(op.getX()))
    return failure();
  Operation *source = op.getX().getDefiningOp();
  GraphBuilder g(rewriter, source);
  Value result;
  if (auto gemm = dyn_cast<MatmulOp>(source)) {
    result = g.matmul(gemm.getRhs(), gemm.getLhs(), gemm.getOffsets(),
                      !gemm.getTransposeRhs(), !gemm.getTransposeLhs());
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
