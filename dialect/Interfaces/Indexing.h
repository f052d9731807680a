// Which elements of an operand one element of an op's result needs. A map has
// an entry for each axis of the operand:
//
//   transpose x permutation[1, 0]        {read(1), read(0)}
//   slice x axis(1) start(4) step(2)     {read(0), read(1, 4, 2)}
//   sum x axes[1]                        {read(0), whole()}
//   gather source, index                 {indexed(), read(1)}   for the source
//
// A reshape has no map: it keeps each element's place in row-major order.
#pragma once

#include "dialect/Types/Size.h"

#include "mlir/IR/Value.h"

namespace mlir::gf {

struct AxisMap {
  enum class Kind : uint8_t {
    /// The operand's position is `start + step *` the result's.
    Read,
    /// The result's position is `start + step *` the operand's. Elsewhere the
    /// operand gives nothing.
    Placed,
    /// The axis has one position, which every position of the result needs.
    Broadcast,
    /// Any position may be needed.
    Whole,
    /// The op's last operand holds the position.
    Indexed,
  };

  Kind kind;
  /// For `Read` and `Placed`.
  int64_t resultAxis = 0;
  Size start = 0;
  int64_t step = 1;

  static AxisMap read(int64_t resultAxis, Size start = 0, int64_t step = 1) {
    return {Kind::Read, resultAxis, std::move(start), step};
  }
  static AxisMap placed(int64_t resultAxis, Size start, int64_t step) {
    return {Kind::Placed, resultAxis, std::move(start), step};
  }
  static AxisMap whole() { return {Kind::Whole}; }
  static AxisMap indexed() { return {Kind::Indexed}; }

  bool operator==(const AxisMap &) const = default;
};

using IndexingMap = SmallVector<AxisMap, 4>;

/// Each axis of `operand` is the same axis of the result.
IndexingMap getIdentityMap(Value operand);
/// The same, but for `axis`, which counts from the end if it is negative.
IndexingMap getIdentityMapExcept(Value operand, int64_t axis, AxisMap entry);
/// `operand` is broadcast to its op's result, as in NumPy.
IndexingMap getBroadcastMap(OpOperand &operand);
/// `axes` of `operand` are reduced.
IndexingMap getReductionMap(Value operand, ArrayRef<int64_t> axes,
                            bool keepDims);

/// The map of any operand of any op. For an op that has none, every axis is
/// `Whole`.
IndexingMap getIndexingMap(OpOperand &operand);

inline bool hasAxisOfKind(const IndexingMap &map, AxisMap::Kind kind) {
  return llvm::any_of(map,
                      [&](const AxisMap &axis) { return axis.kind == kind; });
}

} // namespace mlir::gf
