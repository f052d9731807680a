// gfk.gather, its transpose, and the rewrites that let a GEMM gather as it
// loads.
#include "dialect/Graph/Indices.h"
#include "dialect/Interfaces/OpDefinitions.h"
#include "dialect/Kernel/TrustedOps.h"

namespace mlir::gf {

void stateGatherRules(Rules &rules, const Named &source, const Named &index,
                      const Named &result) {
  if (!rules.hasLastAxis(source))
    return;
  SmallVector<Extent> extents = index.getExtents();
  llvm::append_range(extents, llvm::drop_begin(source.getExtents()));
  rules.sameElements(result, source);
  rules.shape(result, extents);
}

void GatherOp::stateRules(Rules &rules) {
  stateGatherRules(rules, {"source", getSource()}, {"index", getIndex()},
                   {"result", getResult()});
}

IndexingMap GatherOp::getIndexingMap(OpOperand &operand) {
  if (&operand == &getIndexMutable())
    return getIdentityMap(getIndex());
  IndexingMap map{AxisMap::indexed()};
  for (int64_t axis : llvm::seq(getRank(getIndex()), getRank(getResult())))
    map.push_back(AxisMap::read(axis));
  return map;
}

Value sumByIndex(GraphBuilder &g, Value rows, Value index,
                 ArrayRef<Size> sizes) {
  const Size count = getNumElements(index);
  rows = g.reshape(rows, {count, getNumElements(sizes.drop_front())});
  // If it is known where each row is named, nothing has to be sorted.
  if (const std::optional<InverseMap> inverse = findInverseMap(index);
      inverse && sizes[0] * inverse->repeats == count) {
    if (inverse->repeats == 1)
      return g.reshape(g.gather(rows, g.reshape(inverse->positions, {count})),
                       sizes);
    Value terms = g.gather(
        rows, g.reshape(inverse->positions, {sizes[0], inverse->repeats}));
    return g.reshape(g.sum(g.widen(terms), {1}), sizes);
  }
  // The rows of a group are neighbours already.
  auto groups = index.getDefiningOp<GroupOfRowOp>();
  Value offsets = groups ? groups.getOffsets() : Value();
  if (!offsets || getSize(offsets, 0) != sizes[0] + 1) {
    SortByKeyOp sort = g.sortByKey(g.reshape(index, {count}), sizes[0]);
    offsets = sort.getOffsets();
    rows = g.gather(rows, sort.getOrder());
  }
  return g.reshape(g.segmentSum(rows, offsets), sizes);
}

void GatherOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  const SmallVector<Size> sizes = getSizes(getSource());
  if (sizes[0].getFactor() > kMaxKeys)
    grads.refuse() << "expected fewer than 2^31 - 1 rows in a table that needs "
                      "a gradient, found "
                   << getSource().getType();
  else if (!isEmpty(getSource()))
    grads.add(getSource(),
              sumByIndex(g, grads.of(getResult()), getIndex(), sizes));
}

static bool isSized(GatherOp op) {
  return op && llvm::all_of(op->getOperandTypes(), hasKnownSizes) &&
         hasKnownSizes(op.getType());
}

// reshape(x[i]) = x[reshape(i)], if that lays the gathered rows in one line.
static LogicalResult flattenIndex(ReshapeOp op, PatternRewriter &rewriter) {
  auto gather = op.getX().getDefiningOp<GatherOp>();
  if (!isSized(gather) || !hasKnownSizes(op.getType()))
    return failure();
  SmallVector<Size> sizes = getSizes(gather.getSource());
  sizes.front() = getNumElements(gather.getIndex());
  if (sizes != getSizes(op.getResult()))
    return failure();
  GraphBuilder g(rewriter, gather);
  rewriter.replaceOp(op, g.gather(gather.getSource(),
                                  g.reshape(gather.getIndex(), sizes.front())));
  return success();
}

// repeat(x, k)[i] = x[i / k], where each row is repeated k times.
static LogicalResult skipRepeats(GatherOp op, PatternRewriter &rewriter) {
  auto repeated = stripReshapes(op.getSource()).getDefiningOp<BroadcastOp>();
  if (!repeated || !isSized(op) || getRank(op.getSource()) != 2 ||
      !hasKnownSizes(repeated.getType()) ||
      !hasKnownSizes(repeated.getX().getType()) || getRank(repeated) < 3)
    return failure();
  SmallVector<Size> sizes = getSizes(repeated.getResult());
  const Size repeats = std::exchange(sizes.end()[-2], 1);
  if (sizes != getSizes(repeated.getX()) || repeats == 0 ||
      sizes.back() != getSize(op.getSource(), 1))
    return failure();
  GraphBuilder g(rewriter, op);
  const Size columns = sizes.pop_back_val();
  const Value rows =
      g.reshape(repeated.getX(), {getNumElements(sizes), columns});
  rewriter.replaceOp(op,
                     g.gather(rows, divideIndex(g, op.getIndex(), repeats)));
  return success();
}

// convert(x[i]) W = convert(x)[i] W, unless x is the larger.
static LogicalResult convertBeforeGather(MatmulOp op,
                                         PatternRewriter &rewriter) {
  for (OpOperand &use : op->getOpOperands().take_front(2)) {
    Operation *convert = use.get().getDefiningOp();
    if (!convert || !convert->hasTrait<Converts>())
      continue;
    auto gather = convert->getOperand(0).getDefiningOp<GatherOp>();
    if (!isSized(gather) || !isFloat(gather) ||
        getNumElements(gather.getSource()).getHint() >
            getNumElements(gather.getResult()).getHint())
      continue;
    const Value source =
        GraphBuilder(rewriter, convert)
            .convert(gather.getSource(), getElementType(use.get()));
    const Value rows =
        GraphBuilder(rewriter, gather).gather(source, gather.getIndex());
    rewriter.modifyOpInPlace(op, [&] { use.set(rows); });
    return success();
  }
  return failure();
}

void GatherOp::getCanonicalizationPatterns(RewritePatternSet &results,
                                           MLIRContext *) {
  results.add(flattenIndex);
  results.add(skipRepeats);
  results.add(convertBeforeGather);
}

} // namespace mlir::gf
