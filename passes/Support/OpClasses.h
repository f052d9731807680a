// What the passes after differentiation know about primitives.
#pragma once

#include "dialect/Kernel/KernelOps.h"

#include "llvm/ADT/SetVector.h"

namespace mlir::gf {

/// A reduction of at most this many terms is written out term by term.
constexpr int64_t kMaxUnrolledTerms = 32;

/// For gf.sum and gf.max: the axes, sorted, and the terms behind one result.
SmallVector<int64_t> getReducedAxes(Operation *op);
Size getReducedSize(Operation *op);
/// Nothing unless `op` is gf.sum, gf.max or gf.softmax_stats.
std::optional<Reducer> getReducer(Operation *op);

/// Whether one thread can compute any one element of the result on its own,
/// which lets every consumer do so in place of a load.
bool isElemental(Operation *op);

/// Whether the result's element at each position needs only `use`'s element at
/// that position, counted in row-major order.
bool isSamePosition(OpOperand &use);

/// `start`, and the values that follow from it position by position.
llvm::SetVector<Value> followPositions(Value start);

/// The most equal blocks into which `use` and its owner's results can be cut,
/// along their leading axes, so that block i needs only block i.
Size getSharedRows(OpOperand &use);

/// The largest size that divides both.
Size getCommonDivisor(Size lhs, Size rhs);

/// Whether `use` is reduced along its last axis alone, to one value a row.
bool isReducedAlongColumns(OpOperand &use);

/// Whether `product` is a projection to more columns than it reads, which only
/// reductions along those columns ever see. Its result need never exist whole.
bool isRowLossGemm(MatmulOp product);
/// For such a product: whether its gradients have been moved to stand with it.
bool isGradientInForward(MatmulOp product);

/// A product that is computed again keeps its location and its type.
inline bool isCopyOf(MatmulOp copy, MatmulOp original) {
  return copy.getLoc() == original.getLoc() &&
         copy.getType() == original.getType() &&
         copy.getTransposeLhs() == original.getTransposeLhs() &&
         !copy.getOffsets() == !original.getOffsets();
}

Value stripReshapes(Value value);
/// Looks through the compiler's conversions, and so through their roundings.
Value stripConverts(Value value);
/// Looks through conversions that change no value.
Value stripWidening(Value value);

/// The value of every element, if `value` is such a float constant.
std::optional<double> matchNumber(Value value);

inline bool isSameAlongRow(Value value) {
  return getRank(value) == 0 || getSize(value, -1) == 1;
}
inline int64_t getTypicalElements(Value tensor) {
  return getTypicalValue(getNumElements(tensor));
}
inline int64_t getTypicalBytes(Value tensor) {
  return getTypicalElements(tensor) * getElementBytes(tensor);
}
inline bool isEmpty(Value tensor) { return getNumElements(tensor).factor == 0; }
inline int64_t getNumColumns(Value tensor) {
  return getSize(tensor, -1).factor;
}

/// Replaces each op of these kinds by its operand.
template <class... IdentityOps>
void eraseIdentities(Operation *root) {
  root->walk([](Operation *op) {
    if (!isa<IdentityOps...>(op))
      return;
    op->replaceAllUsesWith(op->getOperands());
    op->erase();
  });
}

void eraseDeadOps(Block &block);

} // namespace mlir::gf
