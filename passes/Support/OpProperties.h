// What the passes work out from ops' interfaces and traits.
#pragma once

#include "dialect/Graph/Matchers.h"
#include "dialect/Graph/Origin.h"
#include "dialect/Kernel/KernelOps.h"

#include "llvm/ADT/SetVector.h"

namespace mlir::gf {

class GraphBuilder;

/// A reduction of at most this many terms is written out term by term.
constexpr int64_t kMaxUnrolledTerms = 32;

/// Whether `op` may stand in a function that has no calls.
bool canStandInGraph(Operation *op);

// Reductions

/// Whether `op` has a reducer: a reduction, or gf.softmax_stats.
inline bool hasReducer(Operation *op) {
  return isa<ReductionOpInterface, SoftmaxStatsOp>(op);
}
/// For an op with the reduction interface: its axes, sorted, and the terms
/// behind one result.
SmallVector<int64_t> getReducedAxes(Operation *op);
Size getReducedSize(Operation *op);
/// Whether `op` is linear and sums over a whole axis, as a matmul does.
bool isContraction(Operation *op);
/// Whether `use` is reduced along its last axis alone, to one value a row.
/// Picking one of a row's floats counts as that.
bool isReducedAlongColumns(OpOperand &use);

// Where values live

/// Whether one thread can compute any one element of the result on its own,
/// which lets every consumer do so in place of a load.
bool isElemental(Operation *op);
inline bool isInMemory(Value value) {
  Operation *op = value.getDefiningOp();
  return !op || !isElemental(op);
}
/// Whether `value` is a few elemental ops on arguments, of which some are
/// packed. It is then larger than what it is computed from, and should never be
/// stored.
bool isUnpacked(Value value);
/// Whether a few ops make `value` of packed elements, whatever else they read.
bool readsPacked(Value value);
/// Whether `op` is a loop or ends a graph, and so cannot compute its operands.
bool needsOperandsInMemory(Operation *op);
/// Whether `op` ends a chain of GEMMs, or is a fusion that holds one.
bool isChain(Operation *op);
/// Whether a row kernel writes `op`'s results.
bool isRowMember(Operation *op);

// Positions

/// Whether the result's element at each position needs only `use`'s element at
/// that position, counted in row-major order.
bool isSamePosition(OpOperand &use);
/// Whether that holds, and the result's last two axes are those of `use` too.
bool isSameMatrixPosition(OpOperand &use);
/// `start`, and the values that follow from it position by position.
llvm::SetVector<Value> followPositions(Value start);
/// The most equal blocks into which `use` and its owner's results can be cut,
/// along their leading axes, so that block i needs only block i.
Size getSharedRows(OpOperand &use);
/// Whether `op` lines its operands up with its result as NumPy does.
inline bool broadcasts(Operation *op) {
  return isa<PointwiseOpInterface, BroadcastOp>(op);
}
/// Whether `op` only slices or reorders the axes of its operand.
bool isStridedView(Operation *op);
inline bool keepsLastAxis(TransposeOp op) {
  return getRank(op) > 0 && op.getPermutation().back() == getRank(op) - 1;
}
/// A transpose of a chain's `result` that the chain can store in its place, or
/// null. A reshape of the batch axes may stand between the two.
TransposeOp findStoredTranspose(Value result);
/// `result`, as a view of what `transpose` gave for it, which is `stored`.
Value undoTranspose(GraphBuilder &g, TransposeOp transpose, Value stored,
                    Value result);

// Values

inline bool isSameAlongRow(Value value) {
  return getRank(value) == 0 || getSize(value, -1) == 1;
}
inline int64_t getTypicalElements(Value tensor) {
  return getNumElements(tensor).getHint();
}
inline int64_t getTypicalBytes(Value tensor) {
  return getTypicalElements(tensor) * getElementBytes(tensor);
}
/// The last axis must be static.
inline int64_t getNumColumns(Value tensor) {
  return getSize(tensor, -1).getStatic();
}

/// Replaces each op that `isIdentity` accepts by its operand.
void eraseIdentities(Operation *root,
                     function_ref<bool(Operation *)> isIdentity);
void eraseDeadOps(Block &block);

} // namespace mlir::gf
