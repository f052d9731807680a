#pragma once

#include "dialect/Kernel/KernelOps.h"
#include "passes/Fusion/Kernels/IndexSpace.h"

#include "llvm/ADT/SetVector.h"

namespace mlir::gf {

/// For each value in memory whose rows are padded, the elements from one row to
/// the next.
using Pitches = DenseMap<Value, int64_t>;

/// Builds one gfk.kernel. Asked for an element of a graph value, it builds the
/// scalar ops that compute it, back to the tensors that are in memory:
///
///     element(mul(slice(h), b), {r, c})
///       = mulf(load h[128 * r + c + 64], load b[c])
///
/// Coordinates go through each op's indexing map, and only a load or a store
/// flattens them.
class KernelBuilder {
public:
  /// Inserts a kernel before `place`. Its results are `outputs`, and then
  /// tensors of `scratch` types.
  KernelBuilder(Operation *place, ArrayRef<Value> outputs, TypeRange scratch,
                std::function<bool(Value)> isLoaded, const Pitches &pitches);

  template <class Op, class... Args>
  Op create(Args &&...args) {
    return Op::create(builder, kernel.getLoc(), std::forward<Args>(args)...);
  }
  SizeAttr getSizeAttr(const Size &size) {
    return SizeAttr::get(builder.getContext(), size);
  }

  /// The kernel's argument for `value`, which becomes an input if it is new.
  Value getTensor(Value value);

  /// Gives `region` a block with an index argument for each of `extents`, and
  /// then `others`. It yields what `fill`, given the indices, returns.
  using Fill = function_ref<SmallVector<Value>(ArrayRef<Index>, Block &)>;
  void buildRegion(Region &region, ArrayRef<Size> extents, TypeRange others,
                   Fill fill);
  /// A region that yields the element of `value` at its one argument.
  void buildLookup(Region &region, Value value);

  // A kernel template walks rows and columns, whatever shape its values have.
  // So these name an element by its row-major offset.

  Value elementAt(Value value, const Index &offset);
  Value elementAt(Value value, const Coordinates &at) {
    return element(value, at, {});
  }
  /// Provides an element for the rest of the current region.
  void setElement(Value value, const Index &offset, Value scalar);
  void store(Value value, const Index &offset, Value scalar);

  IndexSpace &getSpace() { return space; }
  std::pair<Index, Index> split(const Index &index, const Size &divisor) {
    return space.split(index, divisor);
  }
  Value constant(double value, Type type);
  Value round(Value scalar, Type elementType);
  Value toInteger(const Index &index, Type type);

  /// Values with one element for each row of a row kernel or of a tile, once
  /// they are known. A chain's scores are among them, each at its one position.
  DenseMap<Value, Value> rowTotals;
  /// In the epilogue of a GEMM that is ragged in M: its row's group.
  struct KnownGroup {
    Value offsets;
    Index row, group;
  } knownGroup;

  /// Counts `op` among what the kernel computes.
  void addSource(Operation *op);
  /// Tidies the scalar code, and names the kernel after what it computes.
  /// Fails, with an error, if an element was needed that the kernel cannot
  /// have.
  FailureOr<KernelOp> finish(StringRef kind, ArrayRef<Attribute> notes,
                             ArrayRef<Operation *> unnamedSources = {});

private:
  struct Key {
    Value value;
    Index offset;
    Value guard;

    bool operator==(const Key &) const = default;
  };
  struct HashKey {
    size_t operator()(const Key &key) const {
      return llvm::hash_combine(key.value, key.offset.hash(), key.guard);
    }
  };
  /// An operand's element, which exists only where `inside` is null or true.
  struct Access {
    Coordinates at;
    Value inside;
  };

  /// Where `guard` is false the element is unspecified, and nothing is loaded.
  Value element(Value value, const Coordinates &at, Value guard);
  Type getStoredType(Value value) const;
  std::pair<AffineMap, SmallVector<Value>> bindStored(Value value,
                                                      const Coordinates &at);

  // In Elements.cpp.
  Value compare(Value lhs, int64_t rhs, StringRef predicate);
  Value both(Value guard, Value condition);
  std::optional<Index> unplace(const AxisMap &entry, const Index &position,
                               const Size &length, Value &inside);
  std::optional<Access> follow(OpOperand &use, const Coordinates &at);
  Value compute(Operation *op, const Coordinates &at, Value guard);
  Value computePointwise(Operation *op, const Coordinates &at, Value guard);
  Value computeReduction(Operation *op, const Coordinates &at, Value guard);
  Value computeMove(Operation *op, const Coordinates &at, Value guard);
  Value computeGather(Operation *op, const Coordinates &at, Value guard);
  Value computeGroup(GroupOfRowOp op, const Index &row, Value guard);

  OpBuilder builder;
  KernelOp kernel;
  IndexSpace space;
  std::function<bool(Value)> isLoaded;
  const Pitches &pitches;
  DenseMap<Value, Value> tensors;
  std::unordered_map<Key, Value, HashKey> elements;
  llvm::SetVector<Operation *> sources;
  /// The first op whose element was needed, but is neither in memory nor
  /// computable.
  Operation *unavailable = nullptr;
};

/// A kernel before `place` that copies `tensor`.
KernelOp buildCopyKernel(Operation *place, Value tensor, StringRef note);

} // namespace mlir::gf
