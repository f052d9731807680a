#include "dialect/Interfaces/Rules.h"

#include "dialect/Ops.h"

#include "mlir/IR/Verifier.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::gf {

// An open type is unranked, and has index elements if those are open too.
Type getOpenType(MLIRContext *context, Type elementType) {
  return UnrankedTensorType::get(elementType ? elementType
                                             : IndexType::get(context));
}

static bool hasOpenShape(Value value) {
  return isa<UnrankedTensorType>(value.getType());
}

static void decideShape(Value value, ArrayRef<Extent> extents) {
  SmallVector<Size> sizes;
  SmallVector<int64_t> shape;
  for (const Extent &extent : extents) {
    shape.push_back(extent.getStaticOr(ShapedType::kDynamic));
    if (extent.size)
      sizes.push_back(*extent.size);
  }
  const Type elementType = getElementType(value);
  value.setType(sizes.size() == shape.size()
                    ? getTensorType(sizes, elementType)
                    : RankedTensorType::get(shape, elementType));
}

static void decideElementsIfOpen(Value value, Type elementType) {
  if (getElementType(value).isIndex())
    value.setType(hasOpenShape(value)
                      ? getOpenType(value.getContext(), elementType)
                      : withElementType(value, elementType));
}

Extent operator+(const Extent &lhs, const Extent &rhs) {
  return {lhs.size && rhs.size ? std::optional(*lhs.size + *rhs.size)
                               : std::nullopt,
          lhs.origin};
}

Extent operator*(const Extent &lhs, int64_t factor) {
  return {lhs.size ? std::optional(*lhs.size * factor) : std::nullopt,
          lhs.origin};
}

int64_t Named::getRank() const {
  return hasOpenShape(value) ? 0 : gf::getRank(value);
}

Extent Named::operator[](int64_t axis) const {
  if (axis < 0)
    axis += getRank();
  // An earlier rule has reported the missing axis.
  if (axis < 0 || axis >= getRank())
    return 1;
  std::string origin = ("axis " + Twine(axis) + " of '" + name + "'").str();
  RankedTensorType type = getTensorType(value);
  if (type.isDynamicDim(axis) && !hasKnownSizes(type))
    return {std::nullopt, std::move(origin)};
  return {getSize(type, axis), std::move(origin)};
}

SmallVector<Extent> Named::getExtents() const {
  return llvm::map_to_vector(llvm::seq(getRank()),
                             [&](int64_t axis) { return (*this)[axis]; });
}

SmallVector<Extent> Named::with(int64_t axis, const Extent &replacement) const {
  SmallVector<Extent> extents = getExtents();
  if (axis < 0)
    axis += getRank();
  if (axis >= 0 && axis < getRank())
    extents[axis] = replacement;
  return extents;
}

Extent Named::getNumElements(int64_t begin, int64_t end) const {
  Size product = 1;
  bool isKnown = true;
  for (const int64_t axis : llvm::seq(begin, std::min(end, getRank()))) {
    const Extent extent = (*this)[axis];
    product = product * extent.size.value_or(1);
    isKnown &= extent.size.has_value();
  }
  return {isKnown || product == 0 ? std::optional(product) : std::nullopt,
          "the number of elements of '" + name + "'"};
}

bool Rules::unify(const Extent &lhs, const Extent &rhs) {
  return !lhs.size || !rhs.size || lhs.size == rhs.size;
}

std::string Rules::describe(const Extent &extent) {
  return extent.size ? extent.size->str() : "?";
}

bool Rules::require(bool condition, const Twine &expectation) {
  if (!broken && !condition) {
    broken = true;
    op->emitOpError("expected ") << expectation;
  }
  return !broken;
}

bool Rules::require(bool condition, const Twine &expectation, int64_t found) {
  return require(condition, expectation + ", found " + Twine(found));
}

bool Rules::requireReal(bool condition, const Twine &expectation,
                        double found) {
  std::string text;
  llvm::raw_string_ostream(text) << llvm::format("%g", found);
  return require(condition, expectation + ", found " + text);
}

bool Rules::requireOf(const Named &tensor, bool condition,
                      const Twine &expectation) {
  return require(condition, "'" + tensor.name + "' to have " + expectation +
                                ", found " +
                                llvm::formatv("{0}", tensor.value.getType()));
}

bool Rules::rank(const Named &tensor, int64_t expected) {
  if (hasOpenShape(tensor.value) && expected == 0)
    decideShape(tensor.value, {});
  return requireOf(tensor, tensor.getRank() == expected,
                   "rank " + Twine(expected));
}

bool Rules::hasAxis(const Named &tensor, int64_t axis) {
  require(axis >= 0, "an axis counted from 0", axis);
  return requireOf(tensor, axis < tensor.getRank(), "an axis " + Twine(axis));
}

bool Rules::hasLastAxis(const Named &tensor) {
  return requireOf(tensor, tensor.getRank() > 0, "at least one axis");
}

bool Rules::atMost(const Extent &lhs, const Extent &rhs,
                   const Twine &expectation) {
  const std::optional<Size> surplus = (rhs - lhs).size;
  if (!surplus || Size(0).isAtMost(*surplus) ||
      !require(!surplus->isAtMost(-1), expectation))
    return !broken;
  noteSurplus(*surplus);
  return true;
}

Extent Rules::divide(const Extent &extent, int64_t divisor,
                     const Extent &like) {
  if (!extent.size)
    return extent;
  if (const std::optional<Size> whole = extent.size->divideExactly(divisor))
    return {whole, extent.origin};
  // Size inference can still make it a multiple.
  require(!extent.isStatic() && unify(like * divisor, extent),
          extent.origin + " to be a multiple of " + Twine(divisor) +
              ", found " + describe(extent));
  return like;
}

