// Builds a reduction over any axes from those that a kernel template has.
#pragma once

#include "dialect/Graph/Builder.h"
#include "passes/Fusion/Fusion.h"

namespace mlir::gf {

/// Offsets that cut each of `outer` runs of `length` rows into `parts`, each a
/// whole number of tiles.
Value buildEvenCuts(GraphBuilder &g, const Size &outer, const Size &length,
                    int64_t parts);

class ReductionLegalizer {
public:
  ReductionLegalizer(Block &block, const TargetInfo &target);

  /// Whether a row kernel can take `op`, which has a reducer, as it is.
  bool isLegal(Operation *op) const;
  /// The results of `op`, in f32 and in any shape.
  SmallVector<Value> rebuild(GraphBuilder &g, Operation *op) const;

private:
  /// An operand, taken as three axes of which the middle one is reduced.
  struct Shape {
    Size outer, length, inner;
  };

  bool isDwarfed(const Size &terms) const;
  int64_t countParts(const Shape &shape) const;
  Value reduceMiddle(GraphBuilder &g, ReducerAttr reducer, Value x,
                     const Shape &shape) const;
  Value reduceAxes(GraphBuilder &g, ReducerAttr reducer, Value x,
                   ArrayRef<int64_t> axes) const;

  const TargetInfo &target;
  /// The numbers of elements that the graph's dynamic tensors have.
  llvm::SetVector<SizeAttr> volumes;
};

} // namespace mlir::gf
