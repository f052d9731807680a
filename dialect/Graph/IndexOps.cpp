#include "dialect/Graph/Indices.h"
#include "dialect/Interfaces/OpDefinitions.h"
#include "dialect/Kernel/TrustedOps.h"
#include "llvm/Support/FormatVariadic.h"

#define GET_OP_CLASSES
#include "dialect/Graph/IndexOps.cpp.inc"

namespace mlir::gf {

void GfDialect::registerIndexOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Graph/IndexOps.cpp.inc"
      >();
}

/// A row's 8-byte keys must fit in a launch's scratch memory.
constexpr int64_t kMaxTopKWidth = (int64_t{1} << 28) - 16;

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

// lookup

void LookupOp::stateRules(Rules &rules) {
  Named table{"table", getTable()};
  rules.rank(table, 1);
  stateGatherRules(rules, table, {"index", getIndex()},
                   {"result", getResult()});
  Operation *source = getIndex().getDefiningOp();
  while (source && source->hasTrait<View>())
    source = source->getOperand(0).getDefiningOp();
  if (auto codes = dyn_cast_if_present<UnpackOp>(source);
      codes && codes.getBits() >= 1 && codes.getBits() <= 8 && rules.hold())
    rules.atMost(int64_t{1} << codes.getBits(), table[0],
                 "'table' to have an entry for each of the " +
                     Twine(1 << codes.getBits()) + " codes of " +
                     Twine(codes.getBits()) + " bits" +
                     (table[0].isStatic()
                          ? ", found " + std::to_string(table[0].getStaticOr(0))
                          : ""));
}

SmallVector<Value> LookupOp::decompose(GraphBuilder &g) {
  return {g.gather(getTable(),
                   checkIndices(g, {*this, "index", getIndex()},
                                getSize(getTable(), 0), Dropping::Refused))};
}

// index_add

void IndexAddOp::stateRules(Rules &rules) {
  Named table{"table", getTable()};
  stateGatherRules(rules, table, {"ids", getIds()}, {"rows", getRows()});
  rules.atMost(table[0].getStaticOr(0), kMaxKeys,
               "fewer than 2^31 - 1 rows in 'table'");
  rules.sameType({"result", getResult()}, table);
}

static Value buildIds(GraphBuilder &g, IndexAddOp op) {
  return checkIndices(g, {op, "ids", op.getIds()}, getSize(op.getTable(), 0),
                      Dropping::Refused);
}

SmallVector<Value> IndexAddOp::decompose(GraphBuilder &g) {
  const SmallVector<Size> sizes = getSizes(getTable());
  Value ids = buildIds(g, *this), rows = getRows();
  if (isEmpty(getTable()) || isEmpty(rows))
    return {getTable()};
  // A bad id names no row, so it leaves its NaN in the first.
  if (getIndexFacts(ids).mayBePoisoned) {
    Value isBad = g.compare(ids, Predicate::lt, 0);
    ids = g.select(isBad, g.minimum(g.size(sizes[0] - 1, g.i32()), 0), ids);
    while (getRank(isBad) < getRank(rows))
      isBad = g.unsqueeze(isBad, -1);
    rows = g.select(isBad, std::numeric_limits<double>::quiet_NaN(), rows);
  }
  Value sums = g.widen(sumByIndex(g, rows, ids, sizes));
  return {
      g.convert(g.add(g.widen(getTable()), sums), getElementType(getTable()))};
}

// Through the decomposition, the rows would be gathered twice.
void IndexAddOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.of(getResult());
  grads.add(getTable(), dy);
  grads.add(getRows(), g.gather(dy, buildIds(g, *this)));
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
  // On a vector the two gathers agree, and this one's gradient fills the
  // device.
  if (getRank(index) == 1 &&
      (!width.isStatic() || !getSize(index, -1).isStatic()))
    return {g.gather(getX(), index)};
  return {g.gatherAlong(getX(), index)};
}

// top_k

void TopKOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, values{"values", getValues()};
  rules.hasLastAxis(x);
  const int64_t width = x[-1].getStaticOr(0);
  const std::string range = llvm::formatv(
      "'k' from 1 to {0}the last axis of 'x', found {1}",
      x[-1].isStatic() ? std::to_string(width) + ", " : "", getK());
  rules.atMost(1, getK(), range);
  rules.atMost(getK(), x[-1], range);
  rules.require(width <= kMaxTopKWidth,
                "at most " + Twine(kMaxTopKWidth) + " columns", width);
  rules.sameElements(values, x);
  rules.shape(values, x.with(-1, {getK(), "k"}));
  rules.sameShape({"indices", getIndices()}, values);
}

IndexingMap TopKOp::getIndexingMap(OpOperand &) {
  return getIdentityMapExcept(getX(), -1, AxisMap::whole());
}

void TopKOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), spreadAlong(g, grads.of(getValues()), getIndices(),
                                getSize(getX(), -1)));
}

} // namespace mlir::gf
