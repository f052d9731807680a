#include "dialect/Graph/Builder.h"

#include "dialect/Interfaces/Rules.h"

namespace mlir::gf {

Type GraphBuilder::open(Type elementType) const {
  return getOpenType(builder.getContext(), elementType);
}

void GraphBuilder::decideTypes(Operation *op) {
  setOrigin(op, origin);
  if (llvm::none_of(op->getResultTypes(), llvm::IsaPred<UnrankedTensorType>))
    return;
  Rules rules(op);
  cast<GraphOpInterface>(op).stateRules(rules);
  if (!rules.hold())
    llvm::reportFatalInternalError("gradfuse built an op against its rules");
}

static Value buildConstant(GraphBuilder &g, TypedAttr element) {
  auto type = RankedTensorType::get({}, element.getType());
  return g.create<ConstantOp>(type, cast<DenseIntOrFPElementsAttr>(
                                        DenseElementsAttr::get(type, element)));
}

Value GraphBuilder::scalar(double value, Type elementType) {
  if (isa<FloatType>(elementType))
    return buildConstant(*this, builder.getFloatAttr(elementType, value));
  return integer(static_cast<int64_t>(value), elementType);
}

Value GraphBuilder::integer(int64_t value, Type elementType) {
  if (elementType.isInteger(1))
    return buildConstant(*this, builder.getBoolAttr(value != 0));
  return buildConstant(*this, builder.getIntegerAttr(elementType, value));
}

Value GraphBuilder::zeros(ArrayRef<Size> sizes, Type elementType) {
  return broadcast(scalar(0, elementType), sizes);
}

Value GraphBuilder::size(const Size &size, Type elementType) {
  if (size.isStatic())
    return scalar(static_cast<double>(size.getStatic()), elementType);
  return convert(
      create<SizeOp>(open(i64()), SizeAttr::get(builder.getContext(), size)),
      elementType);
}

Value GraphBuilder::iota(ArrayRef<Size> sizes, int64_t axis) {
  return create<IotaOp>(getTensorType(sizes, i32()), axis);
}

Value GraphBuilder::convert(Value x, Type elementType) {
  if (getElementType(x) == elementType)
    return x;
  if (isFloat(x) && isa<FloatType>(elementType))
    return create<ConvertOp>(withElementType(x, elementType), x);
  return create<CastOp>(withElementType(x, elementType), x);
}

Value GraphBuilder::accumulate(ValueRange terms, Type elementType) {
  if (terms.size() == 1)
    return convert(terms[0], elementType);
  return create<AccumulateOp>(withElementType(terms[0], elementType), terms);
}

static RankedTensorType withSizes(Value x, ArrayRef<Size> sizes) {
  return getTensorType(sizes, getElementType(x));
}

Value GraphBuilder::broadcast(Value x, ArrayRef<Size> sizes) {
  Type type = withSizes(x, sizes);
  return type == x.getType() ? x : create<BroadcastOp>(type, x);
}

Value GraphBuilder::reshape(Value x, ArrayRef<Size> sizes) {
  Type type = withSizes(x, sizes);
  return type == x.getType() ? x : create<ReshapeOp>(type, x);
}

Value GraphBuilder::unsqueeze(Value x, int64_t axis) {
  SmallVector<Size> sizes = getSizes(x);
  sizes.insert(axis < 0 ? sizes.end() : sizes.begin() + axis, 1);
  return reshape(x, sizes);
}

/// A step of 1 is the default, and is left out of the IR.
static IntegerAttr getStepAttr(OpBuilder &builder, int64_t step) {
  return step == 1 ? IntegerAttr() : builder.getI64IntegerAttr(step);
}

Value GraphBuilder::slice(Value x, int64_t axis, const Size &start,
                          const Size &stop, int64_t step) {
  if (start == 0 && stop == getSize(x, axis) &&
      (step == 1 || stop.isStaticAtMost(1)))
    return x;
  return create<SliceOp>(open(), x, builder.getI64IntegerAttr(axis),
                         getBoundAttr(builder.getContext(), start),
                         getBoundAttr(builder.getContext(), stop),
                         getStepAttr(builder, step));
}

Value GraphBuilder::pad(Value x, int64_t axis, const Size &length,
                        const Size &start, int64_t step) {
  SmallVector<Size> sizes = getSizes(x);
  if (std::exchange(sizes[axis], length) == length)
    return x;
  return create<PadOp>(withSizes(x, sizes), x, builder.getI64IntegerAttr(axis),
                       getBoundAttr(builder.getContext(), start),
                       getStepAttr(builder, step));
}

Value GraphBuilder::concat(ValueRange inputs, int64_t axis, bool interleaved) {
  if (inputs.size() == 1)
    return inputs[0];
  return create<ConcatOp>(open(), inputs, axis, interleaved);
}

Value GraphBuilder::transpose(Value x, ArrayRef<int64_t> permutation) {
  if (llvm::is_sorted(permutation))
    return x;
  return create<TransposeOp>(open(), x, permutation);
}

Value GraphBuilder::reduce(OperationName name, Value x, ArrayRef<int64_t> axes,
                           bool keepDims) {
  if (axes.empty())
    return x;
  OperationState state(loc, name, x, open());
  state.addAttribute("axes", builder.getDenseI64ArrayAttr(axes));
  if (keepDims)
    state.addAttribute("keep_dims", builder.getUnitAttr());
  Operation *op = builder.create(state);
  decideTypes(op);
  return op->getResult(0);
}

Value GraphBuilder::sum(Value x, ArrayRef<int64_t> axes, bool keepDims) {
  return reduce<SumOp>(x, axes, keepDims);
}

Value GraphBuilder::max(Value x, ArrayRef<int64_t> axes, bool keepDims) {
  return reduce<MaxOp>(x, axes, keepDims);
}

Value GraphBuilder::sumAll(Value x) {
  return sum(x, llvm::to_vector(llvm::seq(getRank(x))));
}

Value GraphBuilder::sumTo(Value x, ArrayRef<Size> sizes) {
  int64_t added = getRank(x) - std::ssize(sizes);
  SmallVector<int64_t> axes;
  for (int64_t axis : llvm::seq(getRank(x)))
    if (getSize(x, axis) != (axis < added ? 1 : sizes[axis - added]))
      axes.push_back(axis);
  if (!axes.empty())
    x = sum(widen(x), axes, /*keepDims=*/added == 0);
  return reshape(x, sizes);
}

Value GraphBuilder::divideByCount(Value total, const Size &count) {
  if (count.isStatic())
    return count.getStatic() <= 1 ? total : div(total, size(count, f32()));
  return div(total, maximum(size(count, f32()), 1));
}

SoftmaxStatsOp GraphBuilder::softmaxStats(Value x) {
  return create<SoftmaxStatsOp>(open(f32()), open(f32()), x);
}

Value GraphBuilder::gather(Value source, Value index) {
  return create<GatherOp>(open(), source, index);
}

Value GraphBuilder::gatherAlong(Value source, Value index) {
  return create<GatherAlongOp>(open(), source, index);
}

SortByKeyOp GraphBuilder::sortByKey(Value keys, const Size &numKeys) {
  return create<SortByKeyOp>(withSizes(keys, {numKeys + 1}), keys.getType(),
                             keys.getType(), keys);
}

Value GraphBuilder::evenOffsets(const Size &groups, const Size &length) {
  return create<EvenOffsetsOp>(getTensorType({groups + 1}, i32()),
                               SizeAttr::get(builder.getContext(), length));
}

Value GraphBuilder::groupOfRow(Value offsets, const Size &rows) {
  return create<GroupOfRowOp>(withSizes(offsets, {rows}), offsets);
}

Value GraphBuilder::segmentSum(Value x, Value offsets) {
  return create<SegmentSumOp>(open(f32()), x, offsets);
}

Value GraphBuilder::matmul(Value lhs, Value rhs, Value offsets,
                           bool transposeLhs, bool transposeRhs) {
  return create<MatmulOp>(open(f32()), lhs, rhs, offsets, transposeLhs,
                          transposeRhs);
}

} // namespace mlir::gf
