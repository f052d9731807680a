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
  if (op->getNumOperands() == 1 && x.getType() == op->getResult(0).getType())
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

void SliceOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, result{"result", getResult()};
  rules.staticAxis(x, getAxis());
  int64_t length = x[getAxis()].getStaticOr(0);
  rules.require(getStep() > 0, "a positive 'step'", getStep());
  if (!rules.require(
          0 <= getStart() && getStart() <= getStop() && getStop() <= length,
          "0 <= start <= stop <= " + Twine(length) + ", found start " +
              Twine(getStart()) + " and stop " + Twine(getStop())))
    return;
  rules.sameElements(result, x);
  rules.shape(result,
              x.with(getAxis(), llvm::divideCeilSigned(getStop() - getStart(),
                                                       getStep())));
}

IndexingMap SliceOp::getIndexingMap(OpOperand &) {
  return getIdentityMapExcept(getX(), getAxis(),
                              AxisMap::read(getAxis(), getStart(), getStep()));
}

void SliceOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Size length = getSize(getX(), getAxis());
  grads.add(getX(), g.pad(grads.of(getResult()), getAxis(), length, getStart(),
                          getStep()));
}

// A step that is never taken may be any number, too large for an index.
OpFoldResult SliceOp::fold(FoldAdaptor) {
  if (OpFoldResult same = foldIfSameType(*this))
    return same;
  const int64_t count = getTensorType(getResult()).getDimSize(getAxis());
  if (count > 1 || getStep() == 1)
    return {};
  setStopAttr(IntegerAttr::get(getStopAttr().getType(), getStart() + count));
  removeStepAttr();
  return getResult();
}

// pad

void PadOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, result{"result", getResult()};
  rules.staticAxis(x, getAxis());
  rules.staticAxis(result, getAxis());
  int64_t count = x[getAxis()].getStaticOr(0);
  int64_t length = result[getAxis()].getStaticOr(0);
  rules.require(getStep() > 0, "a positive 'step'", getStep());
  if (!rules.require(0 <= getStart() && getStart() <= length,
                     "'start' in [0, " + Twine(length) + "]", getStart()))
    return;
  int64_t room = llvm::divideCeilSigned(length - getStart(), getStep());
  rules.require(count <= room, "at most " + Twine(room) + " elements to place",
                count);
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
  if (OpFoldResult same = foldIfSameType(*this))
    return same;
  if (getTensorType(getX()).getDimSize(getAxis()) > 1 || getStep() == 1)
    return {};
  removeStepAttr();
  return getResult();
}

// concat

void ConcatOp::stateRules(Rules &rules) {
  if (!rules.require(!getInputs().empty(), "at least one input"))
    return;
  Named first{"input 0", getInputs()[0]}, result{"result", getResult()};
  int64_t length = 0;
  for (auto [index, value] : llvm::enumerate(getInputs())) {
    Named input{"input " + std::to_string(index), value};
    if (!rules.staticAxis(input, getAxis()))
      return;
    rules.sameElements(input, first);
    rules.shape(input, getInterleaved()
                           ? first.getExtents()
                           : first.with(getAxis(), input[getAxis()]));
    rules.require(
        !llvm::AddOverflow(length, input[getAxis()].getStaticOr(0), length),
        "a total length that fits in 64 bits");
  }
  rules.sameElements(result, first);
  rules.shape(result, first.with(getAxis(), {length, "the inputs' total"}));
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
  if (!permutation.empty() && permutation[0] != 0)
    rules.require(x[0].isStatic(), "the dynamic axis to stay first");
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
  // With no elements on either side, the first axes are all there is to go by.
  if (found.size == 0 && expected.size == 0 && rules.isSolvingFor(result))
    rules.equal(result[0], x[0]);
  else
    rules.equal(found, expected);
}

void ReshapeOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), g.reshape(grads.of(getResult()), getSizes(getX())));
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) { return foldChain(*this); }

} // namespace mlir::gf
