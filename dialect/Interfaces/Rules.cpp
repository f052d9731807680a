#include "dialect/Interfaces/Rules.h"

#include "dialect/Ops.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::gf {

Extent Named::operator[](int64_t axis) const {
  if (axis < 0)
    axis += getRank();
  // An earlier rule has reported the missing axis.
  if (axis < 0 || axis >= getRank())
    return 1;
  std::string origin = ("axis " + Twine(axis) + " of '" + name + "'").str();
  RankedTensorType type = getTensorType(value);
  if (type.isDynamicDim(axis))
    return {1, value, origin};
  return {type.getDimSize(axis), {}, origin};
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

Extent Named::getNumElements() const {
  RankedTensorType type = getTensorType(value);
  int64_t factor = 1;
  for (int64_t size : type.getShape())
    factor *= ShapedType::isDynamic(size) ? 1 : size;
  return {factor, type.hasStaticShape() ? Value() : value,
          "the number of elements of '" + name + "'"};
}

static std::optional<Size> getKnownSize(const Extent &extent) {
  if (!extent.dynamic)
    return extent.factor;
  if (!hasKnownSizes(extent.dynamic.getType()))
    return std::nullopt;
  return getSize(extent.dynamic, 0) * extent.factor;
}

bool Rules::unify(const Extent &lhs, const Extent &rhs) {
  std::optional<Size> a = getKnownSize(lhs);
  std::optional<Size> b = getKnownSize(rhs);
  return !a || !b || *a == *b;
}

std::string Rules::describe(const Extent &extent) {
  std::optional<Size> size = getKnownSize(extent);
  return size ? size->str() : "?";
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

bool Rules::staticAxis(const Named &tensor, int64_t axis) {
  return hasAxis(tensor, axis) && requireOf(tensor, !tensor[axis].dynamic,
                                            "a static axis " + Twine(axis));
}

bool Rules::staticLastAxis(const Named &tensor) {
  return hasLastAxis(tensor) && staticAxis(tensor, tensor.getRank() - 1);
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
  return requireOf(
      tensor, getElementType(tensor.value) == expected,
      llvm::formatv("{0} elements, as '{1}'", expected, like.name));
}

bool Rules::sameElementsOrF32(const Named &tensor, const Named &like) {
  Type expected = getElementType(like.value);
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

static bool isOne(const Extent &extent) {
  return !extent.dynamic && extent.factor == 1;
}

bool Rules::broadcastsTo(const Named &tensor, const Named &result) {
  requireOf(result, result.getRank() >= tensor.getRank(),
            "at least rank " + Twine(tensor.getRank()));
  for (int64_t axis = -tensor.getRank(); axis < 0; ++axis)
    if (!isOne(tensor[axis]))
      equal(tensor[axis], result[axis]);
  return !broken;
}

bool Rules::broadcast(ArrayRef<Named> operands, const Named &result) {
  int64_t resultRank = 0;
  for (const Named &operand : operands)
    resultRank = std::max(resultRank, operand.getRank());
  SmallVector<Extent> extents(resultRank, 1);
  for (const Named &operand : operands) {
    for (int64_t axis = -operand.getRank(); axis < 0; ++axis) {
      Extent &common = extents[resultRank + axis];
      if (isOne(common))
        common = operand[axis];
      else if (!isOne(operand[axis]))
        equal(operand[axis], common);
    }
  }
  return shape(result, extents);
}

bool Rules::uniform() {
  Named result{"result", op->getResult(0)};
  if (op->getNumOperands() == 1)
    return sameType(result, {"x", op->getOperand(0)});
  Named lhs{"lhs", op->getOperand(0)};
  Named rhs{"rhs", op->getOperand(1)};
  return sameElements(rhs, lhs) && sameElements(result, lhs) &&
         broadcast({lhs, rhs}, result);
}

Extent Rules::offsets(const Named &tensor) {
  rank(tensor, 1);
  staticAxis(tensor, 0);
  requireOf(tensor, tensor[0].factor >= 2, "at least 2 elements");
  return {tensor[0].factor - 1, {}, "one less than '" + tensor.name + "' has"};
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
