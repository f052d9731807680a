// How each class of elemental op computes one element.
#include "passes/Fusion/KernelBuilder.h"
#include "passes/Support/OpClasses.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gf {

static ArrayRef<int64_t> getShape(Value value) {
  return getTensorType(value).getShape();
}

static int64_t getStride(Value value, int64_t axis) {
  return llvm::product_of(getShape(value).drop_front(axis + 1));
}

KernelBuilder::Position KernelBuilder::locate(Value value, int64_t axis,
                                              AffineExpr offset) const {
  auto [above, inner] = space.split(offset, getStride(value, axis));
  if (axis == 0)
    return {getAffineConstantExpr(0, offset.getContext()), above, inner};
  auto [outer, along] = space.split(above, getShape(value)[axis]);
  return {outer, along, inner};
}

AffineExpr KernelBuilder::getOffset(Value value, int64_t axis,
                                    Position position) const {
  const int64_t length = axis == 0 ? 0 : getShape(value)[axis];
  return (position.outer * length + position.along) * getStride(value, axis) +
         position.inner;
}

AffineExpr KernelBuilder::getBroadcastOffset(Value operand, Value result,
                                             AffineExpr offset) const {
  if (getNumElements(operand) == getNumElements(result))
    return offset;
  const ArrayRef<int64_t> shape = getShape(operand);
  const SmallVector<AffineExpr> all =
      space.delinearize(offset, getShape(result));
  auto own = llvm::to_vector(ArrayRef(all).take_back(shape.size()));
  for (auto [coordinate, extent] : llvm::zip_equal(own, shape))
    if (extent == 1)
      coordinate = coordinate * 0;
  return space.linearize(own, shape, offset.getContext());
}

Value KernelBuilder::constant(double value, Type type) {
  if (isa<FloatType>(type))
    return create<arith::ConstantOp>(builder.getFloatAttr(type, value));
  return create<arith::ConstantOp>(
      builder.getIntegerAttr(type, static_cast<int64_t>(value)));
}

Value KernelBuilder::compare(Value lhs, int64_t rhs, StringRef predicate) {
  return create<arith::CmpIOp>(
      *arith::symbolizeCmpIPredicate(predicate), lhs,
      create<arith::ConstantOp>(builder.getIntegerAttr(lhs.getType(), rhs)));
}

Value KernelBuilder::both(Value guard, Value condition) {
  return guard ? create<arith::AndIOp>(guard, condition) : condition;
}

Value KernelBuilder::computePointwise(Operation *op, AffineExpr offset,
                                      Value guard) {
  const Value result = op->getResult(0);
  const auto operands =
      llvm::map_to_vector(op->getOperands(), [&](Value operand) {
        return element(operand, getBroadcastOffset(operand, result, offset),
                       guard);
      });
  if (auto check = dyn_cast<CheckOp>(op)) {
    Value ok = operands[1];
    if (guard)
      ok = create<arith::SelectOp>(
          guard, ok, create<arith::ConstantOp>(builder.getBoolAttr(true)));
    create<ReportOp>(operands[0], ok, check.getMessageAttr());
  }
  const Value scalar = cast<PointwiseOpInterface>(op).buildScalar(
      builder, kernel.getLoc(), operands);
  return isa<SelectOp>(op) ? scalar : round(scalar, getElementType(result));
}

