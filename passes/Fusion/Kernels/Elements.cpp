// How an elemental op computes one element, by what its interfaces say.
#include "dialect/Graph/Indices.h"
#include "dialect/Interfaces/ScalarBuilder.h"
#include "passes/Fusion/Kernels/KernelBuilder.h"
#include "passes/Support/OpProperties.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gf {

using Kind = AxisMap::Kind;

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

/// The `i` below `length` with `position = start + step * i`. Nothing if there
/// is never one. If there is only sometimes, `inside` gets that condition.
std::optional<Index> KernelBuilder::unplace(const AxisMap &entry,
                                            const Index &position,
                                            const Size &length, Value &inside) {
  // Shifted by whole steps, so that no dividend is negative.
  const Size shift =
      entry.step == 1 || !entry.start.isStatic()
          ? entry.start
          : llvm::divideCeilSigned(entry.start.getStatic(), entry.step);
  const auto [place, phase] =
      space.split(position + (shift * entry.step - entry.start), entry.step);
  const std::optional<bool> inRange =
      space.isWithin(place, shift, shift + length);
  const std::optional<bool> inPhase = space.isWithin(phase, 0, 1);
  if (inRange == false || inPhase == false)
    return std::nullopt;
  const Type i64 = builder.getI64Type();
  if (!inPhase)
    inside = both(inside, compare(toInteger(phase, entry.step > INT32_MAX
                                                       ? i64
                                                       : builder.getI32Type()),
                                  0, "eq"));
  Index along = place + shift * -1;
  if (inRange)
    return along;
  const Value index = space.build(builder, kernel.getLoc(), along);
  const Value number = create<arith::IndexCastOp>(i64, index);
  const Value isNotBefore = compare(number, 0, "sge");
  inside =
      both(inside, both(isNotBefore,
                        create<arith::CmpIOp>(arith::CmpIPredicate::slt, number,
                                              toInteger(length, i64))));
  return space.addVariable(index, length);
}

/// Applies the indexing map of `use`. Whole and indexed axes are left at 0.
std::optional<KernelBuilder::Access>
KernelBuilder::follow(OpOperand &use, const Coordinates &at) {
  Access access;
  for (auto [axis, entry] : llvm::enumerate(getIndexingMap(use))) {
    std::optional<Index> position = Index();
    if (entry.kind == Kind::Read)
      position = at[entry.resultAxis] * entry.step + entry.start;
    else if (entry.kind == Kind::Placed)
      position = unplace(entry, at[entry.resultAxis],
                         getSize(use.get(), static_cast<int64_t>(axis)),
                         access.inside);
    if (!position)
      return std::nullopt;
    access.at.push_back(std::move(*position));
  }
  return access;
}

Value KernelBuilder::computePointwise(Operation *op, const Coordinates &at,
                                      Value guard) {
  const auto operands =
      llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &use) {
        return element(use.get(), follow(use, at).value_or(Access()).at, guard);
      });
  if (auto check = dyn_cast<CheckOp>(op)) {
    Value ok = operands[1];
    if (guard)
      ok = create<arith::SelectOp>(
          guard, ok, create<arith::ConstantOp>(builder.getBoolAttr(true)));
    create<ReportOp>(operands[0], ok, check.getMessageAttr());
  }
  ScalarBuilder s{builder, kernel.getLoc()};
  const Value scalar = cast<PointwiseOpInterface>(op).buildScalar(s, operands);
  const bool isExact = isa<SelectOp>(op) || op->hasTrait<MovesElements>();
  return isExact ? scalar : round(scalar, getElementType(op->getResult(0)));
}

Value KernelBuilder::computeReduction(Operation *op, const Coordinates &at,
                                      Value guard) {
  auto reduction = cast<ReductionOpInterface>(op);
  const Value x = op->getOperand(0);
  const SmallVector<int64_t> axes = getReducedAxes(op);
  Coordinates position = follow(op->getOpOperand(0), at).value_or(Access()).at;
  ScalarBuilder s{builder, kernel.getLoc()};
  Value total;
  for (const int64_t term : llvm::seq(getReducedSize(op).getStatic())) {
    int64_t rest = term;
    for (const int64_t axis : llvm::reverse(axes)) {
      position[axis] = rest % getSize(x, axis).getStatic();
      rest /= getSize(x, axis).getStatic();
    }
    const Value next = element(x, position, guard);
    total = total ? reduction.buildCombiner(s, total, next) : next;
  }
  return total ? round(total, getElementType(op->getResult(0)))
               : s.real(reduction.getIdentity());
}

