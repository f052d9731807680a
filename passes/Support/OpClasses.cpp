#include "passes/Support/OpClasses.h"

#include "dialect/Graph/Signature.h"

#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

namespace mlir::gf {

SmallVector<int64_t> getReducedAxes(Operation *op) {
  SmallVector<int64_t> axes(isa<SumOp>(op) ? cast<SumOp>(op).getAxes()
                                           : cast<MaxOp>(op).getAxes());
  llvm::sort(axes);
  return axes;
}

Size getReducedSize(Operation *op) {
  Size size = 1;
  for (const int64_t axis : getReducedAxes(op))
    size = size * getSize(op->getOperand(0), axis);
  return size;
}

std::optional<Reducer> getReducer(Operation *op) {
  return TypeSwitch<Operation *, std::optional<Reducer>>(op)
      .Case([](SumOp) { return Reducer::Sum; })
      .Case([](MaxOp) { return Reducer::Max; })
      .Case([](SoftmaxStatsOp) { return Reducer::Softmax; })
      .Default(std::nullopt);
}

bool isElemental(Operation *op) {
  if (isa<SumOp, MaxOp>(op)) {
    const Size terms = getReducedSize(op);
    return terms.isStatic() && terms.factor <= kMaxUnrolledTerms;
  }
  if (auto constant = dyn_cast<ConstantOp>(op))
    return constant.getValue().isSplat() || constant.getValue().empty();
  return isa<PointwiseOpInterface, IotaOp, SizeOp, BroadcastOp, SliceOp, PadOp,
             ConcatOp, TransposeOp, ReshapeOp, GatherOp, GatherAlongOp,
             GroupOfRowOp>(op);
}

bool isSamePosition(OpOperand &use) {
  Operation *op = use.getOwner();
  return isa<PointwiseOpInterface, BroadcastOp, ReshapeOp>(op) &&
         getNumElements(use.get()) == getNumElements(op->getResult(0));
}

llvm::SetVector<Value> followPositions(Value start) {
  llvm::SetVector<Value> values;
  values.insert(start);
  for (size_t i = 0; i < values.size(); ++i)
    for (OpOperand &use : Value(values[i]).getUses())
      if (isSamePosition(use))
        values.insert(use.getOwner()->getResult(0));
  return values;
}

Size getSharedRows(OpOperand &use) {
  const SmallVector<Size> sizes = getSizes(use.get());
  const auto before = [&](size_t axis) {
    return getNumElements(ArrayRef(sizes).take_front(axis));
  };
  if (isSamePosition(use))
    return before(sizes.size());
  return TypeSwitch<Operation *, Size>(use.getOwner())
      .Case<PointwiseOpInterface, BroadcastOp>([&](auto op) -> Size {
        const SmallVector<Size> result = getSizes(op->getResult(0));
        const size_t added = result.size() - sizes.size();
        if (getNumElements(ArrayRef(result).take_front(added)) != 1)
          return 1;
        return before(
            llvm::mismatch(sizes, ArrayRef(result).drop_front(added)).first -
            sizes.begin());
      })
      .Case<SliceOp, PadOp, ConcatOp>(
          [&](auto op) { return before(op.getAxis()); })
      .Case([&](TransposeOp op) {
        size_t kept = 0;
        while (kept < sizes.size() &&
               op.getPermutation()[kept] == static_cast<int64_t>(kept))
          ++kept;
        return before(kept);
      })
      .Case<SumOp, MaxOp>([&](auto op) {
        const SmallVector<int64_t> axes = getReducedAxes(op);
        return before(axes.empty() ? sizes.size() : axes.front());
      })
      .Case<SoftmaxStatsOp, TopKOp, GatherAlongOp, ScatterAlongOp>(
          [&](auto) { return before(sizes.size() - 1); })
      .Case([&](GatherOp op) {
        return &use == &op.getIndexMutable() ? before(sizes.size()) : 1;
      })
      .Case([&](MatmulOp op) {
        const bool rowWise = &use == &op.getLhsMutable() &&
                             !op.getTransposeLhs() && !op.getOffsets();
        return rowWise ? before(1) : 1;
      })
      .Default(Size(1));
}

Size getCommonDivisor(Size lhs, Size rhs) {
  return {std::gcd(lhs.factor, rhs.factor),
          lhs.symbol == rhs.symbol ? lhs.symbol : StringAttr()};
}

bool isReducedAlongColumns(OpOperand &use) {
  Operation *op = use.getOwner();
  if (auto gather = dyn_cast<GatherAlongOp>(op))
    return &use == &gather.getSourceMutable() && isFloat(gather) &&
           getSize(gather.getResult(), -1) == 1;
  if (isa<SumOp, MaxOp>(op))
    return getReducedAxes(op) == SmallVector<int64_t>{getRank(use.get()) - 1};
  return isa<SoftmaxStatsOp>(op);
}

static bool isRowLossUse(OpOperand &use) {
  Operation *user = use.getOwner();
  if (isa<func::ReturnOp>(user))
    return isSavedResult(cast<func::FuncOp>(user->getParentOp()),
                         use.getOperandNumber());
  if (isa<SumOp, MaxOp>(user))
    return llvm::is_contained(getReducedAxes(user), getRank(use.get()) - 1);
  return isSamePosition(use) || isa<GatherAlongOp, SoftmaxStatsOp>(user);
}

/// A head's gradients may have been moved to forward. They keep its location.
static bool isOwnGradient(Operation *op, MatmulOp product) {
  const auto sharesOperand = [&](Value operand) {
    return llvm::is_contained(product->getOperands(), operand);
  };
  return op->getLoc() == product.getLoc() &&
         (isa<SumOp>(op) || (isa<MatmulOp>(op) &&
                             llvm::any_of(op->getOperands(), sharesOperand)));
}

bool isRowLossGemm(MatmulOp product) {
  if (product.getOffsets() || product.getTransposeLhs() ||
      getNumColumns(product) <= getNumColumns(product.getLhs()))
    return false;
  return llvm::all_of(followPositions(product), [&](Value value) {
    return llvm::all_of(value.getUses(), [&](OpOperand &use) {
      return isRowLossUse(use) || isOwnGradient(use.getOwner(), product);
    });
  });
}

bool isGradientInForward(MatmulOp product) {
  return llvm::any_of(followPositions(product), [](Value value) {
    return llvm::any_of(value.getUsers(), llvm::IsaPred<MatmulOp>);
  });
}

Value stripReshapes(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getX();
  return value;
}

Value stripConverts(Value value) {
  while (auto convert = value.getDefiningOp<ConvertOp>())
    value = convert.getX();
  return value;
}

Value stripWidening(Value value) {
  Operation *op = value.getDefiningOp();
  const bool widens = isa_and_present<ConvertOp, CastOp>(op) &&
                      getElementType(value).isF32() &&
                      isFloat(op->getOperand(0));
  return widens ? stripWidening(op->getOperand(0)) : value;
}

std::optional<double> matchNumber(Value value) {
  auto constant = stripWidening(value).getDefiningOp<ConstantOp>();
  if (!constant || !isFloat(value) || !constant.getValue().isSplat())
    return std::nullopt;
  return constant.getValue().getSplatValue<FloatAttr>().getValueAsDouble();
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

} // namespace mlir::gf
