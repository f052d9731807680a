#pragma once

#include "dialect/Graph/Signature.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::gf {

/// Looks across, and edits, the boundary between a forward and its backward.
class TrainingPair {
public:
  explicit TrainingPair(const Entry &entry);

  Block &getForward() { return forward.getBody().front(); }
  Block &getBackward() { return backward.getBody().front(); }
  SmallVector<BlockArgument> getSavedArguments();

  /// The forward value that `value`, an argument of backward, stands for. Null
  /// for any other value.
  Value getForwardValue(Value value);
  /// The argument of backward that holds `forwardValue`, saving it if need be.
  Value save(Value forwardValue);
  /// `value`, of either function, as backward sees it.
  Value reach(Value value) {
    return value.getParentBlock() == &getBackward() ? value : save(value);
  }
  /// Stops saving what backward no longer reads, and erases dead ops.
  void prune();

private:
  func::FuncOp forward, backward;
  unsigned numResults = 0, firstSavedArgument = 0;
};

/// Copies the ops that `wanted` needs beyond the values in `available`, and
/// gives its copy.
Value cloneAncestors(OpBuilder &builder, Value wanted, IRMapping &available);

/// The entries that have a backward.
SmallVector<Entry> getDifferentiatedEntries(ModuleOp module);

} // namespace mlir::gf
