#include "dialect/Indices.h"

#include "dialect/Signature.h"

#include <limits>

namespace mlir::gf {

/// Looks through ops whose elements are all taken from their operand's.
static Value getOrigin(Value value) {
  while (isa_and_present<ReshapeOp, SliceOp, TransposeOp, BroadcastOp, SaveOp,
                         RecomputeOp, StopGradientOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

IndexFacts getIndexFacts(Value index) {
  auto result = dyn_cast<OpResult>(getOrigin(index));
  if (!result)
    return {};
  Operation *op = result.getOwner();
  if (auto topK = dyn_cast<TopKOp>(op))
    return {getSize(topK.getX(), -1), false, false};
  // Both give offsets, a map from rows and a map to rows, in that order.
  if (isa<MoePlanOp, SortByKeyOp>(op) && result.getResultNumber() != 0) {
    bool holdsKeys = result.getResultNumber() == 2;
    return {getNumElements(result), true,
            holdsKeys && getIndexFacts(op->getOperand(0)).mayBePoisoned};
  }
  return {};
}

static bool isAtMost(Size lhs, Size rhs) {
  return lhs.symbol == rhs.symbol && lhs.factor <= rhs.factor;
}

/// "'targets' of gf.cross_entropy (argument 'labels')".
static std::string describe(const IndexOperand &operand) {
  std::string text =
      ("'" + operand.role + "' of " + operand.user->getName().getStringRef())
          .str();
  Value origin = getOrigin(operand.value);
  while (auto cast = origin.getDefiningOp<CastOp>())
    origin = getOrigin(cast.getX());
  auto argument = dyn_cast<BlockArgument>(origin);
  if (!argument)
    return text;
  auto func = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  if (!func)
    return text;
  std::string name = getArgumentName(func, argument.getArgNumber());
  return name == operand.role ? text : text + " (argument '" + name + "')";
}

static std::string describe(Size rows) {
  return rows.isStatic() ? rows.str() : "the number of rows";
}

/// `limit` as a scalar of `like`'s type, held to what an i32 index can reach.
static Value buildLimit(GraphBuilder &g, Size limit, Value like) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  Type type = getElementType(like);
  if (limit.isStatic())
    return g.integer(std::min(limit.factor, kLargest), type);
  return g.convert(g.minimum(g.size(limit, g.i64()), kLargest), type);
}

static Value buildCheck(GraphBuilder &g, Value value, Value ok,
                        const std::string &message) {
  // Narrowing comes after the check, or 2^32 + 1 would pass for 1.
  return g.convert(g.create<CheckOp>(value.getType(), value, ok, message),
                   g.i32());
}

Value checkIndices(GraphBuilder &g, const IndexOperand &operand, Size bound,
                   Dropping dropping, Value live) {
  Value index = operand.value;
  IndexFacts facts = getIndexFacts(index);
  bool mayDrop = dropping == Dropping::Allowed;
  if (!facts.bound || !isAtMost(*facts.bound, bound) ||
      (facts.mayBeDropped && !mayDrop)) {
    Value highEnough = g.compare(index, Predicate::ge, mayDrop ? kDropped : 0);
    Value limit = buildLimit(g, bound, index);
    Value ok = g.both(highEnough, g.compare(index, Predicate::lt, limit));
    if (live)
      ok = g.select(live, ok, 1);
    index =
        buildCheck(g, index, ok,
                   describe(operand) + " must be " + (mayDrop ? "-1 or " : "") +
                       "in [0, " + describe(bound) + ")");
  }
  return live ? g.select(live, index, kDropped) : index;
}

Value checkOffsets(GraphBuilder &g, const IndexOperand &operand, Size rows) {
  Value offsets = operand.value;
  auto result = dyn_cast<OpResult>(offsets);
  if (result && isa<MoePlanOp, SortByKeyOp>(result.getOwner()) &&
      result.getResultNumber() == 0 &&
      isAtMost(getNumElements(result.getOwner()->getOperand(0)), rows))
    return offsets;

  // Each offset lies between the one before it and the rows; the first, between
  // 0 and 0.
  int64_t count = getSize(offsets, 0).factor;
  Value lowest = g.pad(g.slice(offsets, 0, 0, count - 1), 0, count, 1);
  Value isFirst = g.compare(g.iota({count}, 0), Predicate::eq, 0);
  Value highest = g.select(isFirst, 0, buildLimit(g, rows, offsets));
  Value highEnough = g.compare(offsets, Predicate::ge, lowest);
  Value ok = g.both(highEnough, g.compare(offsets, Predicate::le, highest));
  Value checked = buildCheck(g, offsets, ok,
                             describe(operand) +
                                 " must start at 0, never fall, and end at or "
                                 "before " +
                                 describe(rows));
  Value faults = g.sumAll(g.widen(g.compare(checked, Predicate::lt, 0)));
  return g.select(g.compare(faults, Predicate::gt, 0), kPoisoned, checked);
}

Value getMissingElement(GraphBuilder &g, Value index, Type elementType) {
  Value zero = g.scalar(0, elementType);
  if (!getIndexFacts(index).mayBePoisoned)
    return zero;
  return g.select(g.compare(index, Predicate::eq, kPoisoned),
                  std::numeric_limits<double>::quiet_NaN(), zero);
}

} // namespace mlir::gf
