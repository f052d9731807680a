// What can be computed from one tile of a GEMM or of a column reduction.
//
//   h = matmul(x, w)                    two pieces: its consumers read halves
//   a = mul(silu(h[:, :n]), h[:, n:])   one piece
//   d = sum(a * b, last axis)           a partial sum for each tile
//
// Nothing here knows an activation or a loss, only how ops index their
// operands.
#pragma once

#include "passes/Fusion/Gemm.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::gf {

/// The values that follow from a tile, and how their columns do.
using TileValues = llvm::MapVector<Value, Pieces>;

/// Which pieces `slice` takes one of, if it cuts the last axis in `count`.
std::optional<Pieces> matchPiece(SliceOp slice, int64_t count);
/// The pieces that `op` joins along the last axis, if they are few and equal.
std::optional<Pieces> matchJoinedPieces(Operation *op);

/// Nothing unless a tile is enough to compute `op`, whose operands are either
/// among `values` or do not depend on the tile at all.
std::optional<Pieces> getPieces(Operation *op, const TileValues &values);

/// A fusion with an epilogue, taken apart.
struct TiledFusion {
  /// A GEMM's parts, or a column reduction.
  SmallVector<Operation *> roots;
  Pieces rootPieces;
  /// Of one piece.
  Size columns = 0;
  TileValues values;
  SmallVector<MaterializeOp> stores;
  /// Along rows. Once the GEMM has its tile, these are gfk.tile_reduce.
  SmallVector<Operation *> reductions;
  TileMaxOp maximum;

  bool isGemm() const { return !isa<ColumnReduceOp>(roots.front()); }
  /// The rows and columns that the epilogue runs for.
  Size countPositions() const;

  /// Fails, with an error, for a fusion that no kernel template can run.
  static FailureOr<TiledFusion> analyse(FusionOp fusion);
};

} // namespace mlir::gf
