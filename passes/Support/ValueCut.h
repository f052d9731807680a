#pragma once

#include "mlir/IR/Value.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SetVector.h"

#include <vector>

namespace mlir::gf {

/// Picks the cheapest values to keep in memory, such that every value that is
/// needed later can be computed from them without going back to a source.
///
///     h = matmul(x, w)     a source: too dear to compute again
///     g = slice(h), u = slice(h), a = mul(silu(g), u)
///
/// If `g`, `u` and `a` are needed, the cut is {g, u}. This is a minimum cut,
/// and of equally cheap ones the latest, which leaves the least to compute
/// again.
class ValueCut {
public:
  static constexpr int64_t kNever = int64_t{1} << 60;

  /// Adds `value`, which costs `cost` to keep.
  void addValue(Value value, int64_t cost);
  bool contains(Value value) const { return entries.contains(value); }

  void markSource(Value value);
  void markNeeded(Value value);
  /// `to` can be computed again from `from` and its other operands.
  void addFlow(Value from, Value to);

  llvm::SetVector<Value> solve();

private:
  struct Edge {
    int to;
    int64_t capacity;
  };
  static constexpr int kSource = 0, kSink = 1;

  void addEdge(int from, int to, int64_t capacity);
  std::vector<int> findEdgesTowardSink() const;

  /// A value is an edge from its entry node to the node after that.
  llvm::DenseMap<Value, int> entries;
  llvm::SmallVector<Value> values;
  /// Edge `i ^ 1` is the reverse of edge `i`.
  std::vector<Edge> edges;
  std::vector<llvm::SmallVector<int, 4>> edgesOf{2};
};

} // namespace mlir::gf
