#pragma once

#include "lib/Plan/KernelContext.h"
#include "lib/Target/CUDA/Gemm.h"
#include "lib/Target/CUDA/Runs.h"

#include "llvm/ADT/SetVector.h"

namespace mlir::gf {

/// The runs of a GEMM's `epilogue` or `maximum`.
RunAnalysis analyseEpilogue(GemmOp op, Region &region);

/// About how many instructions the epilogue takes for each column.
int64_t estimateInstructions(GemmOp op);

/// How a GEMM's epilogue would run on accumulators in registers, with TMA
/// moving its tiles in boxes.
struct Boxes {
  /// Where a load or a store is among the words of its thread's two columns.
  struct Place {
    int firstWord;
    int64_t columnStride, inColumn;
  };

  std::string whyNone; ///< Empty if the rest holds.
  gradfuse::cuda::RegisterBody body;
  DenseMap<Operation *, Place> places;
  /// For a store that adds to what its tensor holds, the other term. L2 does
  /// the load and the addition, which are then `absorbed`.
  DenseMap<Operation *, Value> addends;
  DenseSet<Operation *> absorbed;
  /// The loads that depend on the column and not on the row, such as a bias's.
  llvm::SetVector<Operation *> columnLoads;
};

Boxes findBoxes(GemmOp op, const KernelContext &context);

} // namespace mlir::gf