bool Rules::equal(const Extent &found, const Extent &expected) {
  if (broken || unify(found, expected))
    return !broken;
  std::string reason =
      expected.origin.empty() ? "" : " (" + expected.origin + ")";
  return require(false, found.origin + " to be " + describe(expected) + reason +
                            ", found " + describe(found));
}

bool Rules::shape(const Named &tensor, ArrayRef<Extent> expected) {
  if (hasOpenShape(tensor.value)) {
    decideShape(tensor.value, expected);
    return !broken;
  }
  rank(tensor, std::ssize(expected));
  for (int64_t axis : llvm::seq<int64_t>(std::ssize(expected)))
    equal(tensor[axis], expected[axis]);
  return !broken;
}

bool Rules::sameShape(const Named &tensor, const Named &like) {
  return shape(tensor, like.getExtents());
}

bool Rules::sameElements(const Named &tensor, const Named &like) {
  Type expected = getElementType(like.value);
  decideElementsIfOpen(tensor.value, expected);
  return requireOf(
      tensor, getElementType(tensor.value) == expected,
      llvm::formatv("{0} elements, as '{1}'", expected, like.name));
}

bool Rules::sameElementsOrF32(const Named &tensor, const Named &like) {
  Type expected = getElementType(like.value);
  decideElementsIfOpen(tensor.value, expected);
  Type found = getElementType(tensor.value);
  if (expected.isF32())
    return sameElements(tensor, like);
  return requireOf(
      tensor, found == expected || found.isF32(),
      llvm::formatv("{0} elements, as '{1}', or f32", expected, like.name));
}

bool Rules::sameType(const Named &tensor, const Named &like) {
  return sameElements(tensor, like) && sameShape(tensor, like);
}

static bool isOne(const Extent &extent) { return extent.getStaticOr(0) == 1; }

bool Rules::broadcastsTo(const Named &tensor, const Named &result) {
  requireOf(result, result.getRank() >= tensor.getRank(),
            "at least rank " + Twine(tensor.getRank()));
  for (int64_t axis = -tensor.getRank(); axis < 0; ++axis)
    if (!isOne(tensor[axis]))
      equal(tensor[axis], result[axis]);
  return !broken;
}

SmallVector<Extent> Rules::broadcastExtents(ArrayRef<Named> operands,
                                            int64_t ignoredAxes) {
  int64_t resultRank = ignoredAxes;
  for (const Named &operand : operands)
    resultRank = std::max(resultRank, operand.getRank());
  SmallVector<Extent> extents(resultRank - ignoredAxes, 1);
  for (const Named &operand : operands) {
    for (int64_t axis = -operand.getRank(); axis < -ignoredAxes; ++axis) {
      Extent &common = extents[resultRank + axis];
      if (isOne(common))
        common = operand[axis];
      else if (!isOne(operand[axis]))
        equal(operand[axis], common);
    }
  }
  return extents;
}

bool Rules::broadcast(ArrayRef<Named> operands, const Named &result) {
  return shape(result, broadcastExtents(operands));
}

bool Rules::uniform() {
  const Named result{"result", op->getResult(0)};
  if (op->getNumOperands() == 1)
    return sameType(result, {"x", op->getOperand(0)});
  SmallVector<Named> operands;
  for (auto [number, value] : llvm::enumerate(op->getOperands())) {
    operands.push_back({op->getNumOperands() > 2
                            ? "operand " + std::to_string(number)
                        : number == 0 ? "lhs"
                                      : "rhs",
                        value});
    sameElements(operands.back(), operands.front());
  }
  sameElements(result, operands.front());
  return broadcast(operands, result);
}

bool Rules::reduction(ArrayRef<int64_t> axes, bool keepDims) {
  const Named x{"x", op->getOperand(0)}, result{"result", op->getResult(0)};
  for (const int64_t axis : axes) {
    hasAxis(x, axis);
    if (!require(llvm::count(axes, axis) == 1,
                 "distinct 'axes', found " + Twine(axis) + " twice"))
      return false;
  }
  SmallVector<Extent> extents;
  for (const int64_t axis : llvm::seq(x.getRank())) {
    if (!llvm::is_contained(axes, axis))
      extents.push_back(x[axis]);
    else if (keepDims)
      extents.emplace_back(1);
  }
  sameElements(result, x);
  return shape(result, extents);
}

Extent Rules::offsets(const Named &tensor) {
  rank(tensor, 1);
  atMost(2, tensor[0],
         llvm::formatv("'{0}' to have at least 2 elements, found {1}",
                       tensor.name, tensor.value.getType()));
  return {(broken ? 0 : tensor[0] - 1).size,
          "one less than '" + tensor.name + "' has"};
}

namespace {

class StrictRules : public Rules {
public:
  using Rules::Rules;

private:
  bool unify(const Extent &lhs, const Extent &rhs) override {
    return lhs.size == rhs.size;
  }
};

} // namespace

LogicalResult inferResultTypes(Operation *op) {
  StrictRules rules(op);
  cast<GraphOpInterface>(op).stateRules(rules);
  for (const Value result : op->getResults())
    rules.require(!hasOpenShape(result), "a shape for its result");
  return rules.hold() ? verify(op) : failure();
}

LogicalResult verifyGraphOp(Operation *op) {
  // MLIR would keep a misspelt attribute and say nothing.
  for (NamedAttribute attribute : op->getDiscardableAttrs())
    if (!attribute.getName().strref().contains('.'))
      return op->emitOpError("has no attribute '")
             << attribute.getName().strref() << "'";
  Rules rules(op);
  cast<GraphOpInterface>(op).stateRules(rules);
  return success(rules.hold());
}

} // namespace mlir::gf
