// Rewrites of backward that move or drop roundings between linear ops.
#include "dialect/Graph/Builder.h"
#include "passes/Passes.h"
#include "passes/Support/OpClasses.h"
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

/// `product + addend`, where the addend may be null.
struct AffineGemm {
  MatmulOp product;
  Value addend;
};

} // namespace

/// Matches only gathered rows, which a product reads for free once unscaled.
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

/// A ragged product ignores what the rows past its last offset hold, so what
/// stands in for it must as well.
static Value zeroUnusedRows(GraphBuilder &g, Value matrix, Value offsets) {
  if (!offsets)
    return matrix;
  const Value group =
      g.unsqueeze(g.groupOfRow(offsets, getSize(matrix, 0)), -1);
  return g.select(g.compare(group, Predicate::eq, kDropped), 0, matrix);
}

// (s G) W = s (G W)
static void moveScaleAfterGemm(MatmulOp product) {
  const std::optional<ScaledRows> scaled = matchScaledRows(product.getLhs());
  if (!scaled)
    return;
  OpBuilder builder(product);
  GraphBuilder g(builder, product.getLoc());
  const Value unscaled =
      g.matmul(scaled->rows, product.getRhs(), product.getOffsets(), false,
               product.getTransposeRhs());
  const Value scale =
      zeroUnusedRows(g, g.widen(scaled->scale), product.getOffsets());
  product.replaceAllUsesWith(g.mul(unscaled, scale));
}

// (s G)ᵀ A = Gᵀ (s A)
static void moveScaleToOtherOperand(MatmulOp product) {
  if (product.getTransposeRhs())
    return;
  for (const unsigned side : {0, 1}) {
    const std::optional<ScaledRows> scaled =
        matchScaledRows(product->getOperand(side));
    const Value other = product->getOperand(1 - side);
    if (!scaled || other.getDefiningOp<GatherOp>())
      continue;
    OpBuilder builder(product);
    GraphBuilder g(builder, product.getLoc());
    const Value moved = g.mul(g.widen(other), g.widen(scaled->scale));
    product->setOperand(side, scaled->rows);
    product->setOperand(1 - side, g.convert(moved, getElementType(other)));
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
    auto product = dyn_cast<MatmulOp>(user);
    if (product && !product->use_empty() && product.getLhs() == rows &&
        !product.getTransposeLhs() &&
        product.getTransposeRhs() != forward.getTransposeRhs() &&
        pair.getForwardValue(product.getRhs()) == forward.getRhs() &&
        (product.getOffsets() ? pair.getForwardValue(product.getOffsets())
                              : Value()) == forward.getOffsets())
      return product;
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
    GraphBuilder g(builder, dot.getLoc());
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

// rnd(A B) + rnd(C D) = A B + C D, which fusion makes one product.
static void mergeGemmSums(AccumulateOp sum) {
  SmallVector<OpOperand *> products;
  for (OpOperand &term : sum->getOpOperands())
    if (term.get().hasOneUse() &&
        stripConverts(term.get()).getDefiningOp<MatmulOp>())
      products.push_back(&term);
  if (products.size() > 1)
    for (OpOperand *term : products)
      term->set(stripConverts(term->get()));
}

static void reassociate(TrainingPair pair) {
  Block &backward = pair.getBackward();
  for (MatmulOp product : llvm::to_vector(backward.getOps<MatmulOp>())) {
    if (product.getTransposeLhs())
      moveScaleToOtherOperand(product);
    else
      moveScaleAfterGemm(product);
  }
  for (SumOp dot : llvm::to_vector(backward.getOps<SumOp>()))
    moveDotBeforeGemm(dot, pair);
  for (AccumulateOp sum : backward.getOps<AccumulateOp>())
    mergeGemmSums(sum);
  // A dot may now use a product that stood after it.
  sortTopologically(&backward);
  pair.prune();
}

namespace {

struct ReassociatePass : impl::ReassociatePassBase<ReassociatePass> {
  void runOnOperation() override {
    if (failed(lowerToPrimitives(getOperation())))
      return signalPassFailure();
    for (const Entry &entry : getEntries(getOperation())) {
      if (!entry.backward)
        continue;
      reassociate(TrainingPair(entry));
      if (failed(simplify(entry.backward)))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace mlir::gf
