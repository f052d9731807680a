#include "dialect/Graph/Builder.h"

namespace mlir::gf {

Location getDerivedLoc(Operation *op) {
  if (auto named = dyn_cast<NameLoc>(op->getLoc()))
    if (named.getName().strref().starts_with("gf."))
      return named;
  return NameLoc::get(op->getName().getIdentifier(), op->getLoc());
}

RankedTensorType GraphBuilder::getBroadcastType(ArrayRef<Value> operands,
                                                Type elementType) {
  int64_t rank = 0;
  for (Value operand : operands)
    rank = std::max(rank, getRank(operand));
  SmallVector<Size> sizes(rank, 1);
  for (Value operand : operands)
    for (int64_t axis = -getRank(operand); axis < 0; ++axis)
      if (getSize(operand, axis) != 1)
        sizes[rank + axis] = getSize(operand, axis);
  return getTensorType(sizes, elementType);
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

Value GraphBuilder::size(Size size, Type elementType) {
  if (size.isStatic())
    return scalar(static_cast<double>(size.factor), elementType);
  auto attribute =
      SizeAttr::get(builder.getContext(), size.factor, size.symbol);
  return convert(create<SizeOp>(getTensorType({}, i64()), attribute),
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

static RankedTensorType withAxis(Value x, int64_t axis, Size size) {
  SmallVector<Size> sizes = getSizes(x);
  sizes[axis] = size;
  return withSizes(x, sizes);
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

Value GraphBuilder::slice(Value x, int64_t axis, int64_t start, int64_t stop,
                          int64_t step) {
  Type type = withAxis(x, axis, llvm::divideCeilSigned(stop - start, step));
  if (type == x.getType())
    return x;
  return create<SliceOp>(type, x, builder.getI64IntegerAttr(axis),
                         builder.getI64IntegerAttr(start),
                         builder.getI64IntegerAttr(stop),
                         getStepAttr(builder, step));
}

Value GraphBuilder::pad(Value x, int64_t axis, int64_t length, int64_t start,
                        int64_t step) {
  Type type = withAxis(x, axis, length);
  if (type == x.getType())
    return x;
  return create<PadOp>(type, x, builder.getI64IntegerAttr(axis),
                       builder.getI64IntegerAttr(start),
                       getStepAttr(builder, step));
}

Value GraphBuilder::concat(ValueRange inputs, int64_t axis, bool interleaved) {
  if (inputs.size() == 1)
    return inputs[0];
  int64_t length = 0;
  for (Value input : inputs)
    length += getSize(input, axis).factor;
  return create<ConcatOp>(withAxis(inputs[0], axis, length), inputs, axis,
                          interleaved);
}

Value GraphBuilder::transpose(Value x, ArrayRef<int64_t> permutation) {
  if (llvm::is_sorted(permutation))
    return x;
  SmallVector<Size> sizes;
  for (int64_t axis : permutation)
    sizes.push_back(getSize(x, axis));
  return create<TransposeOp>(withSizes(x, sizes), x, permutation);
}

static Type getReducedType(Value x, ArrayRef<int64_t> axes, bool keepDims) {
  SmallVector<Size> sizes;
  for (int64_t axis : llvm::seq(getRank(x))) {
    if (!llvm::is_contained(axes, axis))
      sizes.push_back(getSize(x, axis));
    else if (keepDims)
      sizes.push_back(1);
  }
  return withSizes(x, sizes);
}

Value GraphBuilder::sum(Value x, ArrayRef<int64_t> axes, bool keepDims) {
  if (axes.empty())
    return x;
  return create<SumOp>(getReducedType(x, axes, keepDims), x, axes, keepDims);
}

Value GraphBuilder::max(Value x, ArrayRef<int64_t> axes, bool keepDims) {
  if (axes.empty())
    return x;
  return create<MaxOp>(getReducedType(x, axes, keepDims), x, axes, keepDims);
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

Value GraphBuilder::divideByCount(Value total, Size count) {
  if (count.isStatic())
    return count.factor <= 1 ? total : div(total, size(count, f32()));
  return div(total, maximum(size(count, f32()), 1));
}

SoftmaxStatsOp GraphBuilder::softmaxStats(Value x) {
  Type type = withAxis(x, getRank(x) - 1, 1);
  return create<SoftmaxStatsOp>(type, type, x);
}

Value GraphBuilder::gather(Value source, Value index) {
  SmallVector<Size> sizes = getSizes(index);
  llvm::append_range(sizes, llvm::drop_begin(getSizes(source)));
  return create<GatherOp>(withSizes(source, sizes), source, index);
}

Value GraphBuilder::gatherAlong(Value source, Value index) {
  return create<GatherAlongOp>(withElementType(index, getElementType(source)),
                               source, index);
}

SortByKeyOp GraphBuilder::sortByKey(Value keys, int64_t numKeys) {
  return create<SortByKeyOp>(withSizes(keys, {numKeys + 1}), keys.getType(),
                             keys.getType(), keys, numKeys);
}

Value GraphBuilder::groupOfRow(Value offsets, Size rows) {
  return create<GroupOfRowOp>(withSizes(offsets, {rows}), offsets);
}

static Size getNumGroups(Value offsets) {
  return getSize(offsets, 0).factor - 1;
}

Value GraphBuilder::segmentSum(Value x, Value offsets) {
  return create<SegmentSumOp>(
      getTensorType({getNumGroups(offsets), getSize(x, 1)}, f32()), x, offsets);
}

Value GraphBuilder::matmul(Value lhs, Value rhs, Value offsets,
                           bool transposeLhs, bool transposeRhs) {
  SmallVector<Size> sizes = {getSize(lhs, transposeLhs ? 1 : 0),
                             getSize(rhs, transposeRhs ? -2 : -1)};
  if (offsets && transposeLhs)
    sizes.insert(sizes.begin(), getNumGroups(offsets));
  return create<MatmulOp>(getTensorType(sizes, f32()), lhs, rhs, offsets,
                          transposeLhs, transposeRhs);
}

} // namespace mlir::gf