/// The element of whichever operand is at `at`, or zero if none is.
Value KernelBuilder::computeMove(Operation *op, const Coordinates &at,
                                 Value guard) {
  const Value result = op->getResult(0);
  const Type type = getScalarType(getElementType(result));
  Size placed = 0;
  for (const Value operand : op->getOperands())
    placed = placed + getNumElements(operand);
  const bool hasGaps =
      !op->hasTrait<View>() && placed != getNumElements(result);
  Value scalar = hasGaps ? constant(0, type) : Value();
  for (OpOperand &use : op->getOpOperands()) {
    const std::optional<Access> access = follow(use, at);
    if (!access)
      continue;
    const Value inside = access->inside;
    const Value own =
        element(use.get(), access->at, inside ? both(guard, inside) : guard);
    scalar =
        inside && scalar ? create<arith::SelectOp>(inside, own, scalar) : own;
  }
  // Only an element under a false guard can lie in no operand.
  return scalar ? scalar : constant(0, type);
}

Value KernelBuilder::computeGather(Operation *op, const Coordinates &at,
                                   Value guard) {
  OpOperand &source = op->getOpOperands().front();
  OpOperand &indices = op->getOpOperands().back();
  const Value index =
      element(indices.get(), follow(indices, at).value_or(Access()).at, guard);
  const Value live = compare(index, 0, "sge");
  Coordinates position = follow(source, at).value_or(Access()).at;
  for (auto [axis, entry] : llvm::enumerate(getIndexingMap(source)))
    if (entry.kind == Kind::Indexed)
      position[axis] = space.addVariable(
          create<arith::IndexCastOp>(builder.getIndexType(), index),
          getSize(source.get(), static_cast<int64_t>(axis)));
  if (const IndexFacts facts = getIndexFacts(indices.get());
      !facts.mayBeDropped && !facts.mayBePoisoned)
    return element(source.get(), position, guard);
  const Value fetched = element(source.get(), position, both(guard, live));

  const Type type = fetched.getType();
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

/// A binary search for the last offset that is not past the row.
Value KernelBuilder::computeGroup(GroupOfRowOp op, const Index &row,
                                  Value guard) {
  const Type i32 = builder.getI32Type();
  const Value offsets = op.getOffsets();
  if (offsets == knownGroup.offsets && row == knownGroup.row)
    return toInteger(knownGroup.group, i32);
  const Size groups = getSize(offsets, 0) - 1;
  const Value last = toInteger(groups, i32);
  const Value number = toInteger(row, i32);
  Value found = constant(0, i32);
  for (int64_t step = llvm::bit_floor<uint64_t>(
           groups.isStatic() ? groups.getStatic() : INT32_MAX);
       step > 0; step /= 2) {
    const Value next = create<arith::MinSIOp>(
        create<arith::AddIOp>(found, constant(step, i32)), last);
    const Index at = space.addVariable(
        create<arith::IndexCastOp>(builder.getIndexType(), next), groups + 1);
    found = create<arith::SelectOp>(
        create<arith::CmpIOp>(arith::CmpIPredicate::sle,
                              element(offsets, {at}, guard), number),
        next, found);
  }
  found = create<arith::SelectOp>(
      create<arith::CmpIOp>(arith::CmpIPredicate::eq, found, last),
      constant(kDropped, i32), found);
  const Value first = element(offsets, {Index()}, guard);
  return create<arith::SelectOp>(compare(first, 0, "slt"), first, found);
}

Value KernelBuilder::compute(Operation *op, const Coordinates &at,
                             Value guard) {
  const Value result = op->getResult(0);
  const Type type = getScalarType(getElementType(result));
  if (!isElemental(op) && !isa<MaterializeOp>(op)) {
    unavailable = unavailable ? unavailable : op;
    return constant(0, type);
  }
  return TypeSwitch<Operation *, Value>(op)
      .Case(
          [&](PointwiseOpInterface) { return computePointwise(op, at, guard); })
      .Case(
          [&](ReductionOpInterface) { return computeReduction(op, at, guard); })
      .Case([&](IndexingOpInterface) {
        return hasAxisOfKind(getIndexingMap(op->getOpOperand(0)), Kind::Indexed)
                   ? computeGather(op, at, guard)
                   : computeMove(op, at, guard);
      })
      .Case([&](ReshapeOp reshape) {
        const Index offset = space.linearize(at, getSizes(result));
        return element(reshape.getX(),
                       space.delinearize(offset, getSizes(reshape.getX())),
                       guard);
      })
      .Case(
          [&](GroupOfRowOp group) { return computeGroup(group, at[0], guard); })
      .Case([&](ConstantOp splat) -> Value {
        const auto value = splat.getValue().getSplatValue<TypedAttr>();
        if (auto real = dyn_cast<FloatAttr>(value))
          return constant(real.getValueAsDouble(), type);
        return create<arith::ConstantOp>(value);
      })
      .Case([&](EvenOffsetsOp even) {
        return toInteger(at[0] * even.getLength().getSize(), type);
      })
      .Case([&](SizeOp size) { return create<SymbolOp>(type, size.getSize()); })
      .Case([&](IotaOp iota) { return toInteger(at[iota.getAxis()], type); });
}

} // namespace mlir::gf
