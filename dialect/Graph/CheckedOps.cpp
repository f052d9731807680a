#include "dialect/Graph/Indices.h"
#include "dialect/Interfaces/OpDefinitions.h"
#include "dialect/Kernel/TrustedOps.h"

#define GET_OP_CLASSES
#include "dialect/Graph/CheckedOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/Graph/CheckedOps.cpp.inc"

namespace mlir::gf {

void GfDialect::registerCheckedOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Graph/CheckedOps.cpp.inc"
      >();
}

// gather

void CheckedGatherOp::stateRules(Rules &rules) {
  stateGatherRules(rules, {"source", getSource()}, {"index", getIndex()},
                   {"result", getResult()});
}

SmallVector<Value> CheckedGatherOp::decompose(GraphBuilder &g) {
  Value index = checkIndices(g, {*this, "index", getIndex()},
                             getSize(getSource(), 0), Dropping::Allowed);
  return {g.gather(getSource(), index)};
}

// gather_along

void CheckedGatherAlongOp::stateRules(Rules &rules) {
  Named source{"source", getSource()}, index{"index", getIndex()};

  stateAlongRules(rules, source, index, {"result", getResult()});
}

SmallVector<Value> CheckedGatherAlongOp::decompose(GraphBuilder &g) {
  Value index = checkIndices(g, {*this, "index", getIndex()},
                             getSize(getSource(), -1), Dropping::Allowed);
  return {g.gatherAlong(getSource(), index)};
}

// sort_by_key

void CheckedSortByKeyOp::stateRules(Rules &rules) {
  if (!rules.require(0 < getNumKeys() && getNumKeys() <= kMaxKeys,
                     "a positive 'num_keys' below 2^31 - 1", getNumKeys()))
    return;
  rules.shape({"offsets", getOffsets()}, {{getNumKeys() + 1, "num_keys + 1"}});
  stateSortRules(rules, *this);
}

SmallVector<Value> CheckedSortByKeyOp::decompose(GraphBuilder &g) {
  Value keys = checkIndices(g, {*this, "keys", getKeys()}, getNumKeys(),
                            Dropping::Allowed);
  return g.sortByKey(keys, getNumKeys())->getResults();
}

// group_of_row

void CheckedGroupOfRowOp::stateRules(Rules &rules) {
  stateGroupOfRowRules(rules, *this);
}

SmallVector<Value> CheckedGroupOfRowOp::decompose(GraphBuilder &g) {
  const Size rows = getSize(getResult(), 0);
  return {g.groupOfRow(checkOffsets(g, {*this, "offsets", getOffsets()}, rows),
                       rows)};
}

// segment_sum

void CheckedSegmentSumOp::stateRules(Rules &rules) {
  stateSegmentSumRules(rules, *this);
}

SmallVector<Value> CheckedSegmentSumOp::decompose(GraphBuilder &g) {
  Value offsets =
      checkOffsets(g, {*this, "offsets", getOffsets()}, getSize(getX(), 0));
  return {g.segmentSum(getX(), offsets)};
}

} // namespace mlir::gf
