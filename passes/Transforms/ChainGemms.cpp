// Keeps the matrix between two products out of memory:
//
//   f(q k^T) v                = weigh(f(scores(q, k)), v)
//   (softmax(f(q k^T)) * d) v = softmax_weigh(f(scores(q, k)), v, d)
//
// The second needs one pass, and a derivative that reads only its result. With
// any other op behind the softmax, the first applies after a pass for the sums.
#include "dialect/Graph/Signature.h"
#include "dialect/Kernel/ChainOps.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/Notes.h"
#include "passes/Transforms/ScoreRegion.h"

#include "mlir/Analysis/TopologicalSortUtils.h"

namespace mlir::gf {

#define GEN_PASS_DEF_CHAINGEMMSPASS
#include "passes/Passes.h.inc"

/// The size of the right operand's axis that is summed over, or of its other
/// one.
static Size getWidth(CheckedMatmulOp op, bool isSummed) {
  return getSize(op.getRhs(), op.getTransposeRhs() == isSummed ? -1 : -2);
}

/// A chain computes its scores three times, and its backward has a block for
/// each tile of keys. Neither suits many rows against a small weight.
static bool isWorthChaining(CheckedMatmulOp first, const ScoreRegion &region) {
  const Size keys = getSize(first.getResult(), -1);
  const bool hasManyKeys =
      keys.getHint() >= getSize(first.getResult(), -2).getHint();
  // A chain would need a packed weight unpacked.
  if (!region.hasSoftmax)
    return (hasManyKeys || !keys.isStatic()) &&
           keys.getHint() > 4 * getWidth(first, true).getHint() &&
           !readsPacked(first.getRhs());
  return hasManyKeys || !keys.isStatic() ||
         getNumElements(getBatch(first.getRhs())) != 1;
}

/// Whether the scores go on, through `obstacle`, to a product that sums them.
static bool reachesProduct(Operation *obstacle, CheckedMatmulOp first) {
  constexpr size_t kMaxOps = 64;
  llvm::SetVector<Operation *> ops;
  if (obstacle)
    ops.insert(obstacle);
  for (size_t i = 0; i < ops.size() && i < kMaxOps; ++i) {
    if (isa<CheckedMatmulOp>(ops[i]))
      return true;
    for (const Value result : ops[i]->getResults())
      if (getTypicalElements(result) >= getTypicalElements(first))
        ops.insert_range(result.getUsers());
  }
  return false;
}

/// Why no chain can hold the region, with `{}` for the op. Null if one can.
static std::pair<StringRef, Operation *>
findObstacle(CheckedMatmulOp first, const ScoreRegion &region) {
  if (region.obstacle)
    return {region.obstacle->hasTrait<OpTrait::IsTerminator>()
                ? "a function of the scores of {} is a result"
                : "{} needs the scores in memory",
            region.obstacle->hasTrait<OpTrait::IsTerminator>()
                ? first
                : region.obstacle};
  const Type type = getElementType(first.getLhs());
  SmallVector<CheckedMatmulOp> all{first};
  all.append(region.products);
  for (CheckedMatmulOp op : all) {
    if (!getWidth(op, op == first).isStaticAtMost(kMaxChainWidth))
      return {"the width of {} is dynamic or above 256", op};
    if (getElementType(op.getRhs()) != type)
      return {"the two products differ in type at {}", op};
  }
  return {};
}

static void expand(Operation *op, function_ref<void(Operation *)> visit) {
  OpBuilder builder(op);
  GraphBuilder g(builder, op);
  Operation *previous = op->getPrevNode();
  op->replaceAllUsesWith(cast<CompositeOpInterface>(op).decompose(g));
  const Block::iterator first =
      previous ? ++previous->getIterator() : op->getBlock()->begin();
  for (Operation &made : llvm::make_range(first, op->getIterator()))
    visit(&made);
  op->erase();
}

/// `matrices`, with `rank` axes and its rows padded to a chain's width.
static Value prepare(GraphBuilder &g, Value matrices, bool transposes,
                     int64_t rank) {
  SmallVector<Size> sizes(rank - getRank(matrices), 1);
  sizes.append(getSizes(matrices));
  auto permutation = llvm::to_vector(llvm::seq(rank));
  if (transposes)
    std::swap(permutation[rank - 2], permutation[rank - 1]);
  matrices = g.transpose(g.reshape(matrices, sizes), permutation);
  return g.pad(matrices, rank - 1,
               llvm::alignTo(getNumColumns(matrices), kChainWidthStep), 0);
}

/// The softmax that `weights` is a multiple of, and in `steps` the uses that
/// lead there.
static SoftmaxOp findSoftmax(Value weights, const ScoreRegion &region,
                             SmallVectorImpl<OpOperand *> &steps) {
  while (region.values.contains(weights)) {
    Operation *op = weights.getDefiningOp();
    if (auto softmax = dyn_cast<SoftmaxOp>(op))
      return softmax;
    // A select is none of these: it may rid a masked row of its NaN.
    if (!isa<ReshapeOp, DropoutOp, MulOp, DivOp>(op) &&
        !(op->hasTrait<Converts>() && isFloat(op->getOperand(0))))
      break;
    steps.push_back(&op->getOpOperand(
        isa<MulOp>(op) && !region.values.contains(op->getOperand(0))));
    weights = steps.back()->get();
  }
  return {};
}

/// What `steps` multiply the softmax by, in f32. Null for 1.
static Value buildFactor(GraphBuilder &g, ArrayRef<OpOperand *> steps) {
  Value factor;
  for (OpOperand *step : llvm::reverse(steps)) {
    Operation *op = step->getOwner();
    const SmallVector<Size> sizes = getSizes(op->getResult(0));
    if (factor)
      factor = g.reshape(factor, sizes);
    if (op->getNumOperands() == 1)
      continue;
    GraphBuilder own(g.getBuilder(), op);
    if (!factor)
      factor = own.broadcast(own.scalar(1, g.f32()), sizes);
    const Value other = op->getOperand(1 - step->getOperandNumber());
    if (auto dropout = dyn_cast<DropoutOp>(op))
      factor = own.create<DropoutOp>(factor.getType(), factor, other,
                                     dropout.getPAttr());
    else
      factor = isa<MulOp>(op) ? own.mul(factor, own.widen(other))
                              : own.div(factor, own.widen(other));
  }
  return factor;
}

/// Returns the gfk.softmax_weigh, if it makes one.
static SoftmaxWeighOp replaceProduct(CheckedMatmulOp product,
                                     const ScoreRegion &region) {
  OpBuilder builder(product);
  GraphBuilder g(builder, product);
  const Value weights = product.getLhs();
  const int64_t rank = getRank(product);
  const Value values =
      prepare(g, product.getRhs(), product.getTransposeRhs(), rank);
  SmallVector<OpOperand *> steps;
  SoftmaxOp softmax = findSoftmax(weights, region, steps);
  SoftmaxWeighOp fused;
  Value result;
  if (softmax && !product.getTransposeLhs()) {
    const Value factor = buildFactor(g, steps);
    GraphBuilder own(builder, softmax);
    fused = buildSoftmaxWeigh(
        own, own.reshape(own.widen(softmax.getX()), getSizes(weights)), values,
        factor, getElementType(product));
    result = fused.getResult();
  } else {
    result = g.convert(
        buildWeigh(g, weights, values, product.getTransposeLhs(), weights),
        getElementType(product));
  }
  product.replaceAllUsesWith(
      g.slice(result, rank - 1, 0, getSize(product.getResult(), -1)));
  product.erase();
  return fused;
}

static bool dependsOn(Operation *later, Operation *earlier) {
  llvm::SetVector<Operation *> needed;
  needed.insert(later);
  for (size_t i = 0; i < needed.size(); ++i)
    for (const Value operand : needed[i]->getOperands())
      if (Operation *op = operand.getDefiningOp())
        needed.insert(op);
  return needed.contains(earlier);
}

/// Takes the results of `stats` from a chain that finds them anyway.
static void shareStats(SoftmaxStatsOp stats, ArrayRef<SoftmaxWeighOp> chains) {
  const auto getSource = [](Value x) {
    return stripWidening(stripReshapes(x));
  };
  for (SoftmaxWeighOp chain : chains) {
    if (getSource(chain.getLogits()) != getSource(stats.getX()) ||
        dependsOn(chain, stats))
      continue;
    OpBuilder builder(stats);
    GraphBuilder g(builder, stats);
    const SmallVector<Size> sizes = getSizes(stats.getMax());
    return stats->replaceAllUsesWith(ValueRange{
        g.reshape(chain.getMax(), sizes), g.reshape(chain.getSum(), sizes)});
  }
}

static void replaceRegion(CheckedMatmulOp first, const ScoreRegion &region) {
  SmallVector<SoftmaxWeighOp> chains;
  for (const CheckedMatmulOp product : region.products)
    if (const SoftmaxWeighOp fused = replaceProduct(product, region))
      chains.push_back(fused);

  llvm::SetVector<Operation *> overRows;
  for (const Value value : region.values)
    for (Operation *user : value.getUsers())
      if (isa<SoftmaxOp, LogSoftmaxOp, LogSumExpOp, SoftmaxStatsOp>(user))
        overRows.insert(user);
  SmallVector<SoftmaxStatsOp> allStats;
  const auto collect = [&](Operation *op) {
    if (auto stats = dyn_cast<SoftmaxStatsOp>(op))
      allStats.push_back(stats);
  };
  for (Operation *op : overRows)
    isa<SoftmaxStatsOp>(op) ? collect(op) : expand(op, collect);
  for (const SoftmaxStatsOp stats : allStats)
    shareStats(stats, chains);

  OpBuilder builder(first);
  GraphBuilder g(builder, first);
  const int64_t rank = getRank(first);
  const Value lhs = prepare(g, first.getLhs(), first.getTransposeLhs(), rank);
  const Value rhs = prepare(g, first.getRhs(), !first.getTransposeRhs(), rank);
  first.replaceAllUsesWith(
      g.convert(buildScores(g, lhs, rhs), getElementType(first)));
  first.erase();
}

static void chainGemms(Block &block) {
  eraseDeadOps(block);
  llvm::SetVector<Operation *> candidates;
  const auto products = llvm::to_vector(block.getOps<CheckedMatmulOp>());
  for (CheckedMatmulOp op : llvm::reverse(products))
    if (!op.getOffsets() && !isEmpty(op) && !isEmpty(op.getLhs()))
      candidates.insert(op);
  bool hasChains = false;
  while (!candidates.empty()) {
    auto first = cast<CheckedMatmulOp>(candidates.pop_back_val());
    respellSoftmaxes(first);
    const ScoreRegion region = ScoreRegion::of(first);
    if ((region.products.empty() && !reachesProduct(region.obstacle, first)) ||
        !isWorthChaining(first, region) ||
        llvm::any_of(region.products,
                     [](CheckedMatmulOp op) { return isEmpty(op); }))
      continue;
    const auto [reason, subject] = findObstacle(first, region);
    if (!subject) {
      for (const CheckedMatmulOp product : region.products)
        candidates.remove(product);
      replaceRegion(first, region);
      hasChains = true;
      continue;
    }
    const Size bytes =
        getNumElements(first.getResult()) * getElementBytes(first);
    expand(first, [&](Operation *op) {
      if (auto gemm = dyn_cast<MatmulOp>(op))
        noteMissedSaving(gemm, "is stored", bytes, reason, subject);
    });
  }
  if (!hasChains)
    return;
  sortTopologically(&block);
  eraseDeadOps(block);
}

namespace {

struct ChainGemmsPass : impl::ChainGemmsPassBase<ChainGemmsPass> {
  void runOnOperation() override {
    if (failed(rewriteForwards(getOperation(), getArgument(), chainGemms)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