Value KernelBuilder::computeReduction(Operation *op, AffineExpr offset,
                                      Value guard) {
  const Value x = op->getOperand(0);
  const SmallVector<int64_t> axes = getReducedAxes(op);
  SmallVector<int64_t> keptShape(getShape(x));
  for (const int64_t axis : axes)
    keptShape[axis] = 1;
  SmallVector<AffineExpr> coordinates = space.delinearize(offset, keptShape);

  Value total;
  for (int64_t term = 0; term < getReducedSize(op).factor; ++term) {
    int64_t rest = term;
    for (const int64_t axis : llvm::reverse(axes)) {
      coordinates[axis] =
          builder.getAffineConstantExpr(rest % getShape(x)[axis]);
      rest /= getShape(x)[axis];
    }
    const Value next = element(
        x, space.linearize(coordinates, getShape(x), op->getContext()), guard);
    if (!total)
      total = next;
    else if (isa<SumOp>(op))
      total = create<arith::AddFOp>(total, next);
    else
      total = create<arith::MaximumFOp>(total, next);
  }
  if (!total)
    return constant(isa<SumOp>(op) ? 0
                                   : -std::numeric_limits<double>::infinity(),
                    builder.getF32Type());
  return round(total, getElementType(op->getResult(0)));
}

/// A binary search for the last offset that is not past the row.
Value KernelBuilder::computeGroup(GroupOfRowOp op, AffineExpr offset,
                                  Value guard) {
  const Type i32 = builder.getI32Type();
  const Value offsets = op.getOffsets();
  if (offsets == knownGroup.offsets && offset == knownGroup.row)
    return toInteger(knownGroup.group, i32);
  const int64_t groups = getNumColumns(offsets) - 1;
  const Value row = toInteger(offset, i32);
  Value found = constant(0, i32);
  for (int64_t step = llvm::bit_floor<uint64_t>(groups); step > 0; step /= 2) {
    const Value next = create<arith::MinSIOp>(
        create<arith::AddIOp>(found, constant(step, i32)),
        constant(groups, i32));
    const AffineExpr at = space.addVariable(
        create<arith::IndexCastOp>(builder.getIndexType(), next), groups + 1);
    found = create<arith::SelectOp>(
        create<arith::CmpIOp>(arith::CmpIPredicate::sle,
                              element(offsets, at, guard), row),
        next, found);
  }
  found = create<arith::SelectOp>(compare(found, groups, "eq"),
                                  constant(kDropped, i32), found);
  const Value first = element(offsets, builder.getAffineConstantExpr(0), guard);
  return create<arith::SelectOp>(compare(first, 0, "slt"), first, found);
}

Value KernelBuilder::computeGather(Value source, int64_t axis,
                                   Position position, Value index,
                                   Value guard) {
  const Type type = getScalarType(getElementType(source));
  const Value live = compare(index, 0, "sge");
  const Size length = getSize(source, axis);
  position.along = space.addVariable(
      create<arith::IndexCastOp>(builder.getIndexType(), index),
      length.isStatic() ? std::optional(length.factor) : std::nullopt);
  const Value fetched =
      element(source, getOffset(source, axis, position), both(guard, live));

  Value otherwise = index;
  if (type.isF32())
    otherwise = create<arith::SelectOp>(
        compare(index, kPoisoned, "eq"),
        constant(std::numeric_limits<double>::quiet_NaN(), type),
        constant(0, type));
  else if (type != index.getType())
    otherwise = create<arith::ExtSIOp>(type, index);
  return create<arith::SelectOp>(live, fetched, otherwise);
}

/// `piece`'s element if `position` is one of `start`, `start + step`, ... along
/// `axis`, and else `otherwise`. Null if that is null and it cannot be.
Value KernelBuilder::computePiece(Value piece, int64_t axis, Position position,
                                  int64_t start, int64_t step, Value guard,
                                  Value otherwise) {
  const int64_t length = getShape(piece)[axis];
  // Shifted by whole steps, so that no dividend is negative.
  const int64_t shift = llvm::divideCeil(start, step);
  auto [place, phase] =
      space.split(position.along + (shift * step - start), step);
  const std::optional<bool> inRange =
      space.isWithin(place, shift, shift + length);
  const std::optional<bool> inPhase = space.isWithin(phase, 0, 1);
  if (inRange == false || inPhase == false)
    return otherwise;

  Value inside;
  position.along = place - shift;
  if (!inPhase)
    inside = compare(
        toInteger(phase, builder.getIntegerType(step > INT32_MAX ? 64 : 32)), 0,
        "eq");
  if (!inRange) {
    const Value index = toIndex(position.along);
    const Value number =
        create<arith::IndexCastOp>(builder.getI64Type(), index);
    inside = both(inside, both(compare(number, 0, "sge"),
                               compare(number, length, "slt")));
    position.along = space.addVariable(index, length);
  }
  const Value scalar = element(piece, getOffset(piece, axis, position),
                               inside ? both(guard, inside) : guard);
  return inside && otherwise
             ? create<arith::SelectOp>(inside, scalar, otherwise)
             : scalar;
}

