#include "dialect/Graph/Indices.h"
#include "dialect/Interfaces/Gradients.h"
#include "dialect/Interfaces/Rules.h"

#define GET_OP_CLASSES
#include "dialect/Graph/IndexOps.cpp.inc"

namespace mlir::gf {

void GfDialect::registerIndexOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Graph/IndexOps.cpp.inc"
      >();
}

/// The most keys that i32 offsets can be indexed by.
constexpr int64_t kMaxKeys = std::numeric_limits<int32_t>::max() - 1;

static void stateGatherRules(Rules &rules, const Named &source,
                             const Named &index, const Named &result) {
  if (!rules.hasLastAxis(source))
    return;
  SmallVector<Extent> extents = index.getExtents();
  llvm::append_range(extents, llvm::drop_begin(source.getExtents()));
  rules.sameElements(result, source);
  rules.shape(result, extents);
}

static void stateAlongRules(Rules &rules, const Named &source,
                            const Named &index, const Named &result) {
  rules.hasLastAxis(source);
  rules.shape(index, source.with(-1, index[-1]));
  rules.sameElements(result, source);
  rules.sameShape(result, index);
}

/// Up to this many indices a row, each column can afford to look at them all,
/// which lets the gradient fuse into whatever reads it.
constexpr int64_t kMaxComparedIndices = 16;
/// A row's 8-byte keys must fit in a launch's scratch memory.
constexpr int64_t kMaxTopKWidth = (int64_t{1} << 28) - 16;

/// The transpose of a gather along the last axis, of `width` columns: each
/// column sums the cotangents of the indices that name it.
static Value spreadAlong(GraphBuilder &g, Value dy, Value index, Size width) {
  int64_t axis = getRank(index) - 1;
  if (getSize(index, axis).factor > kMaxComparedIndices) {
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

// embedding

void EmbeddingOp::stateRules(Rules &rules) {
  stateGatherRules(rules, {"table", getTable()}, {"ids", getIds()},
                   {"result", getResult()});
}

SmallVector<Value> EmbeddingOp::decompose(GraphBuilder &g) {
  Value ids = checkIndices(g, {*this, "ids", getIds()}, getSize(getTable(), 0),
                           Dropping::Refused);
  return {g.gather(getTable(), ids)};
}

// take_along

void TakeAlongOp::stateRules(Rules &rules) {
  stateAlongRules(rules, {"x", getX()}, {"index", getIndex()},
                  {"result", getResult()});
}

SmallVector<Value> TakeAlongOp::decompose(GraphBuilder &g) {
  Size width = getSize(getX(), -1);
  Value index =
      checkIndices(g, {*this, "index", getIndex()}, width, Dropping::Refused);
  // Only a vector's last axis can be dynamic, and there the two gathers agree.
  if (!width.isStatic() || !getSize(index, -1).isStatic())
    return {g.gather(getX(), index)};
  return {g.gatherAlong(getX(), index)};
}

// top_k

void TopKOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, values{"values", getValues()};
  rules.staticLastAxis(x);
  int64_t width = x[-1].factor;
  rules.require(1 <= getK() && getK() <= width,
                "'k' from 1 to " + Twine(width) + ", the last axis of 'x'",
                getK());
  rules.require(width <= kMaxTopKWidth,
                "at most " + Twine(kMaxTopKWidth) + " columns", width);
  rules.sameElements(values, x);
  rules.shape(values, x.with(-1, {getK(), {}, "k"}));
  rules.sameShape({"indices", getIndices()}, values);
}

void TopKOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), spreadAlong(g, grads.of(getValues()), getIndices(),
                                getSize(getX(), -1)));
}

// gather

void GatherOp::stateRules(Rules &rules) {
  stateGatherRules(rules, {"source", getSource()}, {"index", getIndex()},
                   {"result", getResult()});
}

void GatherOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  SmallVector<Size> sizes = getSizes(getSource());
  if (!sizes[0].isStatic() || sizes[0].factor > kMaxKeys) {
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
  if (!offsets || getSize(offsets, 0) != sizes[0].factor + 1) {
    SortByKeyOp sort =
        g.sortByKey(g.reshape(getIndex(), {count}), sizes[0].factor);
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

void GatherAlongOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  if (getSize(getSource(), -1).factor > kMaxKeys) {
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

void ScatterAlongOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), g.gatherAlong(grads.of(getResult()), getIndex()));
}

// sort_by_key

void SortByKeyOp::stateRules(Rules &rules) {
  Named keys{"keys", getKeys()};
  rules.rank(keys, 1);
  if (!rules.require(0 < getNumKeys() && getNumKeys() <= kMaxKeys,
                     "a positive 'num_keys' below 2^31 - 1", getNumKeys()))
    return;
  rules.shape({"offsets", getOffsets()},
              {{getNumKeys() + 1, {}, "num_keys + 1"}});
  rules.sameShape({"order", getOrder()}, keys);
  rules.sameShape({"rank", getRank()}, keys);
}

// group_of_row

void GroupOfRowOp::stateRules(Rules &rules) {
  rules.offsets({"offsets", getOffsets()});
  rules.rank({"result", getResult()}, 1);
}

// segment_sum

void SegmentSumOp::stateRules(Rules &rules) {
  Named x{"x", getX()};
  rules.rank(x, 2);
  Extent groups = rules.offsets({"offsets", getOffsets()});
  rules.shape({"result", getResult()}, {groups, x[1]});
}

void SegmentSumOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value groups = g.groupOfRow(getOffsets(), getSize(getX(), 0));
  grads.add(getX(), g.gather(grads.of(getResult()), groups));
}

} // namespace mlir::gf
