#include "dialect/Graph/Indices.h"

#include "dialect/Graph/Signature.h"
#include "llvm/ADT/TypeSwitch.h"

#include <limits>

namespace mlir::gf {

/// Looks through ops whose elements are all taken from their operand's.
static Value stripCopies(Value value) {
  for (Operation *op = value.getDefiningOp();
       op && (op->hasTrait<View>() || op->hasTrait<Mark>());
       op = value.getDefiningOp())
    value = op->getOperand(0);
  return value;
}

/// The divisor of an integer quotient, if that is a positive constant.
static std::optional<int64_t> matchDivisor(Value value) {
  auto quotient = value.getDefiningOp<DivOp>();
  auto constant =
      quotient ? stripCopies(quotient.getRhs()).getDefiningOp<ConstantOp>()
               : nullptr;
  if (!constant || isFloat(value) || !constant.getValue().isSplat() ||
      quotient.getLhs().getType() != value.getType())
    return std::nullopt;
  const int64_t divisor =
      constant.getValue().getSplatValue<APInt>().getSExtValue();
  return divisor > 0 ? std::optional(divisor) : std::nullopt;
}

static bool isIntegerCast(Operation *op) {
  auto cast = dyn_cast_if_present<CastOp>(op);
  const auto isIndex = [](Value value) {
    return !isFloat(value) && !getElementType(value).isInteger(1);
  };
  return cast && isIndex(cast.getX()) && isIndex(cast);
}

static IndexFacts findFacts(Value index, int depth) {
  auto result = dyn_cast<OpResult>(stripCopies(index));
  if (!result || depth == 0)
    return {};
  Operation *op = result.getOwner();
  const auto ofOperand = [&] {
    return findFacts(op->getOperand(0), depth - 1);
  };
  if (auto topK = dyn_cast<TopKOp>(op))
    return {getSize(topK.getX(), -1), false, false};
  if (auto iota = dyn_cast<IotaOp>(op))
    return {getSize(result, iota.getAxis()), false, false};
  if (auto field = dyn_cast<FieldOp>(op))
    return {int64_t{1} << field.getBits(), false, false};
  if (isIntegerCast(op) &&
      getElementType(op->getOperand(0)).isUnsignedInteger(8))
    return {256, false, false};
  // What has a bound fits in 32 bits.
  if (isIntegerCast(op))
    return ofOperand();
  // Both give offsets, a map from rows and a map to rows, in that order.
  if (isa<MoePlanOp, SortByKeyOp>(op) && result.getResultNumber() != 0) {
    const IndexFacts keys = ofOperand();
    const bool holdsKeys = result.getResultNumber() == 2;
    return {getNumElements(result), keys.mayBeDropped || keys.mayBePoisoned,
            holdsKeys && keys.mayBePoisoned};
  }
  // Division rounds down, which keeps kDropped.
  if (const std::optional<int64_t> divisor = matchDivisor(result)) {
    IndexFacts facts = ofOperand();
    if (facts.bound && !facts.mayBePoisoned) {
      facts.bound = facts.bound->divideExactly(*divisor).value_or(*facts.bound);
      return facts;
    }
  }
  return {};
}

IndexFacts getIndexFacts(Value index) {
  constexpr int kMaxDepth = 16;
  return findFacts(index, kMaxDepth);
}

/// "'targets' of gf.cross_entropy (argument 'labels')".
static std::string describe(const IndexOperand &operand) {
  std::string text =
      ("'" + operand.role + "' of " + operand.user->getName().getStringRef())
          .str();
  Value origin = stripCopies(operand.value);
  while (auto cast = origin.getDefiningOp<CastOp>())
    origin = stripCopies(cast.getX());
  auto argument = dyn_cast<BlockArgument>(origin);
  if (!argument)
    return text;
  auto func = dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp());
  if (!func)
    return text;
  std::string name = getArgumentName(func, argument.getArgNumber());
  return name == operand.role ? text : text + " (argument '" + name + "')";
}

