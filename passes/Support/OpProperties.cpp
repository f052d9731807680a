#include "passes/Support/OpProperties.h"

#include "dialect/Graph/Builder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::gf {

bool canStandInGraph(Operation *op) {
  return isa<GraphOpInterface, LaunchOpInterface, FusionOp>(op) ||
         (op->hasTrait<OpTrait::IsTerminator>() &&
          (isa<func::ReturnOp>(op) || !isa<func::FuncOp>(op->getParentOp())));
}

SmallVector<int64_t> getReducedAxes(Operation *op) {
  SmallVector<int64_t> axes(cast<ReductionOpInterface>(op).getAxes());
  llvm::sort(axes);
  return axes;
}

Size getReducedSize(Operation *op) {
  Size size = 1;
  for (const int64_t axis : cast<ReductionOpInterface>(op).getAxes())
    size = size * getSize(op->getOperand(0), axis);
  return size;
}

bool isContraction(Operation *op) {
  return isa<LinearOpInterface>(op) && !isa<PointwiseOpInterface>(op) &&
         !op->hasTrait<MovesElements>() &&
         hasAxisOfKind(getIndexingMap(op->getOpOperand(0)),
                       AxisMap::Kind::Whole);
}

bool isReducedAlongColumns(OpOperand &use) {
  Operation *op = use.getOwner();
  if (auto pick = dyn_cast<GatherAlongOp>(op))
    return &use == &pick.getSourceMutable() && isFloat(pick) &&
           getSize(pick.getResult(), -1) == 1;
  return hasReducer(op) && getRank(use.get()) > 0 &&
         getIndexingMap(use) ==
             getIdentityMapExcept(use.get(), -1, AxisMap::whole());
}

bool isElemental(Operation *op) {
  if (isa<ReductionOpInterface>(op))
    return getReducedSize(op).isStaticAtMost(kMaxUnrolledTerms);
  if (auto constant = dyn_cast<ConstantOp>(op))
    return constant.getValue().isSplat() || constant.getValue().empty();
  return op->hasTrait<Elemental>() && !op->hasTrait<Stored>();
}

/// The elemental ops that compute `value`, and the other ops that those read.
/// Nothing if there are many.
static llvm::SetVector<Operation *> findShortSlice(Value value) {
  constexpr size_t kMaxOps = 128;
  llvm::SetVector<Operation *> ops;
  const auto visit = [&](Value each) {
    if (Operation *op = each.getDefiningOp(); op && !isa<ConstantOp>(op))
      ops.insert(op);
  };
  visit(value);
  for (size_t i = 0; i < ops.size(); ++i) {
    if (ops.size() > kMaxOps)
      return {};
    if (isElemental(ops[i]) || isa<LookupOp>(ops[i]))
      llvm::for_each(ops[i]->getOperands(), visit);
  }
  return ops;
}

static bool unpacks(Operation *op) {
  return isa<FieldOp, UnpackOp>(op) ||
         (op->hasTrait<Converts>() &&
          isStorage(getElementType(op->getOperand(0))));
}

bool isUnpacked(Value value) {
  const llvm::SetVector<Operation *> ops = findShortSlice(value);
  return llvm::any_of(ops, unpacks) && llvm::all_of(ops, isElemental);
}

bool readsPacked(Value value) {
  return llvm::any_of(findShortSlice(value), unpacks);
}

bool needsOperandsInMemory(Operation *op) {
  return isa<ChunksOp>(op) || (op->hasTrait<OpTrait::IsTerminator>() &&
                               !isa<FusionOp>(op->getParentOp()));
}

bool isChain(Operation *op) {
  if (auto fusion = dyn_cast<FusionOp>(op))
    return llvm::any_of(*fusion.getBody(),
                        [](Operation &each) { return isChain(&each); });
  return isa<WeighOp, SoftmaxWeighOp>(op);
}

bool isRowMember(Operation *op) {
  return isa<IndexingOpInterface>(op) && !isElemental(op) &&
         !op->hasTrait<HasEpilogue>();
}

bool isSamePosition(OpOperand &use) {
  Operation *op = use.getOwner();
  return (broadcasts(op) || isa<ReshapeOp>(op)) &&
         getNumElements(use.get()) == getNumElements(op->getResult(0));
}

bool isSameMatrixPosition(OpOperand &use) {
  if (!isSamePosition(use))
    return false;
  const Value result = use.getOwner()->getResult(0);
  return getRank(result) >= 2 && getRank(use.get()) >= 2 &&
         getSize(result, -1) == getSize(use.get(), -1) &&
         getSize(result, -2) == getSize(use.get(), -2);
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
  if (isSamePosition(use))
    return getNumElements(use.get());
  Operation *op = use.getOwner();
  if (!isa<IndexingOpInterface>(op))
    return 1;
  const SmallVector<Size> own = getSizes(use.get());
  const SmallVector<Size> result = getSizes(op->getResult(0));
  const size_t added = broadcasts(op) ? result.size() - own.size() : 0;
  if (getNumElements(ArrayRef(result).take_front(added)) != 1)
    return 1;
  Size rows = 1;
  for (auto [axis, entry] : llvm::enumerate(getIndexingMap(use))) {
    if (entry != AxisMap::read(static_cast<int64_t>(axis + added)) ||
        own[axis] != result[axis + added])
      break;
    rows = rows * own[axis];
  }
  return rows;
}

bool isStridedView(Operation *op) {
  return op->hasTrait<View>() && isa<IndexingOpInterface>(op) &&
         !broadcasts(op);
}

TransposeOp findStoredTranspose(Value result) {
  for (Operation *user : result.getUsers()) {
    auto transpose = dyn_cast<TransposeOp>(user);
    if (isa<ReshapeOp>(user) && isSameMatrixPosition(user->getOpOperand(0)))
      transpose = findStoredTranspose(user->getResult(0));
    if (transpose && keepsLastAxis(transpose))
      return transpose;
  }
  return {};
}

Value undoTranspose(GraphBuilder &g, TransposeOp transpose, Value stored,
                    Value result) {
  return g.reshape(
      g.transpose(stored, invertPermutationVector(transpose.getPermutation())),
      getSizes(result));
}

void eraseIdentities(Operation *root,
                     function_ref<bool(Operation *)> isIdentity) {
  root->walk([&](Operation *op) {
    if (!isIdentity(op))
      return;
    op->replaceAllUsesWith(op->getOperands());
    op->erase();
  });
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

} // namespace mlir::gf
