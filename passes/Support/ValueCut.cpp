#include "passes/Support/ValueCut.h"

namespace mlir::gf {

static constexpr int kUnreached = -1;

void ValueCut::addValue(Value value, int64_t cost) {
  const int entry = static_cast<int>(edgesOf.size());
  entries[value] = entry;
  values.push_back(value);
  edgesOf.resize(entry + 2);
  addEdge(entry, entry + 1, cost);
}

void ValueCut::markSource(Value value) {
  addEdge(kSource, entries.at(value), kNever);
}

void ValueCut::markNeeded(Value value) {
  addEdge(entries.at(value) + 1, kSink, kNever);
}

void ValueCut::addFlow(Value from, Value to) {
  addEdge(entries.at(from) + 1, entries.at(to), kNever);
}

void ValueCut::addEdge(int from, int to, int64_t capacity) {
  edgesOf[from].push_back(static_cast<int>(edges.size()));
  edges.push_back({to, capacity});
  edgesOf[to].push_back(static_cast<int>(edges.size()));
  edges.push_back({from, 0});
}

/// For each node, the first edge of a shortest path to the sink with room left.
std::vector<int> ValueCut::findEdgesTowardSink() const {
  std::vector<int> next(edgesOf.size(), kUnreached);
  std::vector<int> queue{kSink};
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int edge : edgesOf[queue[i]]) {
      const int from = edges[edge].to;
      if (from == kSink || next[from] != kUnreached ||
          edges[edge ^ 1].capacity == 0)
        continue;
      next[from] = edge ^ 1;
      if (from != kSource)
        queue.push_back(from);
    }
  }
  return next;
}

llvm::SetVector<Value> ValueCut::solve() {
  std::vector<int> next = findEdgesTowardSink();
  for (; next[kSource] != kUnreached; next = findEdgesTowardSink()) {
    // One search serves every source, so a deep model needs no more searches
    // than one of its layers.
    for (const int start : edgesOf[kSource]) {
      llvm::SmallVector<int> path{start};
      while (edges[path.back()].to != kSink &&
             next[edges[path.back()].to] != kUnreached)
        path.push_back(next[edges[path.back()].to]);
      if (edges[path.back()].to != kSink)
        continue;
      int64_t flow = kNever;
      for (const int edge : path)
        flow = std::min(flow, edges[edge].capacity);
      for (const int edge : path) {
        edges[edge].capacity -= flow;
        edges[edge ^ 1].capacity += flow;
      }
    }
  }

  llvm::SetVector<Value> cut;
  for (Value value : values) {
    const int entry = entries.at(value);
    if (next[entry] == kUnreached && next[entry + 1] != kUnreached)
      cut.insert(value);
  }
  return cut;
}

} // namespace mlir::gf
