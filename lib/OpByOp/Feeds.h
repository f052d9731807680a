// Which elements of its operands go into one element of a primitive's result.
#pragma once

#include "lib/OpByOp/PlainProgram.h"

namespace gradfuse {

/// A box of one operand's elements.
struct Feed {
  unsigned operand = 0;
  std::vector<int64_t> shape;
  /// By axis. The ends are not in the box.
  std::vector<int64_t> begins, ends;

  /// Calls `visit(begin, end)` for each run of the box's row-major positions,
  /// in order, for as long as it gives true.
  void forEachRun(llvm::function_ref<bool(int64_t, int64_t)> visit) const;
};

/// `getIntegers` gives an operand that holds indices, offsets or a mask.
std::vector<Feed>
findFeeds(mlir::OpResult result, int64_t position, const BoundSizes &sizes,
          llvm::function_ref<const Tensor &(mlir::Value)> getIntegers);

/// From a row-major position to one along each axis.
std::vector<int64_t> toIndex(int64_t position, llvm::ArrayRef<int64_t> shape);

/// An element of a dense host tensor.
double readElement(const Tensor &tensor, int64_t position);

} // namespace gradfuse
