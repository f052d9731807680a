// What a row kernel can hold. Its members are the row reductions, top-k,
// scatters and stores whose results it writes.
#pragma once

#include "passes/Fusion/Fusion.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::gf {

/// How a member reads a value in memory, over every path to it.
struct Path {
  /// See getSharedRows.
  Size sharedRows = 1;
  bool samePosition = true;
};
using Loads = llvm::MapVector<Value, Path>;

/// The values in memory from which a kernel computes `op`.
Loads findLoads(Operation *op);

/// Whether `member` works along an axis that is not the last, so that its rows
/// are not runs of memory. It shares a kernel with nothing.
bool hasStridedRows(Operation *member);
/// The rows that a member would have in a kernel of its own.
Size getNaturalRows(Operation *member);
/// Whether a team that owns one of `rows` can do `member`'s share of it.
bool fitsRows(Operation *member, const Size &rows);

} // namespace mlir::gf
