// A chain is a kernel of GEMMs whose left operands are pointwise functions of
// other GEMMs' tiles. Attention is one, and its backward is two:
//
//   S = Q K^T                O = softmax(S) V
//   S, dP = dO V^T           dQ = dS K
//   S^T, dP^T                dK = dS^T Q,  dV = P^T dO
#pragma once

#include "dialect/Kernel/ChainOps.h"
#include "passes/Fusion/Fusion.h"
#include "passes/Fusion/Kernels/IndexSpace.h"

namespace mlir::gf {

/// The ops of one kernel. Each of `weighs` has its weights, or its logits, as
/// its first operand, and its values as the second.
struct Chain {
  SmallVector<Operation *, 2> weighs;
  SmallVector<ScoresOp, 2> scores;

  /// Finds the scores behind `weighs`.
  static Chain of(ArrayRef<Operation *> weighs);
  static Chain of(FusionOp fusion);

  /// Whether one `gfk.chain` can compute it.
  bool fitsKernel() const;
  bool isTransposed() const;
  /// Whether a third weigh sums the second one's weights the other way.
  bool hasCrosswise() const { return weighs.size() == 3; }
  Value getWeights() const { return weighs.front()->getOperand(0); }
  /// In the order of `gfk.chain`.
  SmallVector<OpOperand *> getMatrices() const;
};

/// The operands of a weigh that have an element for each score.
SmallVector<OpOperand *, 2> getWeightOperands(Operation *weigh);

/// Whether `use` passes a function of scores on to its owner's result.
bool carriesScores(OpOperand &use);

/// Matrices that are read in place from `base`, through views.
struct MatrixView {
  Value matrices, base;
  int64_t rowStride = 0;

  /// Looks through as many views as leave rows that are dense and aligned.
  static MatrixView of(Value matrices);
  /// The offset in `base` of the matrix at `batch`, which is broadcast.
  Index findStart(IndexSpace &space, ArrayRef<Index> batch) const;
};

/// What must be in memory for the chain in `fusion`.
SmallVector<Value> getMatrixBases(FusionOp fusion);

/// Afterwards only chains that fit a kernel use the functions of gfk.scores.
void legalizeChains(Block &block);

} // namespace mlir::gf
