// Gives every use of scores a way to be computed. A sum along rows or columns
// is a chain whose values are ones. Any other op that no chain can hold, as the
// gradient of a bias for each query and key, gets scores that are in memory.
#include "passes/Fusion/Chains/Chain.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::gf {

namespace {

class ChainLegalizer {
public:
  explicit ChainLegalizer(MLIRContext *context) : builder(context) {}

  void visit(Operation *op);

private:
  Value buildOnes(GraphBuilder &g, Value weights, int64_t axis) const;
  bool replaceByChain(GraphBuilder &g, SumOp sum, Value x,
                      SmallVector<int64_t> axes) const;
  bool trySum(GraphBuilder &g, SumOp sum);
  bool tryStats(GraphBuilder &g, SoftmaxStatsOp stats);
  void followBatchSum(GraphBuilder &g, Operation *op);
  Value getStored(Value value, Operation *reader);

  OpBuilder builder;
  /// The functions of scores, each with the type of the matrices behind it.
  DenseMap<Value, Type> tiled;
  /// For a value that is a function of scores summed over batch axes: that
  /// function.
  DenseMap<Value, Value> unsummed;
  /// The sizes of such a function, with 1 for the axes that are summed over.
  DenseMap<Value, SmallVector<Size>> keptSizes;
  IRMapping stored;
};

} // namespace

static Value buildMatmul(GraphBuilder &g, Value lhs, Value rhs,
                         bool transposeLhs, bool transposeRhs) {
  auto op = g.create<CheckedMatmulOp>(g.open(g.f32()), lhs, rhs, Value(),
                                      transposeLhs, transposeRhs);
  const Value product = op.decompose(g).front();
  op.erase();
  return product;
}

/// The results of a weigh, from ops on whole tensors.
static SmallVector<Value> expandWeigh(GraphBuilder &g, Operation *op) {
  Value weights = op->getOperand(0);
  const Value values = op->getOperand(1), result = op->getResult(0);
  SmallVector<Value> results{result};
  auto weigh = dyn_cast<WeighOp>(op);
  if (!weigh) {
    SoftmaxStatsOp stats = g.softmaxStats(weights);
    llvm::append_range(results, stats->getResults());
    weights = g.div(g.exp(g.sub(weights, stats.getMax())), stats.getSum());
    if (const Value factor = cast<SoftmaxWeighOp>(op).getFactor())
      weights = g.mul(weights, factor);
  }
  const Value product =
      buildMatmul(g, g.convert(weights, getElementType(values)), values,
                  weigh && weigh.getTransposed(), false);
  results.front() =
      g.convert(g.sumTo(product, getSizes(result)), getElementType(result));
  return results;
}

/// Values for a chain that sums over `axis` of `weights`.
Value ChainLegalizer::buildOnes(GraphBuilder &g, Value weights,
                                int64_t axis) const {
  SmallVector<Size> sizes(getRank(weights) - 2, 1);
  sizes.append({getSize(weights, axis), kChainWidthStep});
  return g.broadcast(g.scalar(1, tiled.at(weights)), sizes);
}

/// Replaces `sum` by a chain that sums `x` over `axes`, if the last of them is
/// that of the rows or of the columns.
bool ChainLegalizer::replaceByChain(GraphBuilder &g, SumOp sum, Value x,
                                    SmallVector<int64_t> axes) const {
  const int64_t rank = getRank(x);
  if (axes.empty() || axes.back() < rank - 2)
    return false;
  const int64_t axis = axes.pop_back_val();
  const Value weighed =
      buildWeigh(g, x, buildOnes(g, x, axis), axis == rank - 2, x);
  if (!Chain::of(weighed.getDefiningOp()).fitsKernel())
    return false;
  SmallVector<Size> sizes = getSizes(x);
  sizes[axis] = 1;
  const Value total =
      g.sum(g.reshape(g.slice(weighed, rank - 1, 0, 1), sizes), axes);
  sum.replaceAllUsesWith(g.convert(g.reshape(total, getSizes(sum.getResult())),
                                   getElementType(sum)));
  return true;
}

bool ChainLegalizer::trySum(GraphBuilder &g, SumOp sum) {
  const Value x = sum.getX();
  if (replaceByChain(g, sum, x, getReducedAxes(sum)))
    return true;
  const Value terms = g.create<ConvertOp>(withElementType(x, g.f32()), x);
  tiled.insert({terms, tiled.at(x)});
  unsummed[sum] = terms;
  SmallVector<Size> &kept = keptSizes[terms] = getSizes(x);
  for (const int64_t axis : sum.getAxes())
    kept[axis] = 1;
  return false;
}

