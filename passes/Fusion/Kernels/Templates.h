// Builds the regions of each kernel template from a fusion. A failure comes
// with an error.
#pragma once

#include "passes/Fusion/Epilogue.h"
#include "passes/Fusion/Kernels/KernelBuilder.h"

namespace mlir::gf {

struct BuiltKernel {
  KernelOp kernel;
  /// The graph values that the kernel's first results hold.
  SmallVector<Value> outputs;
};

FailureOr<BuiltKernel> buildRowKernel(FusionOp fusion, const Pitches &pitches);
FailureOr<BuiltKernel> buildTiledKernel(FusionOp fusion, const Pitches &pitches,
                                        const FusionOptions &options);
FailureOr<BuiltKernel> buildChainKernel(FusionOp fusion,
                                        const Pitches &pitches);
FailureOr<BuiltKernel> buildSortKernel(SortByKeyOp sort, const Pitches &pitches,
                                       const FusionOptions &options);

/// Computes each piece of `values` at one of a row's `columns`, and then stores
/// those that `isStored` accepts. With every load ahead of every store, a
/// result may take the memory of an input.
void buildStores(KernelBuilder &k, ArrayRef<std::pair<Value, Pieces>> values,
                 const Index &row, const Index &column, const Size &columns,
                 function_ref<bool(Value)> isStored);

} // namespace mlir::gf