/// A limit is held to what an i32 index can reach.
constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();

static std::string describe(const Size &limit, StringRef otherwise) {
  return limit.isStatic()
             ? std::to_string(std::min(limit.getStatic(), kLargest))
             : otherwise.str();
}

/// `limit` as a scalar of `like`'s type.
static Value buildLimit(GraphBuilder &g, const Size &limit, Value like) {
  Type type = getElementType(like);
  if (limit.isStatic())
    return g.integer(std::min(limit.getStatic(), kLargest), type);
  return g.convert(g.minimum(g.size(limit, g.i64()), kLargest), type);
}

static Value buildCheck(GraphBuilder &g, Value value, Value ok,
                        const std::string &message) {
  // Narrowing comes after the check, or 2^32 + 1 would pass for 1.
  return g.convert(g.create<CheckOp>(value.getType(), value, ok, message),
                   g.i32());
}

Value checkIndices(GraphBuilder &g, const IndexOperand &operand,
                   const Size &bound, Dropping dropping, Value live) {
  Value index = operand.value;
  IndexFacts facts = getIndexFacts(index);
  bool mayDrop = dropping == Dropping::Allowed;
  if (!facts.bound || !facts.bound->isAtMost(bound) ||
      (facts.mayBeDropped && !mayDrop)) {
    Value highEnough = g.compare(index, Predicate::ge, mayDrop ? kDropped : 0);
    Value limit = buildLimit(g, bound, index);
    Value ok = g.both(highEnough, g.compare(index, Predicate::lt, limit));
    if (live)
      ok = g.select(live, ok, 1);
    index = buildCheck(g, index, ok,
                       describe(operand) + " must be " +
                           (mayDrop ? "-1 or " : "") + "in [0, " +
                           describe(bound, "the size that it indexes") + ")");
  }
  index = g.convert(index, g.i32());
  return live ? g.select(live, index, kDropped) : index;
}

Value checkOffsets(GraphBuilder &g, const IndexOperand &operand,
                   const Size &rows) {
  Value offsets = operand.value;
  auto result = dyn_cast<OpResult>(offsets);
  if (result && isa<MoePlanOp, SortByKeyOp>(result.getOwner()) &&
      result.getResultNumber() == 0 &&
      getNumElements(result.getOwner()->getOperand(0)).isAtMost(rows))
    return offsets;

  // Each offset lies between the one before it and the rows; the first, between
  // 0 and 0.
  const Size count = getSize(offsets, 0);
  Value lowest = g.pad(g.slice(offsets, 0, 0, count - 1), 0, count, 1);
  Value isFirst = g.compare(g.iota({count}, 0), Predicate::eq, 0);
  Value highest = g.select(isFirst, 0, buildLimit(g, rows, offsets));
  Value highEnough = g.compare(offsets, Predicate::ge, lowest);
  Value ok = g.both(highEnough, g.compare(offsets, Predicate::le, highest));
  Value checked = buildCheck(g, offsets, ok,
                             describe(operand) +
                                 " must start at 0, never fall, and end at or "
                                 "before " +
                                 describe(rows, "the number of rows"));
  Value faults = g.sumAll(g.widen(g.compare(checked, Predicate::lt, 0)));
  return g.select(g.compare(faults, Predicate::gt, 0), kPoisoned, checked);
}