bool ChainLegalizer::tryStats(GraphBuilder &g, SoftmaxStatsOp stats) {
  const Value x = stats.getX();
  SoftmaxWeighOp weigh =
      buildSoftmaxWeigh(g, x, buildOnes(g, x, -1), {}, tiled.at(x));
  if (!Chain::of(weigh.getOperation()).fitsKernel())
    return false;
  stats->replaceAllUsesWith(weigh->getResults().drop_front());
  return true;
}

/// The gradient of a slope that all sequences share is a sum over the batch, a
/// product and a further sum. With the product first, one chain does both sums.
void ChainLegalizer::followBatchSum(GraphBuilder &g, Operation *op) {
  const auto operands = op->getOperands();
  const auto first = llvm::find_if(
      operands, [&](Value operand) { return unsummed.contains(operand); });
  if (first == operands.end() || op->getNumResults() != 1)
    return;
  const Value terms = unsummed.at(*first), result = op->getResult(0);
  const auto padded = [&](Value value) {
    SmallVector<Size> sizes(
        std::max<int64_t>(getRank(terms) - getRank(value), 0), 1);
    sizes.append(getSizes(value));
    return sizes;
  };
  const SmallVector<Size> sizes = getSizes(terms), own = padded(*first);
  if (isa<ReshapeOp>(op) || (op->hasTrait<Converts>() && isFloat(result))) {
    unsummed[result] = terms;
    return;
  }
  if (own != keptSizes.at(terms))
    return;
  if (isa<MulOp>(op) && padded(result) == own) {
    const Value other = op->getOperand(*first == op->getOperand(0));
    const Value product = g.mul(terms, g.widen(other));
    tiled.insert({product, tiled.at(terms)});
    keptSizes[product] = own;
    unsummed[result] = product;
  } else if (auto sum = dyn_cast<SumOp>(op)) {
    SmallVector<int64_t> axes;
    const int64_t added = getRank(terms) - getRank(*first);
    for (const int64_t axis : llvm::seq(getRank(terms)))
      if (own[axis] != sizes[axis] ||
          llvm::is_contained(sum.getAxes(), axis - added))
        axes.push_back(axis);
    replaceByChain(g, sum, terms, axes);
  }
}

/// `value`, computed again from GEMMs that write their results.
Value ChainLegalizer::getStored(Value value, Operation *reader) {
  if (!tiled.contains(value) || stored.contains(value))
    return stored.lookupOrDefault(value);
  Operation *op = value.getDefiningOp();
  auto scores = dyn_cast<ScoresOp>(op);
  if (!scores) {
    for (const Value operand : op->getOperands())
      getStored(operand, reader);
    return builder.clone(*op, stored)->getResult(0);
  }
  GraphBuilder g(builder, op);
  const Value product =
      buildMatmul(g, scores.getLhs(), scores.getRhs(), false, true);
  if (auto gemm = stripReshapes(product).getDefiningOp<MatmulOp>())
    noteMissedSaving(gemm, "is stored", getNumElements(product) * sizeof(float),
                     "{} needs each score, and not a sum of them", reader);
  stored.map(value, product);
  return product;
}

/// A chain rounds its result as it stores it.
static void absorbRounding(WeighOp weigh) {
  auto convert =
      weigh->hasOneUse() ? dyn_cast<ConvertOp>(*weigh->user_begin()) : nullptr;
  if (!convert || getElementType(convert) != getElementType(weigh.getValues()))
    return;
  weigh.getResult().setType(convert.getType());
  convert.replaceAllUsesWith(weigh.getResult());
}

void ChainLegalizer::visit(Operation *op) {
  builder.setInsertionPoint(op);
  GraphBuilder g(builder, op);
  followBatchSum(g, op);
  const bool staysChain = isChain(op) && Chain::of(op).fitsKernel();
  for (OpOperand &use : op->getOpOperands()) {
    const Type type = tiled.lookup(use.get());
    if (!type || (staysChain && use.getOperandNumber() != 1))
      continue;
    if (carriesScores(use))
      tiled[op->getResult(0)] = type;
    else if ((isa<SumOp>(op) && trySum(g, cast<SumOp>(op))) ||
             (isa<SoftmaxStatsOp>(op) && tryStats(g, cast<SoftmaxStatsOp>(op))))
      return;
    else
      use.set(getStored(use.get(), op));
  }
  if (auto scores = dyn_cast<ScoresOp>(op))
    tiled[scores] = getElementType(scores.getLhs());
  else if (isChain(op) && !staysChain)
    op->replaceAllUsesWith(expandWeigh(g, op));
  else if (auto weigh = dyn_cast<WeighOp>(op))
    absorbRounding(weigh);
}

void legalizeChains(Block &block) {
  ChainLegalizer legalizer(block.getParentOp()->getContext());
  for (Operation &op : block)
    legalizer.visit(&op);
  eraseDeadOps(block);
}

} // namespace mlir::gf
