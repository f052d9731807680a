#include "dialect/Interfaces/OpDefinitions.h"
#include "mlir/IR/PatternMatch.h"
#include "llvm/Support/FormatVariadic.h"

#define GET_OP_CLASSES
#include "dialect/Graph/ShapeOps.cpp.inc"

namespace mlir::gf {

void GfDialect::registerShapeOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Graph/ShapeOps.cpp.inc"
      >();
}

/// Folds an op that gives its operand back whenever it keeps the type.
static OpFoldResult foldIfSameType(Operation *op) {
  Value x = op->getOperand(0);
  // Two plain `?` may stand for different sizes.
  if (op->getNumOperands() == 1 && x.getType() == op->getResult(0).getType() &&
      hasKnownSizes(x.getType()))
    return x;
  return {};
}

/// The same for an op whose result type says all that it does, so that two in a
/// row are one.
template <typename Op>
static OpFoldResult foldChain(Op op) {
  if (OpFoldResult same = foldIfSameType(op))
    return same;
  auto inner = op.getX().template getDefiningOp<Op>();
  if (!inner || !hasKnownSizes(op.getType()))
    return {};
  if (inner.getX().getType() == op.getType())
    return inner.getX();
  op.getXMutable().assign(inner.getX());
  return op.getResult();
}

// constant

ParseResult ConstantOp::parse(OpAsmParser &parser, OperationState &result) {
  DenseIntOrFPElementsAttr value;
  if (parser.parseOptionalAttrDict(result.attributes) ||
      parser.parseAttribute(value, "value", result.attributes))
    return failure();
  result.addTypes(value.getType());
  return parseOrigin(parser, result);
}

void ConstantOp::print(OpAsmPrinter &printer) {
  printer.printOptionalAttrDict((*this)->getAttrs(), {"value", kOriginAttr});
  printer << ' ' << getValue();
  printOrigin(printer, *this);
}

void ConstantOp::stateRules(Rules &rules) {
  rules.require(
      getValue().getType() == getType(),
      llvm::formatv("the result to have the value's type {0}, found {1}",
                    getValue().getType(), getType()));
}

// iota

void IotaOp::stateRules(Rules &rules) {
  rules.hasAxis({"result", getResult()}, getAxis());
}

// size

void SizeOp::stateRules(Rules &rules) {
  rules.rank({"result", getResult()}, 0);
}

// positions

void PositionsOp::stateRules(Rules &rules) {
  Named x{"x", getX()};
  if (!rules.hasAxis(x, getAxis()))
    return;
  SmallVector<Extent> extents(x.getRank(), 1);
  extents[getAxis()] = x[getAxis()];
  rules.atMost(x[getAxis()].getStaticOr(0), INT32_MAX,
               "fewer than 2^31 positions");
  rules.shape({"result", getResult()}, extents);
}

SmallVector<Value> PositionsOp::decompose(GraphBuilder &g) {
  return {g.iota(getSizes(getResult()), getAxis())};
}

// broadcast

void BroadcastOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, result{"result", getResult()};
  rules.sameElements(result, x);
  rules.broadcastsTo(x, result);
}

IndexingMap BroadcastOp::getIndexingMap(OpOperand &operand) {
  return getBroadcastMap(operand);
}

void BroadcastOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), grads.of(getResult()));
}

OpFoldResult BroadcastOp::fold(FoldAdaptor) { return foldChain(*this); }

// slice

Attribute getBoundAttr(MLIRContext *context, const Size &position) {
  if (position.isStatic())
    return Builder(context).getI64IntegerAttr(position.getStatic());
  return SizeAttr::get(context, position);
}

/// The position that `bound` names on an axis of `length`.
static Extent resolve(Attribute bound, const Extent &length) {
  if (auto size = dyn_cast<SizeAttr>(bound))
    return {size.getSize(), {}};
  const int64_t position = cast<IntegerAttr>(bound).getInt();
  if (position < 0)
    return length + position;
  return position >= INT32_MAX && position > length.getStaticOr(0) ? length
                                                                   : position;
}

static Size resolveKnown(Attribute bound, Value tensor, int64_t axis) {
  return resolve(bound, Named{"", tensor}[axis]).size.value_or(0);
}

static std::string spell(Attribute bound) {
  auto size = dyn_cast<SizeAttr>(bound);
  return size ? size.getSize().str()
              : std::to_string(cast<IntegerAttr>(bound).getInt());
}

