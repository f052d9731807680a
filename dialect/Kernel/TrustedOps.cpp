#include "dialect/Kernel/TrustedOps.h"

#include "dialect/Graph/Indices.h"
#include "dialect/Interfaces/OpDefinitions.h"

#define GET_OP_CLASSES
#include "dialect/Kernel/TrustedOps.cpp.inc"

namespace mlir::gf {

void GfkDialect::registerTrustedOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Kernel/TrustedOps.cpp.inc"
      >();
}

/// The most keys that i32 offsets can be indexed by.
constexpr int64_t kMaxKeys = std::numeric_limits<int32_t>::max() - 1;

void stateGatherRules(Rules &rules, const Named &source, const Named &index,
                      const Named &result) {
  if (!rules.hasLastAxis(source))
    return;
  SmallVector<Extent> extents = index.getExtents();
  llvm::append_range(extents, llvm::drop_begin(source.getExtents()));
  rules.sameElements(result, source);
  rules.shape(result, extents);
}

void stateAlongRules(Rules &rules, const Named &source, const Named &index,
                     const Named &result) {
  rules.hasLastAxis(source);
  rules.shape(index, source.with(-1, index[-1]));
  rules.sameElements(result, source);
  rules.sameShape(result, index);
}

/// Up to this many indices a row, each column can afford to look at them all,
/// which lets the gradient fuse into whatever reads it.
constexpr int64_t kMaxComparedIndices = 16;

Value spreadAlong(GraphBuilder &g, Value dy, Value index, const Size &width) {
  int64_t axis = getRank(index) - 1;
  if (!getSize(index, axis).isStaticAtMost(kMaxComparedIndices)) {
    SmallVector<Size> sizes = getSizes(index);
    sizes.back() = width;
    Value sums = g.create<ScatterAlongOp>(getTensorType(sizes, g.f32()),
                                          g.widen(dy), index);
    if (!getIndexFacts(index).mayBePoisoned)
      return sums;
    Value missing = getMissingElement(g, index, g.f32());
    return g.add(sums, g.sum(missing, {axis}, /*keepDims=*/true));
  }
  bool isSingle = getSize(index, axis) == 1;
  if (!isSingle) {
    dy = g.unsqueeze(g.widen(dy), -1);
    index = g.unsqueeze(index, -1);
  }
  Value hit = g.compare(g.iota({width}, 0), Predicate::eq, index);
  Value spread =
      g.select(hit, dy, getMissingElement(g, index, getElementType(dy)));
  return isSingle ? spread : g.sum(spread, {axis});
}

// gather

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

void GatherOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  SmallVector<Size> sizes = getSizes(getSource());
  if (!sizes[0].isStaticAtMost(kMaxKeys)) {
    grads.refuse() << "expected a static number of rows, below 2^31, in a "
                      "table that needs a gradient, found "
                   << getSource().getType();
    return;
  }
  if (getNumElements(sizes) == 0)
    return;
  Size count = getNumElements(getIndex());
  Size width = getNumElements(ArrayRef(sizes).drop_front());
  Value rows = g.reshape(grads.of(getResult()), {count, width});
  // The rows of a group are neighbours already.
  auto groups = getIndex().getDefiningOp<GroupOfRowOp>();
  Value offsets = groups ? groups.getOffsets() : Value();
  if (!offsets || getSize(offsets, 0) != sizes[0] + 1) {
    SortByKeyOp sort =
        g.sortByKey(g.reshape(getIndex(), {count}), sizes[0].getStatic());
    offsets = sort.getOffsets();
    rows = g.gather(rows, sort.getOrder());
  }
  grads.add(getSource(), g.reshape(g.segmentSum(rows, offsets), sizes));
}

// gather_along

void GatherAlongOp::stateRules(Rules &rules) {
  Named source{"source", getSource()}, index{"index", getIndex()};
  rules.staticLastAxis(source);
  rules.staticLastAxis(index);
  stateAlongRules(rules, source, index, {"result", getResult()});
}

IndexingMap GatherAlongOp::getIndexingMap(OpOperand &operand) {
  if (&operand == &getIndexMutable())
    return getIdentityMap(getIndex());
  return getIdentityMapExcept(getSource(), -1, AxisMap::indexed());
}

void GatherAlongOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  if (!getSize(getSource(), -1).isStaticAtMost(kMaxKeys)) {
    grads.refuse() << "expected fewer than 2^31 columns in a tensor that is "
                      "indexed and needs a gradient, found "
                   << getSource().getType();
    return;
  }
  grads.add(getSource(), spreadAlong(g, grads.of(getResult()), getIndex(),
                                     getSize(getSource(), -1)));
}

// scatter_along

void ScatterAlongOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, result{"result", getResult()};
  rules.staticLastAxis(x);
  rules.staticLastAxis(result);
  rules.sameShape({"index", getIndex()}, x);
  rules.shape(result, x.with(-1, result[-1]));
}

IndexingMap ScatterAlongOp::getIndexingMap(OpOperand &operand) {
  return getIdentityMapExcept(operand.get(), -1, AxisMap::whole());
}

void ScatterAlongOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), g.gatherAlong(grads.of(getResult()), getIndex()));
}

// sort_by_key

void stateSortRules(Rules &rules, Operation *op, int64_t numKeys) {
  Named keys{"keys", op->getOperand(0)};
  rules.rank(keys, 1);
  if (!rules.require(0 < numKeys && numKeys <= kMaxKeys,
                     "a positive 'num_keys' below 2^31 - 1", numKeys))
    return;
  rules.shape({"offsets", op->getResult(0)}, {{numKeys + 1, "num_keys + 1"}});
  rules.sameShape({"order", op->getResult(1)}, keys);
  rules.sameShape({"rank", op->getResult(2)}, keys);
}

void SortByKeyOp::stateRules(Rules &rules) {
  stateSortRules(rules, *this, getNumKeys());
}

// group_of_row

void stateGroupOfRowRules(Rules &rules, Operation *op) {
  rules.offsets({"offsets", op->getOperand(0)});
  rules.rank({"result", op->getResult(0)}, 1);
}

void GroupOfRowOp::stateRules(Rules &rules) {
  stateGroupOfRowRules(rules, *this);
}

// segment_sum

void stateSegmentSumRules(Rules &rules, Operation *op) {
  Named x{"x", op->getOperand(0)};
  rules.rank(x, 2);
  rules.staticAxis(x, 1);
  Extent groups = rules.offsets({"offsets", op->getOperand(1)});
  rules.shape({"result", op->getResult(0)}, {groups, x[1]});
}

void SegmentSumOp::stateRules(Rules &rules) {
  stateSegmentSumRules(rules, *this);
}

void SegmentSumOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value groups = g.groupOfRow(getOffsets(), getSize(getX(), 0));
  grads.add(getX(), g.gather(grads.of(getResult()), groups));
}

// coarsen

Value CoarsenOp::buildScalar(ScalarBuilder &, ValueRange operands) {
  return operands[0];
}

void CoarsenOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), grads.of(getResult()));
}

} // namespace mlir::gf
