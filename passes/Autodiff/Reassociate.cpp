// Rewrites of backward that move or drop roundings between linear ops.
#include "dialect/Graph/Builder.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/OpProperties.h"
#include "passes/Support/TrainingPair.h"

#include "mlir/Analysis/TopologicalSortUtils.h"

namespace mlir::gf {

#define GEN_PASS_DEF_REASSOCIATEPASS
#include "passes/Passes.h.inc"

namespace {

/// `rows * scale`, with one scale for each row.
struct ScaledRows {
  Value rows, scale;
};

/// `gemm + addend`, where the addend may be null.
struct AffineGemm {
  MatmulOp gemm;
  Value addend;
};

} // namespace

/// Matches only gathered rows, which a GEMM reads for free once unscaled.
static std::optional<ScaledRows> matchScaledRows(Value operand) {
  auto mul = stripConverts(operand).getDefiningOp<MulOp>();
  if (!mul)
    return std::nullopt;
  for (auto [rows, scale] :
       {std::pair<Value, Value>(mul.getLhs(), mul.getRhs()),
        {mul.getRhs(), mul.getLhs()}}) {
    rows = stripWidening(rows);
    if (rows.getDefiningOp<GatherOp>() && rows.getType() == operand.getType() &&
        getSizes(scale) == SmallVector<Size>{getSize(operand, 0), 1})
      return ScaledRows{rows, scale};
  }
  return std::nullopt;
}

/// A ragged GEMM ignores what the rows past its last offset hold, so what
/// stands in for it must as well.
static Value zeroUnusedRows(GraphBuilder &g, Value matrix, Value offsets) {
  if (!offsets)
    return matrix;
  const Value group =
      g.unsqueeze(g.groupOfRow(offsets, getSize(matrix, 0)), -1);
  return g.select(g.compare(group, Predicate::eq, kDropped), 0, matrix);
}

// (s G) W = s (G W)
static void moveScaleAfterGemm(MatmulOp gemm) {
  const std::optional<ScaledRows> scaled = matchScaledRows(gemm.getLhs());
  if (!scaled)
    return;
  OpBuilder builder(gemm);
  GraphBuilder g(builder, gemm);
  const Value unscaled =
      g.matmul(scaled->rows, gemm.getRhs(), gemm.getOffsets(), false,
               gemm.getTransposeRhs());
  const Value scale =
      zeroUnusedRows(g, g.widen(scaled->scale), gemm.getOffsets());
  gemm.replaceAllUsesWith(g.mul(unscaled, scale));
}

// (s G)ᵀ A = Gᵀ (s A)
static void moveScaleToOtherOperand(MatmulOp gemm) {
  if (gemm.getTransposeRhs())
    return;
  for (const unsigned side : {0, 1}) {
    const std::optional<ScaledRows> scaled =
        matchScaledRows(gemm->getOperand(side));
    const Value other = gemm->getOperand(1 - side);
    if (!scaled || other.getDefiningOp<GatherOp>())
      continue;
    OpBuilder builder(gemm);
    GraphBuilder g(builder, gemm);
    const Value moved = g.mul(g.widen(other), g.widen(scaled->scale));
    gemm->setOperand(side, scaled->rows);
    gemm->setOperand(1 - side, g.convert(moved, getElementType(other)));
    return;
  }
}

static AffineGemm matchAffineGemm(Value value) {
  value = stripConverts(value);
  if (auto add = value.getDefiningOp<AddOp>())
    return {stripConverts(add.getLhs()).getDefiningOp<MatmulOp>(),
            add.getRhs()};
  return {value.getDefiningOp<MatmulOp>(), {}};
}

/// Backward's `rows Wᵀ`, where `forward` is `A W`.
static MatmulOp findTransposedGemm(Value rows, MatmulOp forward,
                                   TrainingPair &pair) {
  for (Operation *user : rows.getUsers()) {
    auto gemm = dyn_cast<MatmulOp>(user);
    if (gemm && !gemm->use_empty() && gemm.getLhs() == rows &&
        !gemm.getTransposeLhs() &&
        gemm.getTransposeRhs() != forward.getTransposeRhs() &&
        pair.getForwardValue(gemm.getRhs()) == forward.getRhs() &&
        (gemm.getOffsets() ? pair.getForwardValue(gemm.getOffsets())
                           : Value()) == forward.getOffsets())
      return gemm;
  }
  return {};
}

// ⟨G, A W + b⟩ = ⟨G Wᵀ, A⟩ + ⟨G, b⟩, row by row. Backward has G Wᵀ anyway, and
// then has no use for A W.
static void moveDotBeforeGemm(SumOp dot, TrainingPair &pair) {
  auto mul = dot.getX().getDefiningOp<MulOp>();
  if (!mul || getRank(mul) != 2 || !isReducedAlongColumns(dot.getXMutable()) ||
      mul.getLhs().getType() != mul.getRhs().getType())
    return;
  for (const unsigned side : {0, 1}) {
    const Value rows = stripWidening(mul->getOperand(side));
    const Value saved =
        pair.getForwardValue(stripWidening(mul->getOperand(1 - side)));
    auto [forward, addend] = saved ? matchAffineGemm(saved) : AffineGemm{};
    if (!forward || forward.getTransposeLhs() ||
        getSizes(forward.getResult()) != getSizes(rows))
      continue;
    MatmulOp transposed = findTransposedGemm(rows, forward, pair);
    if (!transposed)
      continue;

    OpBuilder builder(dot);
    GraphBuilder g(builder, dot);
    const auto dotWith = [&](Value lhs, Value rhs) {
      return g.sum(g.mul(g.widen(lhs), g.widen(rhs)), {1}, dot.getKeepDims());
    };
    Value total =
        dotWith(transposed, zeroUnusedRows(g, pair.save(forward.getLhs()),
                                           transposed.getOffsets()));
    if (addend)
      total = g.add(total, dotWith(rows, pair.save(addend)));
    return dot.replaceAllUsesWith(g.convert(total, getElementType(dot)));
  }
}

// rnd(A B) + rnd(C D) = A B + C D, which fusion makes one GEMM.
static void mergeGemmSums(AccumulateOp sum) {
  SmallVector<OpOperand *> gemms;
  for (OpOperand &term : sum->getOpOperands())
    if (term.get().hasOneUse() &&
        stripConverts(term.get()).getDefiningOp<MatmulOp>())
      gemms.push_back(&term);
  if (gemms.size() > 1)
    for (OpOperand *term : gemms)
      term->set(stripConverts(term->get()));
}

static void reassociate(TrainingPair pair) {
  Block &backward = pair.getBackward();
  for (MatmulOp gemm : llvm::to_vector(backward.getOps<MatmulOp>())) {
    if (gemm.getTransposeLhs())
      moveScaleToOtherOperand(gemm);
    else
      moveScaleAfterGemm(gemm);
  }
  for (SumOp dot : llvm::to_vector(backward.getOps<SumOp>()))
    moveDotBeforeGemm(dot, pair);
  for (AccumulateOp sum : backward.getOps<AccumulateOp>())
    mergeGemmSums(sum);
  // A dot may now use a GEMM that stood after it.
  sortTopologically(&backward);
  pair.prune();
}

namespace {

struct ReassociatePass : impl::ReassociatePassBase<ReassociatePass> {
  void runOnOperation() override {
    const SmallVector<Entry> entries = getDifferentiatedEntries(getOperation());
    if (!entries.empty() &&
        failed(enterPass(getOperation(), Form::Primitive, getArgument())))
      return signalPassFailure();
    for (const Entry &entry : entries)
      reassociate(TrainingPair(entry));
  }
};

} // namespace
} // namespace mlir::gf