Size SliceOp::getBegin() { return resolveKnown(getStart(), getX(), getAxis()); }

void SliceOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, result{"result", getResult()};
  rules.hasAxis(x, getAxis());
  if (!rules.require(getStep() > 0, "a positive 'step'", getStep()))
    return;
  const Extent length = x[getAxis()];
  const Extent start = resolve(getStart(), length);
  const Extent stop = resolve(getStop(), length);
  const std::string order = llvm::formatv(
      "0 <= start <= stop <= {0}, found start {1} and stop {2}",
      length.isStatic() ? std::to_string(length.getStaticOr(0)) : "the size",
      spell(getStart()), spell(getStop()));
  rules.atMost(0, start, order);
  rules.atMost(stop, length, order);

  // Only the part of the span that is a number may leave a remainder.
  const Extent span{(stop - start).size, length.origin};
  const int64_t number = span.size ? span.size->getConstant() : 0;
  const int64_t steps = llvm::divideCeilSigned(number, getStep());
  const Extent count =
      rules.divide(span - number, getStep(), result[getAxis()] - steps) + steps;
  rules.atMost(0, span.isStatic() ? span : count, order);
  rules.sameElements(result, x);
  rules.shape(result, x.with(getAxis(), {count.size, {}}));
}

IndexingMap SliceOp::getIndexingMap(OpOperand &) {
  return getIdentityMapExcept(getX(), getAxis(),
                              AxisMap::read(getAxis(), getBegin(), getStep()));
}

void SliceOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Size length = getSize(getX(), getAxis());
  grads.add(getX(), g.pad(grads.of(getResult()), getAxis(), length, getBegin(),
                          getStep()));
}

// A step that is never taken may be any number, too large for an index.
OpFoldResult SliceOp::fold(FoldAdaptor) {
  if (!hasKnownSizes(getType()) || !hasKnownSizes(getX().getType()))
    return {};
  if (OpFoldResult same = foldIfSameType(*this))
    return same;
  const Size count = getSize(getResult(), getAxis());
  if (!count.isStaticAtMost(1) || getStep() == 1)
    return {};
  setStopAttr(getBoundAttr(getContext(), getBegin() + count));
  removeStepAttr();
  return getResult();
}

// pad

Size PadOp::getBegin() {
  return resolveKnown(getStart(), getResult(), getAxis());
}

void PadOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, result{"result", getResult()};
  rules.hasAxis(x, getAxis());
  rules.hasAxis(result, getAxis());
  const Extent count = x[getAxis()], length = result[getAxis()];
  const Extent start = resolve(getStart(), length);
  rules.require(getStep() > 0, "a positive 'step'", getStep());
  const std::string inside =
      "'start' inside the result, found " + spell(getStart());
  rules.atMost(0, start, inside);
  if (count.getStaticOr(1) == 0)
    rules.atMost(start, length, inside);
  else
    rules.atMost(start + (count - 1) * getStep() + 1, length,
                 "every element to land inside the result");
  rules.sameElements(result, x);
  rules.shape(result, x.with(getAxis(), length));
}

IndexingMap PadOp::getIndexingMap(OpOperand &) {
  return getIdentityMapExcept(
      getX(), getAxis(), AxisMap::placed(getAxis(), getBegin(), getStep()));
}

void PadOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Size count = getSize(getX(), getAxis());
  Size stop = getBegin() + (count == 0 ? 0 : (count - 1) * getStep() + 1);
  grads.add(getX(), g.slice(grads.of(getResult()), getAxis(), getBegin(), stop,
                            getStep()));
}

// As for a slice.
OpFoldResult PadOp::fold(FoldAdaptor) {
  if (!hasKnownSizes(getType()) || !hasKnownSizes(getX().getType()))
    return {};
  if (OpFoldResult same = foldIfSameType(*this))
    return same;
  if (!getSize(getX(), getAxis()).isStaticAtMost(1) || getStep() == 1)
    return {};
  removeStepAttr();
  return getResult();
}

// concat

