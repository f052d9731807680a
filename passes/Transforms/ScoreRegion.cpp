#include "passes/Transforms/ScoreRegion.h"

#include "dialect/Kernel/ChainOps.h"

namespace mlir::gf {

/// Whether a composite works position by position, which its decomposition
/// shows.
static bool isPointwiseComposite(Operation *op) {
  auto composite = dyn_cast<CompositeOpInterface>(op);
  if (!composite || isa<CheckedMatmulOp>(op) || op->getNumResults() != 1 ||
      getSizes(op->getResult(0)) != getSizes(op->getOperand(0)))
    return false;
  Block scratch;
  OpBuilder builder = OpBuilder::atBlockEnd(&scratch);
  GraphBuilder g(builder, op);
  composite.decompose(g);
  return llvm::all_of(scratch, [](Operation &part) {
    return part.getNumOperands() == 0 || broadcasts(&part) ||
           isPointwiseComposite(&part);
  });
}

static bool isProductOf(OpOperand &use) {
  auto product = dyn_cast<CheckedMatmulOp>(use.getOwner());
  return product && !product.getOffsets() && use.getOperandNumber() == 0 &&
         getBatch(product.getResult()) == getBatch(use.get());
}

ScoreRegion ScoreRegion::of(CheckedMatmulOp first) {
  ScoreRegion region;
  region.values.insert(first.getResult());
  for (size_t i = 0; i < region.values.size(); ++i) {
    for (OpOperand &use : Value(region.values[i]).getUses()) {
      Operation *op = use.getOwner();
      const bool isSoftmax = isa<SoftmaxOp, LogSoftmaxOp>(op);
      region.hasSoftmax |= isSoftmax;
      if (isa<PositionsOp, LogSumExpOp, SoftmaxStatsOp>(op) ||
          isOpTriviallyDead(op))
        continue;
      if (isProductOf(use))
        region.products.push_back(cast<CheckedMatmulOp>(op));
      else if (isSoftmax || (isSameMatrixPosition(use) && !isa<SaveOp>(op)) ||
               (use.getOperandNumber() == 0 && isPointwiseComposite(op)))
        region.values.insert(op->getResult(0));
      else if (!region.obstacle || op->isBeforeInBlock(region.obstacle))
        region.obstacle = op;
    }
  }
  llvm::sort(region.products, [](CheckedMatmulOp a, CheckedMatmulOp b) {
    return a->isBeforeInBlock(b);
  });
  return region;
}

/// The operand of the `Op` that reduces its rows to `value`, or null.
template <class Op>
static Value matchRowTotal(Value value) {
  if (auto spread = value.getDefiningOp<BroadcastOp>())
    value = spread.getX();
  if (auto constant = value.getDefiningOp<StopGradientOp>();
      constant && std::is_same_v<Op, MaxOp>)
    value = constant.getX();
  auto op = stripReshapes(value).getDefiningOp<Op>();
  if (!op || getRank(op.getX()) == 0 ||
      (hasReducer(op) && !isReducedAlongColumns(op->getOpOperand(0))))
    return {};
  SmallVector<Size> sizes = getSizes(op.getX());
  sizes.back() = 1;
  return getSizes(value) == sizes ? op.getX() : Value();
}

/// `x`, if `value` is `x - total(x)`.
template <class Total>
static Value matchShifted(Value value) {
  auto sub = value.getDefiningOp<SubOp>();
  return sub && matchRowTotal<Total>(sub.getRhs()) == sub.getLhs()
             ? sub.getLhs()
             : Value();
}

/// What `op` is the softmax of, or null. A shift by the maximum changes none.
static Value matchSoftmax(Operation *op) {
  Value logits;
  if (auto softmax = dyn_cast<SoftmaxOp>(op))
    return matchShifted<MaxOp>(softmax.getX());
  if (auto div = dyn_cast<DivOp>(op)) {
    auto power = div.getLhs().getDefiningOp<ExpOp>();
    if (power && matchRowTotal<SumOp>(div.getRhs()) == power.getResult())
      logits = power.getX();
  } else if (auto power = dyn_cast<ExpOp>(op)) {
    auto log = power.getX().getDefiningOp<LogSoftmaxOp>();
    logits = log ? log.getX() : matchShifted<LogSumExpOp>(power.getX());
  }
  const Value unshifted = logits ? matchShifted<MaxOp>(logits) : Value();
  return unshifted ? unshifted : logits;
}

void respellSoftmaxes(CheckedMatmulOp first) {
  const ScoreRegion region = ScoreRegion::of(first);
  if (region.products.empty())
    return;
  llvm::SetVector<Operation *> dead;
  for (Value value : region.values) {
    Operation *op = value.getDefiningOp();
    if (const Value logits = matchSoftmax(op)) {
      OpBuilder builder(op);
      value.replaceAllUsesWith(
          GraphBuilder(builder, op).unary<SoftmaxOp>(logits));
      dead.insert(op);
    }
  }
  while (!dead.empty()) {
    Operation *op = dead.pop_back_val();
    if (!op || op == first || !isOpTriviallyDead(op))
      continue;
    for (const Value operand : op->getOperands())
      dead.insert(operand.getDefiningOp());
    op->erase();
  }
}

} // namespace mlir::gf
