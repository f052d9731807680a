// Fusion, one block at a time. Its steps, each in a file of its own:
//
//   CutColumns   on the CPU, slices the products that are gathered and summed
//   Legalize     rewrites reductions and sums into forms that a skeleton has
//   Pitches      pads the rows of wide values that would not be aligned
//   Epilogues    gives each product what can be computed from its tile
//   Materialize  picks the other values that are worth keeping in memory
//   Schedule     orders the kernels, and lets row kernels share a launch
//   BuildKernels writes each one's scalar regions
//
// An elemental op that is not kept in memory belongs to no kernel: each kernel
// that needs one of its elements computes it.
#pragma once

#include "lib/Target/CUDA/Gemm.h"
#include "passes/Support/OpClasses.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

#include <deque>

namespace mlir::gf {

struct FusionOptions {
  /// Off, no kernel mixes two of the user's ops.
  bool acrossOps = true;
  gradfuse::cuda::GemmOptions products;
};

/// How a value's columns follow from a kernel's: each of the kernel's columns
/// stands for `count` of the value's, which are adjacent or evenly spread.
struct Pieces {
  int64_t count = 1;
  bool interleaved = false;

  bool operator==(const Pieces &) const = default;
  /// The value's column for `piece` of `column`, of `columns` in the kernel.
  AffineExpr getColumn(AffineExpr column, int64_t piece,
                       int64_t columns) const {
    return interleaved ? column * count + piece : column + piece * columns;
  }
};

constexpr int64_t kMaxPieces = 4;
/// The most columns that one 16-byte access moves.
constexpr int64_t kAlignedColumns = 8;

/// A product's operand, read in place from `base`.
struct Matrix {
  Value base;
  LayoutAttr layout;
  Value gatherIndex; ///< Null unless the rows are gathered.
};

/// A tensor that a kernel loads.
struct Input {
  /// See getSharedRows; over every path from the kernel to the tensor.
  Size sharedRows;
  bool samePosition = true;
};
using Inputs = llvm::MapVector<Value, Input>;

/// One kernel, before it is built.
struct Group {
  enum class Kind : uint8_t { Rows, Gemm, Segments, Sort, Chunks };
  Kind kind = Kind::Rows;
  /// The row kernel's members in order, the product's parts, or the one op.
  SmallVector<Operation *> leaders;
  SmallVector<std::string> notes;

  // Products and segments.
  GemmOp::Properties product;
  SmallVector<Matrix> matrices;
  Value offsets;
  int64_t columns = 0;
  /// What can be computed from a tile of the leaders' results.
  llvm::MapVector<Value, Pieces> epilogue;
  llvm::SetVector<Value> epilogueStores;
  SmallVector<TileReduceOp> reductions;
  /// Null, or the largest value in each tile's row, made finite. Unlike the
  /// other reductions, it is known to the epilogue.
  TileReduceOp maximum{};

  // Rows.
  Size rows;
  DenseMap<Operation *, Inputs> memberInputs{};
};

/// What the steps hand to one another.
struct Fusion {
  Block &block;
  const FusionOptions &options;
  /// The gathers whose index is never poisoned.
  const DenseSet<Operation *> &cleanGathers;

  std::deque<Group> groups{};
  /// The kernel that writes a value.
  DenseMap<Value, Group *> writers{};
  /// The elemental values that are kept in memory.
  DenseSet<Value> kept{};
  /// Why, where the reason is a judgement of cost.
  DenseMap<Value, std::string> reasons{};
  /// The kept values whose kernel must not wait for company, since it frees a
  /// large buffer.
  DenseSet<Value> urgent{};
  /// The values that exist only inside an epilogue.
  DenseSet<Value> tileOnly{};
  /// The values that a kernel other than their writer reads.
  DenseSet<Value> escaping{};
  /// The elements from one row to the next in memory, where rows are padded.
  DenseMap<Value, int64_t> pitches{};

  bool isInMemory(Value value) const {
    Operation *op = value.getDefiningOp();
    return !op || !isElemental(op) || kept.contains(value);
  }
  /// A reshape is only another name for the memory of its operand.
  void keep(Value value) { kept.insert(stripReshapes(value)); }
  bool mayMix(Operation *lhs, Operation *rhs) const;
};

void cutColumns(Fusion &fusion);
void legalize(Fusion &fusion);
void choosePitches(Fusion &fusion);
LogicalResult formEpilogues(Fusion &fusion);
void chooseMaterialized(Fusion &fusion);
SmallVector<Group *> schedule(Fusion &fusion);
void buildKernels(Fusion &fusion, ArrayRef<Group *> order);

/// The rows that a member of a row kernel would have in a kernel of its own.
Size getNaturalRows(Operation *member);

/// The operands and sizes of the product whose parts are `group.leaders`.
void analyseGemm(const Fusion &fusion, Group &group);
/// The terms of gf.product_sum, or a product as its own only term.
SmallVector<MatmulOp> getTerms(Operation *product);
/// Reads a product's columns as `pieces` parts.
void splitGemm(Group &group, Pieces pieces);
gradfuse::cuda::TileChoice chooseTile(const Fusion &fusion, const Group &group,
                                      int epilogueBytes);

} // namespace mlir::gf
