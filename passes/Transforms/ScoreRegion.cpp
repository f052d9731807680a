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
  OpBuilder builder(op->getContext());
  builder.setInsertionPointToEnd(&scratch);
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
      region.hasSoftmax |= isSoftmax || isa<SoftmaxStatsOp>(op);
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
  if (auto best = value.getDefiningOp<TopKOp>(); std::is_same_v<Op, MaxOp> &&
                                                 best && best.getK() == 1 &&
                                                 value == best.getValues())
    return best.getX();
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

/// The slices that cut the sink off a softmax of `concat`, which joins `x` and
/// the sink in either order.
static SmallVector<SliceOp> findCutSoftmaxes(ConcatOp concat, Value x) {
  const int64_t last = getRank(concat) - 1;
  const bool isSinkFirst = concat.getOperand(0) != x;
  if (concat.getAxis() != last || concat.getInterleaved() ||
      concat.getNumOperands() != 2 ||
      getSize(concat.getOperand(!isSinkFirst), -1) != 1)
    return {};
  SmallVector<Operation *> readers(concat->getUsers());
  for (Operation *user : concat->getUsers())
    if (isa<SubOp>(user) && matchShifted<MaxOp>(user->getResult(0)) == concat)
      llvm::append_range(readers, user->getUsers());
  auto weights = llvm::filter_to_vector(readers, llvm::IsaPred<SoftmaxOp>);
  SmallVector<SliceOp> cuts;
  for (size_t i = 0; i < weights.size(); ++i) {
    for (Operation *user : weights[i]->getUsers()) {
      if (isa<SoftmaxOp>(weights[i]) && user->hasTrait<Converts>() &&
          isFloat(user->getResult(0)))
        weights.push_back(user);
      else if (auto cut = dyn_cast<SliceOp>(user);
               cut && cut.getAxis() == last &&
               cut.getBegin() == int64_t{isSinkFirst} && cut.getStep() == 1 &&
               getSizes(cut.getResult()) == getSizes(x))
        cuts.push_back(cut);
    }
  }
  return cuts;
}

/// The division, if `product` is the first step of `(e v) / sum(e)`.
static DivOp matchLateDivision(CheckedMatmulOp product, ExpOp power) {
  auto div =
      product->hasOneUse() ? dyn_cast<DivOp>(*product->user_begin()) : nullptr;
  return div && power && !product.getTransposeLhs() &&
                 div.getType() == product.getType() &&
                 matchRowTotal<SumOp>(div.getRhs()) == power.getResult()
             ? div
             : nullptr;
}

static Value buildSoftmaxWithSink(GraphBuilder &g, Value x, Value sink) {
  const Value logits = g.widen(x);
  sink = g.widen(sink);
  SoftmaxStatsOp stats = g.softmaxStats(logits);
  const Value max = g.unary<StopGradientOp>(g.maximum(stats.getMax(), sink));
  const Value sum =
      g.add(g.mul(stats.getSum(), g.exp(g.sub(stats.getMax(), max))),
            g.exp(g.sub(sink, max)));
  return g.convert(g.mul(g.exp(g.sub(logits, max)), g.div(1, sum)),
                   getElementType(x));
}

static void eraseUnused(llvm::SetVector<Operation *> dead, Operation *first) {
  while (!dead.empty()) {
    Operation *op = dead.pop_back_val();
    if (!op || op == first || !isOpTriviallyDead(op))
      continue;
    for (const Value operand : op->getOperands())
      dead.insert(operand.getDefiningOp());
    op->erase();
  }
}

void respellSoftmaxes(CheckedMatmulOp first) {
  llvm::SetVector<Operation *> dead;
  const auto replace = [&](Operation *op,
                           function_ref<Value(GraphBuilder &)> build) {
    OpBuilder builder(op);
    GraphBuilder g(builder, op);
    op->getResult(0).replaceAllUsesWith(build(g));
    dead.insert(op);
  };
  const ScoreRegion region = ScoreRegion::of(first);
  for (const Value value : region.values)
    for (Operation *user : llvm::to_vector(value.getUsers()))
      if (auto concat = dyn_cast<ConcatOp>(user))
        for (SliceOp cut : findCutSoftmaxes(concat, value))
          replace(cut, [&](GraphBuilder &g) {
            const Value sink = concat.getOperand(concat.getOperand(0) == value);
            return g.convert(buildSoftmaxWithSink(g, value, sink),
                             getElementType(cut));
          });
  for (CheckedMatmulOp product : region.products) {
    Value weights = product.getLhs();
    if (Operation *op = weights.getDefiningOp(); op && op->hasTrait<Converts>())
      weights = op->getOperand(0);
    auto power = weights.getDefiningOp<ExpOp>();
    if (const DivOp div = matchLateDivision(product, power)) {
      OpBuilder builder(product);
      GraphBuilder g(builder, power);
      const Value unshifted = matchShifted<MaxOp>(power.getX());
      dead.insert(product.getLhs().getDefiningOp());
      product.getLhsMutable().set(
          g.convert(g.unary<SoftmaxOp>(unshifted ? unshifted : power.getX()),
                    getElementType(product.getLhs())));
      replace(div, [&](GraphBuilder &) { return product.getResult(); });
    }
  }
  if (!region.products.empty())
    for (const Value value : region.values)
      if (const Value logits = matchSoftmax(value.getDefiningOp()))
        replace(value.getDefiningOp(),
                [&](GraphBuilder &g) { return g.unary<SoftmaxOp>(logits); });
  eraseUnused(std::move(dead), first);
}

} // namespace mlir::gf
