#pragma once

#include "dialect/Kernel/KernelOps.h"
#include "passes/Fusion/IndexSpace.h"

#include "llvm/ADT/SetVector.h"

namespace mlir::gf {

/// Builds one gf.kernel. Asked for an element of a graph value, it builds the
/// scalar ops that compute it, back to the tensors that are in memory:
///
///     element(mul(slice(h), b), 64 * r + c)
///       = mulf(load h[128 * r + c + 64], load b[c])
///
/// Elements are named by their row-major offset, so a reshape costs nothing.
class KernelBuilder {
public:
  /// The kernel's results are `outputs`, and then tensors of `scratch` types.
  /// `pitches` are those of Fusion.
  KernelBuilder(OpBuilder &outer, Location loc, ArrayRef<Value> outputs,
                TypeRange scratch, std::function<bool(Value)> isLoaded,
                const DenseMap<Value, int64_t> *pitches = nullptr);

  template <class Op, class... Args>
  Op create(Args &&...args) {
    return Op::create(builder, kernel.getLoc(), std::forward<Args>(args)...);
  }

  /// The kernel's argument for `value`, which becomes an input if it is new.
  Value getTensor(Value value);

  /// Gives `region` a block with an index argument for each of `extents`, and
  /// then `others`. It yields what `fill`, given the indices, returns.
  using Fill = function_ref<SmallVector<Value>(ArrayRef<AffineExpr>, Block &)>;
  void buildRegion(Region &region, ArrayRef<Size> extents, TypeRange others,
                   Fill fill);
  /// A region that yields the element of `value` at its one argument.
  void buildLookup(Region &region, Value value);

  /// Where `guard` is false the element is unspecified, and nothing is loaded.
  Value element(Value value, AffineExpr offset, Value guard = {});
  /// Provides an element for the rest of the current region.
  void setElement(Value value, AffineExpr offset, Value scalar);
  void store(Value value, AffineExpr offset, Value scalar);
  Value constant(double value, Type type);
  Value round(Value scalar, Type elementType);
  Value toInteger(AffineExpr expr, Type type);

  /// Values with one element for each row of a row kernel or of a tile, once
  /// they are known.
  DenseMap<Value, Value> rowTotals;
  /// In the epilogue of a product that is ragged in M: its row's group.
  struct KnownGroup {
    Value offsets;
    AffineExpr row, group;
  } knownGroup;

  /// Tidies the scalar code, and names the kernel after what it computes.
  KernelOp finish(StringRef kind, ArrayRef<Operation *> leaders,
                  ArrayRef<std::string> notes);

private:
  /// An offset, taken apart around one axis.
  struct Position {
    AffineExpr outer, along, inner;
  };
  Position locate(Value value, int64_t axis, AffineExpr offset) const;
  AffineExpr getOffset(Value value, int64_t axis, Position position) const;
  AffineExpr getBroadcastOffset(Value operand, Value result,
                                AffineExpr offset) const;

  Type getStoredType(Value value) const;
  /// Where the element at a row-major offset lies in `value`'s memory.
  std::pair<AffineMap, SmallVector<Value>> bindStored(Value value,
                                                      AffineExpr offset) const;

  Value compare(Value lhs, int64_t rhs, StringRef predicate);
  Value both(Value guard, Value condition);
  Value toIndex(AffineExpr expr);

  Value compute(Operation *op, AffineExpr offset, Value guard);
  Value computePointwise(Operation *op, AffineExpr offset, Value guard);
  Value computeReduction(Operation *op, AffineExpr offset, Value guard);
  Value computeGroup(GroupOfRowOp op, AffineExpr offset, Value guard);
  Value computeGather(Value source, int64_t axis, Position position,
                      Value index, Value guard);
  Value computePiece(Value piece, int64_t axis, Position position,
                     int64_t start, int64_t step, Value guard, Value otherwise);

  OpBuilder builder;
  KernelOp kernel;
  IndexSpace space;
  std::function<bool(Value)> isLoaded;
  const DenseMap<Value, int64_t> *pitches;
  DenseMap<Value, Value> tensors;
  DenseMap<std::tuple<Value, AffineExpr, Value>, Value> elements;
  llvm::SetVector<Location> sources;
};

/// A kernel that copies `tensor`.
KernelOp buildCopyKernel(OpBuilder &builder, Value tensor, StringRef note);

} // namespace mlir::gf
