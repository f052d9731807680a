// A GEMM need not compute what a slice throws away:
//
//   f(x w)[rows] = f(x[rows] w)
//   f(x w)[:, columns] = f(x w[:, columns])
//
// So logits that are shifted by a token, or cut to a vocabulary's true size,
// are a head like any other.
#include "dialect/Graph/Builder.h"
#include "dialect/Graph/Signature.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/OpProperties.h"
#include "passes/TargetInfo.h"

namespace mlir::gf {

#define GEN_PASS_DEF_HOISTSLICESPASS
#include "passes/Passes.h.inc"

static constexpr int kMaxDepth = 32;

namespace {

/// Moves one slice up a chain of pointwise ops that nothing else uses. Each
/// value on the way is taken as a matrix with the slice's last axis.
class SliceHoister {
public:
  explicit SliceHoister(SliceOp slice)
      : slice(slice), builder(slice), leading(getSizes(slice.getX())),
        columns(leading.pop_back_val()), rows(getNumElements(leading)),
        cutsColumns(slice.getAxis() == std::ssize(leading)) {}

  void run();
  /// Whether the slice cuts rows from a GEMM that others need whole.
  bool isStuck() const {
    return !cutsColumns && !leadsToGemm(slice->getOperand(0), 0) &&
           leadsToGemm(slice->getOperand(0), 0, /*mayShare=*/true);
  }

private:
  bool hasRows(Value value) const {
    return getRank(value) > 0 &&
           getNumElements(value) == rows * getSize(value, -1);
  }
  bool isWhole(Value value) const {
    return hasRows(value) && getSize(value, -1) == columns;
  }
  bool leadsToGemm(Value value, int depth, bool mayShare = false) const;
  Value cut(Value value, int64_t axis);
  Value cutOperand(Value value);
  Value rebuild(Value value, int depth);

  SliceOp slice;
  OpBuilder builder;
  SmallVector<Size> leading;
  Size columns, rows;
  bool cutsColumns;
};

} // namespace

static bool isSameForAllRows(Value value) {
  return getRank(value) == 0 || getNumElements(value) == getSize(value, -1);
}

bool SliceHoister::leadsToGemm(Value value, int depth, bool mayShare) const {
  Operation *op = value.getDefiningOp();
  if (!op || !isWhole(value) ||
      depth > (mayShare ? kMaxDepth / 4 : kMaxDepth) ||
      (!mayShare && !value.hasOneUse()))
    return false;
  if (auto gemm = dyn_cast<MatmulOp>(op))
    return !gemm.getTransposeLhs() && (cutsColumns || !gemm.getOffsets());
  // What is said about saving a value is about all of it.
  if (!isa<PointwiseOpInterface, ReshapeOp>(op) ||
      (op->hasTrait<Mark>() && op->hasTrait<MovesElements>()))
    return false;
  return llvm::all_of(op->getOperands(),
                      [&](Value operand) {
                        return hasRows(operand) || isSameForAllRows(operand);
                      }) &&
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return leadsToGemm(operand, depth + 1, mayShare);
         });
}

Value SliceHoister::cut(Value value, int64_t axis) {
  GraphBuilder g(builder, slice);
  return g.create<SliceOp>(g.open(), value, builder.getI64IntegerAttr(axis),
                           slice.getStartAttr(), slice.getStopAttr(),
                           slice.getStepAttr());
}

Value SliceHoister::cutOperand(Value value) {
  GraphBuilder g(builder, slice);
  if (getRank(value) == 0)
    return value;
  const Size width = getSize(value, -1);
  const Value matrix = g.reshape(value, {hasRows(value) ? rows : 1, width});
  if (cutsColumns)
    return width == 1 ? matrix : cut(matrix, 1);
  if (!hasRows(value))
    return matrix;
  SmallVector<Size> sizes = leading;
  sizes.push_back(width);
  const Value some = cut(g.reshape(value, sizes), slice.getAxis());
  return g.reshape(
      some, {getNumElements(ArrayRef(getSizes(some)).drop_back()), width});
}

Value SliceHoister::rebuild(Value value, int depth) {
  if (!leadsToGemm(value, depth))
    return cutOperand(value);
  Operation *op = value.getDefiningOp();
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    return rebuild(reshape.getX(), depth + 1);
  SmallVector<Value> operands = op->getOperands();
  if (auto gemm = dyn_cast<MatmulOp>(op); gemm && cutsColumns)
    operands[1] =
        cut(operands[1], getRank(operands[1]) - 1 - gemm.getTransposeRhs());
  else if (gemm)
    operands[0] = cutOperand(operands[0]);
  else
    for (Value &operand : operands)
      operand = rebuild(operand, depth + 1);
  SmallVector<Size> sizes = getSizes(slice.getResult());
  const Size width = sizes.pop_back_val();
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(
      getTensorType({getNumElements(sizes), width}, getElementType(value)));
  return copy->getResult(0);
}

void SliceHoister::run() {
  if (columns == 1 || isEmpty(slice) || !leadsToGemm(slice.getX(), 0))
    return;
  const Value matrix = rebuild(slice.getX(), 0);
  slice.replaceAllUsesWith(GraphBuilder(builder, slice)
                               .reshape(matrix, getSizes(slice.getResult())));
  // The next slice must find the new chain with no other user.
  llvm::SetVector<Operation *> dead;
  for (dead.insert(slice); !dead.empty();) {
    Operation *op = dead.pop_back_val();
    if (!op || !isOpTriviallyDead(op))
      continue;
    for (const Value operand : op->getOperands())
      dead.insert(operand.getDefiningOp());
    op->erase();
  }
}

/// Slices that cut alike move together or not at all, so that a student's rows
/// and a teacher's stay side by side.
static void hoistSlices(Block &block) {
  const auto describe = [](SliceOp slice) {
    return std::pair(getTensorType(getSizes(slice.getX()),
                                   Float32Type::get(slice.getContext())),
                     slice->getPropertiesAsAttribute());
  };
  DenseSet<std::pair<Type, Attribute>> stuck;
  for (const SliceOp slice : block.getOps<SliceOp>())
    if (SliceHoister(slice).isStuck())
      stuck.insert(describe(slice));
  for (Operation &op : llvm::make_early_inc_range(block))
    if (auto slice = dyn_cast<SliceOp>(op);
        slice && !stuck.contains(describe(slice)))
      SliceHoister(slice).run();
}

namespace {

struct HoistSlicesPass : impl::HoistSlicesPassBase<HoistSlicesPass> {
  void runOnOperation() override {
    if (failed(enterPass(getOperation(), Form::Sized, getArgument())))
      return signalPassFailure();
    if (!getOptions(getOperation()).getAcrossOps())
      return;
    for (Entry entry : getEntries(getOperation())) {
      if (entry.isDifferentiated())
        continue;
      hoistSlices(entry.forward.front());
    }
  }
};

} // namespace
} // namespace mlir::gf
