#include "passes/Support/Heads.h"

#include "dialect/Graph/Signature.h"

namespace mlir::gf {

bool isRowLocal(OpOperand &use, const Size &rows) {
  Operation *op = use.getOwner();
  return op->getNumResults() != 0 && !isa<MatmulOp>(op) &&
         rows.divides(getSharedRows(use));
}

/// Whether the op that has `use` leaves only a few values of each row.
static bool condenses(OpOperand &use) {
  Operation *op = use.getOwner();
  if (auto slice = dyn_cast<SliceOp>(op))
    return slice.getAxis() == getRank(slice) - 1 &&
           getSize(slice.getResult(), -1).isStaticAtMost(kMaxUnrolledTerms) &&
           !getSize(slice.getX(), -1).isStaticAtMost(kMaxUnrolledTerms << 4);
  return hasReducer(op) || op->hasTrait<Sorts>() ||
         hasAxisOfKind(getIndexingMap(use), AxisMap::Kind::Indexed);
}

llvm::SetVector<Value> followRows(MatmulOp gemm) {
  const Size rows = getSize(gemm.getResult(), 0);
  llvm::SetVector<Value> values;
  values.insert(gemm);
  for (size_t i = 0; i < values.size(); ++i)
    for (OpOperand &use : Value(values[i]).getUses())
      if (isSamePosition(use) || (isRowLocal(use, rows) && !condenses(use)))
        values.insert(use.getOwner()->getResult(0));
  return values;
}

bool isWidening(MatmulOp gemm) {
  return !gemm.getOffsets() && !gemm.getTransposeLhs() &&
         getSize(gemm.getResult(), 1).getHint() >
             getSize(gemm.getLhs(), 1).getHint();
}

/// A head's gradients may have been moved to forward. They keep its origin.
static bool isOwnGradient(Operation *op, MatmulOp head) {
  const auto sharesOperand = [&](Value operand) {
    return llvm::is_contained(head->getOperands(), operand);
  };
  return haveSameOrigin(op, head) && isa<MatmulOp>(op) &&
         llvm::any_of(op->getOperands(), sharesOperand);
}

Operation *findWholeReader(MatmulOp gemm) {
  const Size rows = getSize(gemm.getResult(), 0);
  Operation *first = nullptr;
  for (const Value value : followRows(gemm)) {
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      const bool isAllowed =
          isa<func::ReturnOp>(user)
              ? isSavedResult(cast<func::FuncOp>(user->getParentOp()),
                              use.getOperandNumber())
              : isSamePosition(use) || isRowLocal(use, rows) ||
                    hasReducer(user) || isOwnGradient(user, gemm);
      if (!isAllowed && (!first || user->isBeforeInBlock(first)))
        first = user;
    }
  }
  return first;
}

bool isGradientInForward(MatmulOp head) {
  return llvm::any_of(followRows(head), [](Value value) {
    return llvm::any_of(value.getUsers(), llvm::IsaPred<MatmulOp>);
  });
}

} // namespace mlir::gf
