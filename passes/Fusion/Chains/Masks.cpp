#include "passes/Fusion/Chains/Masks.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace mlir::gf {

/// How far back from the weights the analysis looks.
static constexpr int kMaxDepth = 64;
/// Sums of positions and smaller numbers do not wrap.
static constexpr int64_t kMaxShift = 1 << 30;

namespace {

using Conditions = SmallVector<Condition>;

/// `row * i + column * j + constant`.
struct Line {
  int64_t row = 0, column = 0;
  Size constant = 0;

  Line plus(const Line &other, int64_t scale) const {
    return {row + other.row * scale, column + other.column * scale,
            constant + other.constant * scale};
  }
};

/// Finds what must hold for a value to differ from 0, or from -inf.
class ZeroFinder {
public:
  Conditions find(Value value, double fill, int depth = 0);

private:
  Conditions findInSelect(SelectOp select, double fill, int depth);
  Conditions findZeros(Operation *op, int depth);
  Conditions findInfinities(Operation *op, int depth);
  Conditions findInOperand(OpOperand &use, double fill, int depth);

  DenseMap<std::pair<Value, int>, Conditions> known;
};

} // namespace

static bool has(const Conditions &all, const Condition &wanted) {
  return llvm::any_of(all, [&](const Condition &each) {
    return each.mask == wanted.mask && each.expected == wanted.expected &&
           getSizes(each.like) == getSizes(wanted.like);
  });
}

static Conditions unite(Conditions lhs, const Conditions &rhs) {
  for (const Condition &each : rhs)
    if (!has(lhs, each))
      lhs.push_back(each);
  return lhs;
}

static Conditions intersect(Conditions lhs, const Conditions &rhs) {
  llvm::erase_if(lhs, [&](const Condition &each) { return !has(rhs, each); });
  return lhs;
}

/// Without leading 1s.
static SmallVector<Size> getShape(Value tensor) {
  return SmallVector<Size>(
      ArrayRef(getSizes(tensor)).drop_while([](const Size &size) {
        return size == 1;
      }));
}

/// Looks through broadcasts, and reshapes that only add or drop leading 1s.
static Value stripSpreads(Value value) {
  for (Operation *op = value.getDefiningOp();
       isa_and_present<BroadcastOp, ReshapeOp>(op);
       op = value.getDefiningOp()) {

    if (isa<ReshapeOp>(op) && getShape(value) != getShape(op->getOperand(0)))
      break;
    value = op->getOperand(0);
  }
  return value;
}

static std::optional<int64_t> matchInteger(Value value) {
  auto constant = stripSpreads(value).getDefiningOp<ConstantOp>();
  if (!constant || isFloat(value) || !constant.getValue().isSplat())
    return std::nullopt;
  const auto number = constant.getValue().getSplatValue<APInt>();
  return number.getBitWidth() == 1 ? int64_t{number.isOne()}
                                   : number.getSExtValue();
}

/// `condition`, as the conditions that it is the conjunction of.
static Conditions split(Condition condition, int depth) {
  condition.mask = stripSpreads(condition.mask);
  auto select = condition.mask.getDefiningOp<SelectOp>();
  if (!select || depth > kMaxDepth)
    return {condition};
  for (const bool taken : {true, false}) {
    const Value other = taken ? select.getOnFalse() : select.getOnTrue();
    const Value own = taken ? select.getOnTrue() : select.getOnFalse();
    if (matchInteger(other) != int64_t{!condition.expected})
      continue;
    Conditions first =
        split({select.getMask(), taken, condition.like}, depth + kMaxDepth / 8);
    if (matchInteger(own))
      return first;
    return unite(first, split({own, condition.expected, condition.like},
                              depth + kMaxDepth / 8));
  }
  return {condition};
}

static bool isFilledWith(Value value, double fill) {
  return matchNumber(stripSpreads(stripConverts(value))) == fill;
}

Conditions ZeroFinder::findInOperand(OpOperand &use, double fill, int depth) {
  Conditions found = find(use.get(), fill, depth + 1);
  if (isSamePosition(use))
    return found;
  // What broadcasts to the operand broadcasts to the result.
  llvm::erase_if(found, [&](const Condition &each) {
    return getShape(each.like) != getShape(use.get());
  });
  for (Condition &each : found)
    each.like = use.getOwner()->getResult(0);
  return found;
}

