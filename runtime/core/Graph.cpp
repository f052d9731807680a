#include "runtime/core/Graph.h"

#include "runtime/core/Errors.h"

#include <list>
#include <utility>

namespace gradfuse::runtime {
namespace {

struct Entry {
  const Backend *backend;
  uint64_t capture;
  std::shared_ptr<Graph> graph;
};

struct Registry {
  std::mutex mutex;
  std::list<Entry> entries;
};

/// Never destroyed, since a graph may end as the process exits.
Registry &registry() {
  static Registry &instance = *new Registry;
  return instance;
}

Result<std::shared_ptr<Graph>> findOrAdd(const Backend &backend,
                                         const Queue &queue) {
  auto &[mutex, entries] = registry();
  const std::scoped_lock lock(mutex);
  for (const Entry &entry : entries)
    if (entry.backend == &backend && entry.capture == queue.capture)
      return entry.graph;
  Entry &entry =
      entries.emplace_front(Entry{&backend, 0, std::make_shared<Graph>()});
  GRADFUSE_TRY(backend.callAtEndOfGraph(
      queue.stream, [](void *graph) { static_cast<Graph *>(graph)->end(); },
      entry.graph.get()));
  entry.capture = queue.capture;
  return entry.graph;
}

} // namespace

Result<Queue> Graph::queueFor(const Backend &backend, Stream stream) {
  auto queue = backend.queueOf(stream);
  if (!queue || queue->capture == 0)
    return queue;
  releaseEnded();
  auto graph = findOrAdd(backend, *queue);
  GRADFUSE_TRY(graph);
  queue->graph = *std::move(graph);
  return queue;
}

void Graph::releaseEnded() {
  std::list<Entry> ended;
  {
    auto &[mutex, entries] = registry();
    const std::scoped_lock lock(mutex);
    for (auto next = entries.begin(); next != entries.end();)
      if (const auto entry = next++; entry->graph->hasEnded())
        ended.splice(ended.end(), entries, entry);
  }
  // The pools of what it keeps point back at the graph.
  for (const Entry &entry : ended)
    entry.graph->kept.clear();
}

void Graph::keep(std::shared_ptr<const void> owner) {
  const std::scoped_lock lock(mutex);
  kept.insert(std::move(owner));
}

} // namespace gradfuse::runtime
