// Builds a gfk.chain from a fusion.
#include "dialect/Interfaces/ScalarBuilder.h"
#include "passes/Fusion/Chains/Masks.h"
#include "passes/Fusion/Kernels/Templates.h"

namespace mlir::gf {

namespace {

class ChainBuilder {
public:
  /// `stored` has each result of the chain, or a transpose of it.
  ChainBuilder(KernelBuilder &k, const Chain &chain, ArrayRef<Value> stored);

  void build(ArrayRef<MatrixView> views);

private:
  Coordinates getBatch(Value value, ArrayRef<Index> at);
  Value getElement(Value value, Value like, ArrayRef<Index> at);
  SmallVector<Value> buildStarts(ArrayRef<MatrixView> views,
                                 ArrayRef<Index> at);
  SmallVector<Value> buildWeights(ArrayRef<Index> at, ValueRange scores);
  Value buildLive(ArrayRef<Condition> conditions, ArrayRef<Index> at);

  KernelBuilder &k;
  const Chain &chain;
  SmallVector<Value> outputs, stats;
  /// The weights' batch axes, as those that the result has and those that it is
  /// summed over. Each has 1s in the places of the other.
  SmallVector<Size> kept, summed;
};

} // namespace

ChainBuilder::ChainBuilder(KernelBuilder &k, const Chain &chain,
                           ArrayRef<Value> stored)
    : k(k), chain(chain), outputs(stored.take_front(chain.weighs.size())),
      stats(stored.drop_front(chain.weighs.size())),
      kept(gf::getBatch(chain.weighs.front()->getResult(0))),
      summed(gf::getBatch(chain.getWeights())) {
  for (auto [own, whole] : llvm::zip_equal(kept, summed))
    if (own == whole)
      whole = 1;
}

/// The coordinates of a batch and a repeat in `value`, which is a reshape of
/// the weights.
Coordinates ChainBuilder::getBatch(Value value, ArrayRef<Index> at) {
  IndexSpace &space = k.getSpace();
  const auto spread = [&](const Index &index, ArrayRef<Size> sizes) {
    // Leading 1s would only cost divisions whose quotients are 0.
    const ArrayRef<Size> rest =
        sizes.drop_while([](const Size &size) { return size == 1; });
    Coordinates coordinates(sizes.size() - rest.size());
    coordinates.append(space.delinearize(index, rest));
    return coordinates;
  };
  Coordinates batch = spread(at[0], kept);
  for (auto [own, other] : llvm::zip_equal(batch, spread(at[1], summed)))
    own = own + other;
  const SmallVector<Size> sizes = gf::getBatch(chain.getWeights());
  if (gf::getBatch(value) == sizes)
    return batch;
  return spread(space.linearize(batch, sizes), gf::getBatch(value));
}

/// `value` broadcasts to `like`, which is a reshape of the weights.
Value ChainBuilder::getElement(Value value, Value like, ArrayRef<Index> at) {
  Coordinates position = getBatch(like, at);
  const bool flips = chain.isTransposed();
  position.append({at[flips ? 3 : 2], at[flips ? 2 : 3]});
  Coordinates own(getRank(value));
  for (const int64_t back : llvm::seq_inclusive<int64_t>(1, std::ssize(own)))
    if (getSize(value, -back) != 1)
      own.end()[-back] = position.end()[-back];
  return k.elementAt(value, own);
}

/// The offset of a batch's first row in `output`, and the stride of its rows.
static std::array<Index, 2> locateOutput(IndexSpace &space, Value output,
                                         const Index &batch) {
  auto transpose = output.getDefiningOp<TransposeOp>();
  const SmallVector<Size> sizes =
      getSizes(transpose ? transpose.getX() : output);
  const auto locate = [&](const Index &number, int64_t row) {
    Coordinates at = space.delinearize(number, ArrayRef(sizes).drop_back(2));
    at.append({row, 0});
    Coordinates moved = at;
    for (size_t axis = 0; transpose && axis < at.size(); ++axis)
      moved[axis] = at[transpose.getPermutation()[axis]];
    return space.linearize(moved, getSizes(output));
  };
  return {locate(batch, 0), locate(0, 1)};
}

SmallVector<Value> ChainBuilder::buildStarts(ArrayRef<MatrixView> views,
                                             ArrayRef<Index> at) {
  SmallVector<Value> starts;
  for (auto [view, use] : llvm::zip_equal(views, chain.getMatrices())) {
    Operation *op = use->getOwner();
    const Value like = isChain(op) ? op->getOperand(0) : op->getResult(0);
    starts.push_back(
        k.toInteger(view.findStart(k.getSpace(), getBatch(like, at)),
                    IntegerType::get(op->getContext(), 64)));
  }
  const Value weights = chain.getWeights();
  const Index pair =
      k.getSpace().linearize(getBatch(weights, at), gf::getBatch(weights));
  for (auto [number, output] : llvm::enumerate(outputs))
    for (const Index &each :
         locateOutput(k.getSpace(), output, number == 2 ? pair : at[0]))
      starts.push_back(
          k.toInteger(each, IntegerType::get(output.getContext(), 64)));
  return starts;
}

SmallVector<Value> ChainBuilder::buildWeights(ArrayRef<Index> at,
                                              ValueRange scores) {
  for (auto [op, score] : llvm::zip_equal(chain.scores, scores))
    k.rowTotals[op->getResult(0)] = score;
  SmallVector<Value> weights;
  for (Operation *weigh :
       ArrayRef(chain.weighs).drop_back(chain.hasCrosswise())) {
    for (OpOperand *use : getWeightOperands(weigh)) {
      Value weight = getElement(use->get(), use->get(), at);
      // The product rounds.
      if (auto round = weight.getDefiningOp<RoundOp>();
          round && isa<WeighOp>(weigh) &&
          round.getPrecision() == getElementType(weigh->getOperand(1)))
        weight = round.getValue();
      weights.push_back(weight);
    }
    if (isa<SoftmaxWeighOp>(weigh) && weights.size() == 1)
      weights.push_back(k.constant(1, weights.front().getType()));
  }
  k.rowTotals.clear();
  return weights;
}

Value ChainBuilder::buildLive(ArrayRef<Condition> conditions,
                              ArrayRef<Index> at) {
  Value live;
  for (const Condition &condition : conditions) {
    Value holds = getElement(condition.mask, condition.like, at);
    if (!condition.expected)
      holds = k.create<arith::CmpIOp>(arith::CmpIPredicate::eq, holds,
                                      k.constant(0, holds.getType()));
    live = live ? k.create<arith::AndIOp>(live, holds) : holds;
  }
  return live;
}

void ChainBuilder::build(ArrayRef<MatrixView> views) {
  SmallVector<Value> matrices;
  SmallVector<int64_t> rowStrides, widths;
  for (const MatrixView &view : views) {
    matrices.push_back(k.getTensor(stripReshapes(view.base)));
    rowStrides.push_back(view.rowStride);
    widths.push_back(getNumColumns(view.matrices));
  }
  const auto getTensors = [&](ArrayRef<Value> values) {
    return llvm::map_to_vector(values,
                               [&](Value each) { return k.getTensor(each); });
  };

  const Value weights = chain.getWeights();
  SmallVector<Size> extents{getNumElements(kept), getNumElements(summed),
                            getSize(weights, -2), getSize(weights, -1)};
  Support support = findSupport(chain);
  if (chain.isTransposed()) {
    std::swap(extents[2], extents[3]);
    std::swap(support.before, support.after);
  }
  const auto reach = [&](const std::optional<Size> &size) {
    return size ? k.getSizeAttr(*size) : SizeAttr();
  };
  auto op = k.create<ChainOp>(
      matrices, getTensors(outputs), getTensors(stats), rowStrides, widths,
      k.getSizeAttr(extents[0]), k.getSizeAttr(extents[1]),
      k.getSizeAttr(extents[2]), k.getSizeAttr(extents[3]),
      reach(support.before), reach(support.after));
  k.buildRegion(
      op.getStart(), ArrayRef(extents).take_front(2), {},
      [&](ArrayRef<Index> at, Block &) { return buildStarts(views, at); });
  k.buildRegion(
      op.getWeights(), extents,
      SmallVector<Type>(chain.scores.size(), Float32Type::get(op.getContext())),
      [&](ArrayRef<Index> at, Block &block) {
        return buildWeights(at, block.getArguments().drop_front(at.size()));
      });
  if (!support.conditions.empty())
    k.buildRegion(op.getLive(), extents, {},
                  [&](ArrayRef<Index> at, Block &) -> SmallVector<Value> {
                    return {buildLive(support.conditions, at)};
                  });
  // A weight is rounded to 16 bits, which hides the quick exponential's error.
  if (!op.hasSoftmax() && !getElementType(matrices.front()).isF32())
    for (math::ExpOp power : op.getWeights().getOps<math::ExpOp>())
      power.setFastmath(arith::FastMathFlags::afn);
}

FailureOr<BuiltKernel> buildChainKernel(FusionOp fusion,
                                        const Pitches &pitches) {
  const Chain chain = Chain::of(fusion);
  const SmallVector<Value> outputs(fusion.getYielded());
  SmallVector<OpResult> results;
  for (Operation *weigh : chain.weighs)
    llvm::append_range(results, weigh->getResults());
  const auto isStoredAs = [](OpResult result, Value output) {
    return result == output ||
           (result.getResultNumber() == 0 && output.getDefiningOp() &&
            findStoredTranspose(result) == output.getDefiningOp());
  };
  if (!chain.fitsKernel() || !llvm::equal(results, outputs, isStoredAs))
    return fusion.emitOpError("expects one chain, and to yield its results");
  const auto isLoaded = [&](Value value) {
    return isInMemory(value) && value.getParentBlock() != fusion.getBody();
  };
  if (!llvm::all_of(getMatrixBases(fusion), isLoaded))
    return fusion.emitOpError(
        "needs its chain's matrices in memory; run --gf-materialize first");

  KernelBuilder k(fusion, outputs, {}, isLoaded, pitches);
  ChainBuilder(k, chain, outputs)
      .build(llvm::map_to_vector(chain.getMatrices(), [](OpOperand *use) {
        return MatrixView::of(use->get());
      }));
  for (OpOperand *use : chain.getMatrices())
    k.addSource(use->getOwner());
  const std::optional<KernelOp> kernel = k.finish("chain", {});
  if (!kernel)
    return failure();
  return BuiltKernel{*kernel, outputs};
}

} // namespace mlir::gf
