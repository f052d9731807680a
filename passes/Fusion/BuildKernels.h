// What the builders of the skeletons share.
#pragma once

#include "passes/Fusion/Fusion.h"
#include "passes/Fusion/KernelBuilder.h"

namespace mlir::gf {

struct BuiltKernel {
  KernelOp kernel;
  /// The graph values that the kernel's first results replace.
  SmallVector<Value> outputs;
};

BuiltKernel buildRowKernel(const Fusion &fusion, const Group &group,
                           OpBuilder &builder);

/// Computes each piece of `values` at one of a row's `columns`, and then stores
/// those that `isStored` accepts. With every load ahead of every store, a
/// result may take the memory of an input.
void buildStores(KernelBuilder &k, ArrayRef<std::pair<Value, Pieces>> values,
                 AffineExpr row, AffineExpr column, int64_t columns,
                 function_ref<bool(Value)> isStored);

} // namespace mlir::gf