Value KernelBuilder::compute(Operation *op, AffineExpr offset, Value guard) {
  const Value result = op->getResult(0);
  const Type type = getScalarType(getElementType(result));
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](PointwiseOpInterface) {
        return computePointwise(op, offset, guard);
      })
      .Case<SumOp, MaxOp>(
          [&](auto) { return computeReduction(op, offset, guard); })
      .Case([&](GroupOfRowOp group) {
        return computeGroup(group, offset, guard);
      })
      .Case([&](ConstantOp splat) -> Value {
        const auto value = splat.getValue().getSplatValue<TypedAttr>();
        if (auto real = dyn_cast<FloatAttr>(value))
          return constant(real.getValueAsDouble(), type);
        return create<arith::ConstantOp>(value);
      })
      .Case([&](SizeOp size) { return create<SymbolOp>(type, size.getSize()); })
      .Case([&](IotaOp iota) {
        return toInteger(locate(result, iota.getAxis(), offset).along, type);
      })
      .Case([&](ReshapeOp reshape) {
        return element(reshape.getX(), offset, guard);
      })
      .Case([&](BroadcastOp broadcast) {
        const Value x = broadcast.getX();
        return element(x, getBroadcastOffset(x, result, offset), guard);
      })
      .Case([&](TransposeOp transpose) {
        const Value x = transpose.getX();
        SmallVector<AffineExpr> coordinates(getRank(x));
        for (auto [axis, coordinate] :
             llvm::zip_equal(transpose.getPermutation(),
                             space.delinearize(offset, getShape(result))))
          coordinates[axis] = coordinate;
        return element(
            x, space.linearize(coordinates, getShape(x), op->getContext()),
            guard);
      })
      .Case([&](SliceOp slice) {
        Position position = locate(result, slice.getAxis(), offset);
        position.along = position.along * slice.getStep() + slice.getStart();
        return element(slice.getX(),
                       getOffset(slice.getX(), slice.getAxis(), position),
                       guard);
      })
      .Case([&](PadOp pad) {
        return computePiece(
            pad.getX(), pad.getAxis(), locate(result, pad.getAxis(), offset),
            pad.getStart(), pad.getStep(), guard, constant(0, type));
      })
      .Case([&](ConcatOp concat) {
        const int64_t axis = concat.getAxis();
        const bool interleaved = concat.getInterleaved();
        const Position position = locate(result, axis, offset);
        Value scalar;
        int64_t start = 0;
        for (const Value piece : concat.getInputs()) {
          scalar = computePiece(piece, axis, position, start,
                                interleaved ? op->getNumOperands() : 1, guard,
                                scalar);
          start += interleaved ? 1 : getShape(piece)[axis];
        }
        // Only an element under a false guard can lie in no piece.
        return scalar ? scalar : constant(0, type);
      })
      .Case([&](GatherOp gather) {
        auto [row, inner] =
            space.split(offset, getStride(gather.getSource(), 0));
        return computeGather(gather.getSource(), 0, {row * 0, {}, inner},
                             element(gather.getIndex(), row, guard), guard);
      })
      .Case([&](GatherAlongOp gather) {
        const int64_t axis = getRank(result) - 1;
        return computeGather(gather.getSource(), axis,
                             locate(result, axis, offset),
                             element(gather.getIndex(), offset, guard), guard);
      });
}

} // namespace mlir::gf
