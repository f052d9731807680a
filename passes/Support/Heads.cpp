#include "passes/Support/Heads.h"

#include "dialect/Graph/Signature.h"

namespace mlir::gf {

static bool isRowLossUse(OpOperand &use) {
  Operation *user = use.getOwner();
  if (isa<func::ReturnOp>(user))
    return isSavedResult(cast<func::FuncOp>(user->getParentOp()),
                         use.getOperandNumber());
  if (isSamePosition(use))
    return true;
  if (getRank(use.get()) == 0)
    return false;
  const AxisMap::Kind columns = getIndexingMap(use).back().kind;
  return columns == AxisMap::Kind::Indexed ||
         (columns == AxisMap::Kind::Whole && hasReducer(user));
}

/// A head's gradients may have been moved to forward. They keep its origin.
static bool isOwnGradient(Operation *op, MatmulOp head) {
  const auto sharesOperand = [&](Value operand) {
    return llvm::is_contained(head->getOperands(), operand);
  };
  return haveSameOrigin(op, head) && isContraction(op) &&
         (hasReducer(op) || llvm::any_of(op->getOperands(), sharesOperand));
}

bool isHead(MatmulOp gemm) {
  if (gemm.getOffsets() || gemm.getTransposeLhs() ||
      getNumColumns(gemm) <= getNumColumns(gemm.getLhs()))
    return false;
  return llvm::all_of(followPositions(gemm), [&](Value value) {
    return llvm::all_of(value.getUses(), [&](OpOperand &use) {
      return isRowLossUse(use) || isOwnGradient(use.getOwner(), gemm);
    });
  });
}

bool isGradientInForward(MatmulOp head) {
  return llvm::any_of(followPositions(head), [](Value value) {
    return llvm::any_of(value.getUsers(), llvm::IsaPred<MatmulOp>);
  });
}

} // namespace mlir::gf