Conditions ZeroFinder::findInSelect(SelectOp select, double fill, int depth) {
  OpOperand &onTrue = select.getOnTrueMutable();
  OpOperand &onFalse = select.getOnFalseMutable();
  for (const bool taken : {true, false})
    if (isFilledWith((taken ? onFalse : onTrue).get(), fill))
      return unite(split({select.getMask(), taken, select}, 0),
                   findInOperand(taken ? onTrue : onFalse, fill, depth));
  return intersect(findInOperand(onTrue, fill, depth),
                   findInOperand(onFalse, fill, depth));
}

Conditions ZeroFinder::findZeros(Operation *op, int depth) {
  if (isa<ExpOp, Exp2Op, SigmoidOp>(op))
    return findInOperand(op->getOpOperand(0), -INFINITY, depth);
  auto linear = dyn_cast<LinearOpInterface>(op);
  if (!linear)
    return {};
  if (getElementType(op->getOperand(0)).isInteger(1))
    return split({op->getOperand(0), true, op->getResult(0)}, 0);
  Conditions found = findInOperand(op->getOpOperand(0), 0, depth);
  for (OpOperand &use : op->getOpOperands().drop_front())
    if (linear.getLinearity() == Linearity::Jointly)
      found = intersect(found, findInOperand(use, 0, depth));
    else if (linear.getLinearity() == Linearity::Separately)
      found = unite(found, findInOperand(use, 0, depth));
  return found;
}

Conditions ZeroFinder::findInfinities(Operation *op, int depth) {
  Conditions found;
  for (OpOperand &use : op->getOpOperands()) {
    const unsigned side = use.getOperandNumber();
    const bool isScaled = (isa<MulOp>(op) || (isa<DivOp>(op) && side == 0)) &&
                          matchNumber(op->getOperand(1 - side)) > 0.0;
    if (isScaled || op->hasTrait<Adds>() || op->hasTrait<Converts>() ||
        op->hasTrait<View>() || (isa<SubOp>(op) && side == 0))
      found = unite(found, findInOperand(use, -INFINITY, depth));
  }
  return found;
}

Conditions ZeroFinder::find(Value value, double fill, int depth) {
  Operation *op = value.getDefiningOp();
  if (!op || depth > kMaxDepth || !isFloat(value) || !isElemental(op) ||
      !(broadcasts(op) || isa<ReshapeOp>(op)))
    return {};
  const std::pair<Value, int> key(value, fill == 0);
  if (const auto found = known.find(key); found != known.end())
    return found->second;
  Conditions found = isa<SelectOp>(op)
                         ? findInSelect(cast<SelectOp>(op), fill, depth)
                     : fill == 0 ? findZeros(op, depth)
                                 : findInfinities(op, depth);
  return known[key] = std::move(found);
}

/// `value` as a function of the positions along its last two axes.
static std::optional<Line> matchLine(Value value, int depth = 0) {
  using Result = std::optional<Line>;
  if (const std::optional<int64_t> number = matchInteger(value))
    return *number < -kMaxShift || *number > kMaxShift ? Result()
                                                       : Line{0, 0, *number};
  if (isFloat(value) || getElementType(value).isInteger(1) || depth > kMaxDepth)
    return std::nullopt;
  value = stripSpreads(value);
  // Positions along one axis, which a reshape may have moved.
  if (stripReshapes(value).getDefiningOp<IotaOp>()) {
    auto iota = stripReshapes(value).getDefiningOp<IotaOp>();
    const Size count = getSize(iota.getResult(), iota.getAxis());
    if (count == 1)
      return Line();
    const SmallVector<Size> sizes = getSizes(value);
    if (value == iota.getResult() || count == getNumElements(value))
      for (const int64_t back : {1, 2})
        if (back <= std::ssize(sizes) && sizes.end()[-back] == count &&
            (value != iota.getResult() ||
             iota.getAxis() == std::ssize(sizes) - back))
          return Line{back == 2, back == 1};
    return std::nullopt;
  }
  const auto combine = [&](Operation *op, int64_t sign) -> Result {
    const Result lhs = matchLine(op->getOperand(0), depth + kMaxDepth / 8);
    const Result rhs = matchLine(op->getOperand(1), depth + kMaxDepth / 8);
    if (!lhs || !rhs)
      return std::nullopt;
    const Line line = lhs->plus(*rhs, sign);
    return std::abs(line.constant.getConstant()) > kMaxShift ? Result() : line;
  };
  if (!value.getDefiningOp())
    return std::nullopt;
  return TypeSwitch<Operation *, Result>(value.getDefiningOp())
      .Case([&](SizeOp op) { return Line{0, 0, op.getSize().getSize()}; })
      .Case([&](CastOp op) { return matchLine(op.getX(), depth + 1); })
      .Case([&](AddOp op) { return combine(op, 1); })
      .Case([&](SubOp op) { return combine(op, -1); })
      .Default([](Operation *) { return Result(); });
}

