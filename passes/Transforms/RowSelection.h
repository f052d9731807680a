#pragma once

#include "dialect/Graph/Builder.h"

namespace mlir::gf {

/// Some of a matrix's rows, or all of them in another order: a slice of leading
/// axes, or a gather that names each row once. A null one takes the rows as
/// they are.
class RowSelection {
public:
  RowSelection() = default;
  /// The first `rowAxes` of the slice's operand are the rows.
  RowSelection(SliceOp slice, size_t rowAxes);
  /// Null unless the gather names each row exactly once.
  static RowSelection ofPermutation(GatherOp gather);

  explicit operator bool() const { return slice || gather; }
  bool operator==(const RowSelection &other) const;
  bool dropsRows() const { return slice != nullptr; }
  /// How many it takes of `rows`.
  Size countRows(const Size &rows) const;

  /// The rows that it takes, in any shape.
  Value apply(GraphBuilder &g, Value matrix) const;
  /// The transpose of that: a matrix with zeros in the rows that it drops.
  Value undo(GraphBuilder &g, Value matrix) const;
  /// `value` in the rows that it takes, and zeros in the others.
  Value mask(GraphBuilder &g, Value value) const;

private:
  // Ops are handles, whose accessors are not const.
  mutable SliceOp slice;
  mutable GatherOp gather;
  SmallVector<Size> before, after;
};

} // namespace mlir::gf
