#include "passes/Fusion/Rows.h"

namespace mlir::gf {

/// A kernel's row may hold this many of a member's own rows, if they are short.
static constexpr int64_t kMaxSubrows = 16;
static constexpr int64_t kMaxSubrowLength = 256;

/// A value is visited again only if the new path tells something more of it.
static void trace(Value value, const Path &path, Loads &seen) {
  auto [entry, isNew] = seen.insert({value, path});
  const Path merged{getCommonDivisor(entry->second.sharedRows, path.sharedRows),
                    entry->second.samePosition && path.samePosition};
  if (!isNew && merged.sharedRows == entry->second.sharedRows &&
      merged.samePosition == entry->second.samePosition)
    return;
  entry->second = merged;
  if (isInMemory(value))
    return;
  for (OpOperand &use : value.getDefiningOp()->getOpOperands())
    trace(use.get(),
          {getCommonDivisor(merged.sharedRows, getSharedRows(use)),
           merged.samePosition && isSamePosition(use)},
          seen);
}

Loads findLoads(Operation *op) {
  Loads seen;
  if (isRowMember(op))
    for (OpOperand &use : op->getOpOperands())
      trace(use.get(), {getSharedRows(use)}, seen);
  else
    for (const Value input : getInputs(op))
      trace(input, {}, seen);
  seen.remove_if([](const auto &entry) { return !isInMemory(entry.first); });
  return seen;
}

bool hasStridedRows(Operation *member) {
  auto scan = dyn_cast<CumsumOp>(member);
  return scan &&
         getNumElements(
             ArrayRef(getSizes(scan.getX())).drop_front(scan.getAxis() + 1)) !=
             1;
}

Size getNaturalRows(Operation *member) {
  const Value result = member->getResult(0);
  SmallVector<Size> sizes = getSizes(result);
  if (auto scan = dyn_cast<CumsumOp>(member))
    std::swap(sizes[scan.getAxis()], sizes.back());
  if (hasReducer(member) || isEmpty(result) ||
      (isa<MaterializeOp>(member) && sizes.size() < 2))
    return getNumElements(sizes);
  return getNumElements(ArrayRef(sizes).drop_back());
}

bool fitsRows(Operation *member, const Size &rows) {
  const Size own = getNaturalRows(member);
  if (own == rows || own == 0 || rows == 0)
    return own == rows;
  return own.getStaticRatio(rows).value_or(INT64_MAX) <= kMaxSubrows &&
         (getNumElements(member->getOperand(0)) / own).getHint() <=
             kMaxSubrowLength;
}

} // namespace mlir::gf