/// Narrows the band to where `line >= 0`, if that is a side of one.
static bool addSide(Support &support, const Line &line) {
  if (std::abs(line.row) != 1 || line.column != -line.row)
    return false;
  // A band always holds the diagonal.
  Size reach = line.constant;
  if (reach.isStatic())
    reach = std::max<int64_t>(reach.getStatic(), 0);
  if (!Size(0).isAtMost(reach))
    return false;
  std::optional<Size> &side = line.row == 1 ? support.after : support.before;
  if (!side || reach.isAtMost(*side))
    side = reach;
  return true;
}

/// Narrows the band by `condition`, if it is one on positions alone.
static bool addToBand(Support &support, const Condition &condition) {
  auto compare = condition.mask.getDefiningOp<CompareOp>();
  if (!compare || compare.getPredicate() == Predicate::eq ||
      compare.getPredicate() == Predicate::ne)
    return false;
  // As small <= large - gap.
  const Predicate predicate = compare.getPredicate();
  const bool isLess = predicate == Predicate::lt || predicate == Predicate::le;
  const bool isStrict =
      predicate == Predicate::lt || predicate == Predicate::gt;
  Value small = compare.getLhs(), large = compare.getRhs();
  if (isLess != condition.expected)
    std::swap(small, large);
  const Line gap{0, 0, isStrict == condition.expected};
  auto distance = stripSpreads(small).getDefiningOp<AbsOp>();
  const std::optional<Line> low = matchLine(distance ? distance.getX() : small);
  const std::optional<Line> high = matchLine(large);
  if (!low || !high)
    return false;
  const Line limit = high->plus(gap, -1);
  return addSide(support, limit.plus(*low, -1)) &&
         (!distance || addSide(support, limit.plus(*low, 1)));
}

/// Whether a summary of `mask` can be had without the scores, and may be worth
/// having. No tile of a dropout is empty.
static bool isWorthSummarising(Value mask) {
  llvm::SetVector<Value> behind;
  behind.insert(mask);
  for (size_t i = 0; i < behind.size(); ++i) {
    Operation *op = behind[i].getDefiningOp();
    if (isa_and_present<ScoresOp, RandomOp>(op))
      return false;
    if (op && isElemental(op))
      behind.insert_range(op->getOperands());
  }
  return true;
}

Support findSupport(const Chain &chain) {
  ZeroFinder finder;
  std::optional<Conditions> common;
  for (Operation *weigh : chain.weighs) {
    const Conditions own = finder.find(
        weigh->getOperand(0), isa<SoftmaxWeighOp>(weigh) ? -INFINITY : 0);
    common = common ? intersect(*common, own) : own;
  }
  const SmallVector<Size> sizes = getSizes(chain.getWeights());
  Support support;
  for (const Condition &condition : common.value_or(Conditions())) {
    const SmallVector<Size> own = getSizes(condition.like);
    if (own.size() >= 2 &&
        ArrayRef(own).take_back(2) == ArrayRef(sizes).take_back(2) &&
        !addToBand(support, condition) && isWorthSummarising(condition.mask))
      support.conditions.push_back(condition);
  }
  return support;
}

} // namespace mlir::gf
