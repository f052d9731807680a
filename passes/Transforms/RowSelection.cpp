#include "passes/Transforms/RowSelection.h"

#include "dialect/Graph/Indices.h"

namespace mlir::gf {

RowSelection::RowSelection(SliceOp slice, size_t rowAxes)
    : slice(slice),
      before(ArrayRef(getSizes(slice.getX())).take_front(rowAxes)),
      after(ArrayRef(getSizes(slice.getResult())).take_front(rowAxes)) {}

RowSelection RowSelection::ofPermutation(GatherOp gather) {
  const Value index = gather.getIndex();
  const IndexFacts facts = getIndexFacts(index);
  const std::optional<InverseMap> inverse = findInverseMap(index);
  RowSelection selection;
  if (inverse && inverse->repeats == 1 && !facts.mayBeDropped &&
      !facts.mayBePoisoned &&
      getNumElements(index) == getSize(gather.getSource(), 0))
    selection.gather = gather;
  return selection;
}

bool RowSelection::operator==(const RowSelection &other) const {
  if (slice && other.slice)
    return before == other.before && after == other.after &&
           slice.getAxis() == other.slice.getAxis() &&
           slice.getBegin() == other.slice.getBegin() &&
           slice.getStep() == other.slice.getStep();
  if (gather && other.gather)
    return gather.getIndex() == other.gather.getIndex();
  return !*this && !other;
}

Size RowSelection::countRows(const Size &rows) const {
  return slice ? getNumElements(after) : rows;
}

static SmallVector<Size> withColumns(SmallVector<Size> rows, Value matrix) {
  rows.push_back(getSize(matrix, 1));
  return rows;
}

Value RowSelection::apply(GraphBuilder &g, Value matrix) const {
  if (gather)
    return g.gather(matrix, gather.getIndex());
  if (!slice)
    return matrix;
  return g.create<SliceOp>(g.open(),
                           g.reshape(matrix, withColumns(before, matrix)),
                           slice.getAxisAttr(), slice.getStartAttr(),
                           slice.getStopAttr(), slice.getStepAttr());
}

Value RowSelection::undo(GraphBuilder &g, Value matrix) const {
  if (gather) {
    const Value order =
        findInverseMap(gather.getIndex()).value_or(InverseMap()).positions;
    const Value index = g.reshape(order, getNumElements(order));
    // A gather takes numbers.
    const Type type = getElementType(matrix);
    return g.convert(g.gather(type == g.i1() ? g.widen(matrix) : matrix, index),
                     type);
  }
  if (!slice)
    return matrix;
  const Value padded =
      g.pad(g.reshape(matrix, withColumns(after, matrix)), slice.getAxis(),
            before[slice.getAxis()], slice.getBegin(), slice.getStep());
  return g.reshape(padded, {getNumElements(before), getSize(matrix, 1)});
}

Value RowSelection::mask(GraphBuilder &g, Value value) const {
  if (!slice)
    return value;
  const Value ones =
      g.broadcast(g.integer(1, g.i1()), {getNumElements(after), 1});
  return g.select(undo(g, ones), value, 0);
}

} // namespace mlir::gf