void ConcatOp::stateRules(Rules &rules) {
  if (!rules.require(!getInputs().empty(), "at least one input"))
    return;
  Named first{"input 0", getInputs()[0]}, result{"result", getResult()};
  Extent length = 0;
  for (auto [index, value] : llvm::enumerate(getInputs())) {
    Named input{"input " + std::to_string(index), value};
    if (!rules.hasAxis(input, getAxis()))
      return;
    rules.sameElements(input, first);
    rules.shape(input, getInterleaved()
                           ? first.getExtents()
                           : first.with(getAxis(), input[getAxis()]));
    length = length + input[getAxis()];
  }
  rules.sameElements(result, first);
  rules.shape(result,
              first.with(getAxis(), {length.size, "the inputs' total"}));
}

IndexingMap ConcatOp::getIndexingMap(OpOperand &operand) {
  const unsigned number = operand.getOperandNumber();
  AxisMap entry = AxisMap::placed(getAxis(), number, getNumOperands());
  if (!getInterleaved()) {
    entry = AxisMap::placed(getAxis(), 0, 1);
    for (Value before : getInputs().take_front(number))
      entry.start = entry.start + getSize(before, getAxis());
  }
  return getIdentityMapExcept(operand.get(), getAxis(), entry);
}

void ConcatOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.of(getResult());
  Size length = getSize(dy, getAxis());
  Size start = 0;
  for (Value input : getInputs()) {
    if (getInterleaved() && length != 0) {
      grads.add(input, g.slice(dy, getAxis(), start, length, getNumOperands()));
      start = start + 1;
    } else {
      Size stop = start + getSize(input, getAxis());
      grads.add(input, g.slice(dy, getAxis(), start, stop));
      start = stop;
    }
  }
}

OpFoldResult ConcatOp::fold(FoldAdaptor) { return foldIfSameType(*this); }

// transpose

void TransposeOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, result{"result", getResult()};
  ArrayRef<int64_t> permutation = getPermutation();
  SmallVector<int64_t> sorted(permutation);
  llvm::sort(sorted);
  if (!rules.require(llvm::equal(sorted, llvm::seq(x.getRank())),
                     llvm::formatv("'permutation' to name each of the {0} axes "
                                   "once, found [{1}]",
                                   x.getRank(),
                                   llvm::iterator_range(permutation))))
    return;

  rules.sameElements(result, x);
  rules.shape(result, llvm::map_to_vector(
                          permutation, [&](int64_t axis) { return x[axis]; }));
}

IndexingMap TransposeOp::getIndexingMap(OpOperand &) {
  IndexingMap map = getIdentityMap(getX());
  for (auto [position, axis] : llvm::enumerate(getPermutation()))
    map[axis] = AxisMap::read(static_cast<int64_t>(position));
  return map;
}

void TransposeOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  SmallVector<int64_t> inverse(getPermutation().size());
  for (int64_t position : llvm::seq<int64_t>(std::ssize(inverse)))
    inverse[getPermutation()[position]] = position;
  grads.add(getX(), g.transpose(grads.of(getResult()), inverse));
}

// Two transposes in a row are one, or none.
LogicalResult TransposeOp::canonicalize(TransposeOp op,
                                        PatternRewriter &rewriter) {
  Value x = op.getX();
  SmallVector<int64_t> permutation(op.getPermutation());
  if (auto inner = x.getDefiningOp<TransposeOp>()) {
    x = inner.getX();
    for (int64_t &axis : permutation)
      axis = inner.getPermutation()[axis];
  }
  if (llvm::is_sorted(permutation) && x.getType() == op.getType())
    rewriter.replaceOp(op, x);
  else if (x != op.getX())
    rewriter.modifyOpInPlace(op, [&] {
      op.getXMutable().assign(x);
      op.setPermutation(permutation);
    });
  else
    return failure();
  return success();
}

// reshape

void ReshapeOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, result{"result", getResult()};
  rules.sameElements(result, x);
  Extent found = result.getNumElements();
  Extent expected = x.getNumElements();
  // With no elements on either side, the `?` are all there is to go by.
  if (found.size != 0 || expected.size != 0 || !rules.isSolvingFor(result)) {
    rules.equal(found, expected);
    return;
  }
  const auto listDynamic = [](const Named &tensor) {
    return llvm::filter_to_vector(tensor.getExtents(), [](const Extent &each) {
      return !each.isStatic();
    });
  };
  for (auto [own, other] : llvm::zip(listDynamic(result), listDynamic(x)))
    rules.equal(own, other);
}

void ReshapeOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), g.reshape(grads.of(getResult()), getSizes(getX())));
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) { return foldChain(*this); }

} // namespace mlir::gf