/// Looks through ops that keep each integer, and its place in row-major order.
static Value stripViews(Value value) {
  const auto keepsIntegers = [](Operation *op) {
    return op &&
           (isIntegerCast(op) || isa<ReshapeOp>(op) || op->hasTrait<Mark>());
  };
  while (keepsIntegers(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// The result of a plan that `value` is, or null.
static OpResult getPlanResult(Value value) {
  auto result = dyn_cast<OpResult>(stripViews(value));
  return result && isa<MoePlanOp, SortByKeyOp>(result.getOwner()) ? result
                                                                  : OpResult();
}

std::optional<InverseMap> findInverseMap(Value index) {
  index = stripViews(index);
  const std::optional<int64_t> divisor = matchDivisor(index);
  const OpResult map =
      getPlanResult(divisor ? index.getDefiningOp()->getOperand(0) : index);
  if (!map || map.getResultNumber() == 0 ||
      (divisor && getIndexFacts(map).mayBePoisoned))
    return std::nullopt;
  return InverseMap{map.getOwner()->getResult(3 - map.getResultNumber()),
                    divisor.value_or(1)};
}

Value divideIndex(GraphBuilder &g, Value index, const Size &divisor) {
  // Division rounds down, which keeps kDropped.
  Value quotient = g.div(index, g.size(divisor, g.i32()));
  if (!getIndexFacts(index).mayBePoisoned)
    return quotient;
  return g.select(g.compare(index, Predicate::lt, 0), index, quotient);
}

bool areOnePlansMaps(Value slots, Value inverse) {
  const OpResult fromRows = getPlanResult(slots);
  const OpResult toRows = getPlanResult(inverse);
  return fromRows && toRows && fromRows.getResultNumber() == 1 &&
         toRows.getResultNumber() == 2 &&
         fromRows.getOwner() == toRows.getOwner();
}

/// Whether the program itself does not say where `value` comes from.
static bool crossesCustomRule(Value value) {
  value = stripViews(value);
  auto argument = dyn_cast<BlockArgument>(value);
  return isa<CustomVjpOp>(argument ? argument.getOwner()->getParentOp()
                                   : value.getDefiningOp());
}

static LogicalResult verifyPlanOperands(Operation *op, Value slots,
                                        Value inverse) {
  const OpResult fromRows = getPlanResult(slots);
  const OpResult toRows = getPlanResult(inverse);
  if ((!fromRows && !toRows) || crossesCustomRule(slots) ||
      crossesCustomRule(inverse))
    return success();
  const bool hasSlots = fromRows && fromRows.getResultNumber() == 1;
  const bool hasInverse = toRows && toRows.getResultNumber() == 2;
  // Two plans of the same experts agree.
  if (hasSlots && hasInverse &&
      stripViews(fromRows.getOwner()->getOperand(0)) ==
          stripViews(toRows.getOwner()->getOperand(0)))
    return success();
  Operation *plan = (hasSlots || !toRows ? fromRows : toRows).getOwner();
  InFlightDiagnostic error = op->emitOpError();
  if (hasSlots)
    error << "expected 'inverse' to be the third result of the plan that gave "
             "'slots'";
  else
    error << "expected 'slots' to be the second result of "
          << (hasInverse ? "the plan that gave 'inverse'" : "its plan");
  error << ", found another value";
  error.attachNote(plan->getLoc()) << "the plan is here";
  return error;
}

LogicalResult verifyPlanOperands(Operation *op) {
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<MoeGatherOp, MoeCombineOp>([](auto user) {
        return verifyPlanOperands(user, user.getSlots(), user.getInverse());
      })
      .Default(success());
}

Value checkMapsBack(GraphBuilder &g, const IndexOperand &map, Value other,
                    StringRef otherRole) {
  const Size count = getNumElements(map.value);
  Value index = checkIndices(g, map, count, Dropping::Allowed);
  Value back = g.gather(g.reshape(other, {count}), index);
  Value own = g.convert(g.reshape(g.iota({count}, 0), getSizes(index)),
                        getElementType(other));
  Value isDropped = g.compare(index, Predicate::lt, 0);
  return buildCheck(g, index,
                    g.either(isDropped, g.compare(back, Predicate::eq, own)),
                    describe(map) + " must come from the same plan as '" +
                        otherRole.str() + "', which maps each entry back");
}

Value getMissingElement(GraphBuilder &g, Value index, Type elementType) {
  Value zero = g.scalar(0, elementType);
  if (!getIndexFacts(index).mayBePoisoned)
    return zero;
  return g.select(g.compare(index, Predicate::eq, kPoisoned),
                  std::numeric_limits<double>::quiet_NaN(), zero);
}

} // namespace mlir::gf
