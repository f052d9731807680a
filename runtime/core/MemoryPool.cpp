#include "runtime/core/MemoryPool.h"

#include "runtime/core/Errors.h"
#include "runtime/core/Graph.h"

#include <algorithm>
#include <functional>
#include <tuple>

namespace gradfuse::runtime {

bool MemoryPool::Block::isInGraph() const {
  return !std::ranges::all_of(graphs, &Graph::hasEnded);
}

bool MemoryPool::isAvailable(const Block &block, const Queue &queue) const {
  if (block.isInGraph())
    return queue.capture != 0 && block.capture == queue.capture &&
           block.stream == queue.stream;
  return queue.capture != 0 || block.borrower == queue.identity ||
         block.lastUser == queue.identity || backend.hasPassed(block.lastUse);
}

MemoryPool::Block *MemoryPool::bestFor(int64_t bytes, const Queue &queue) {
  // The smallest that fits, preferring the stream's own; or else the largest.
  const auto rank = [&](const Block &block) {
    const int64_t size = block.memory.bytes;
    return std::tuple(size < bytes, !block.isInGraph(),
                      block.borrower != queue.identity,
                      size < bytes ? -size : size);
  };
  Block *best = nullptr;
  for (Block &block : blocks)
    if (!block.lent && (!best || rank(block) < rank(*best)) &&
        isAvailable(block, queue))
      best = &block;
  return best;
}

Result<void> MemoryPool::resize(Block &block, int64_t bytes,
                                const Queue &queue) {
  if (!block.lastUse.handle) {
    const auto event = backend.createEvent(Backend::Timed::No);
    GRADFUSE_TRY(event);
    block.lastUse = *event;
  }
  GRADFUSE_TRY(beginUse(block, queue));
  if (block.memory.address)
    backend.freeOn(queue.stream, block.memory.address);
  block.memory = {};
  const auto address = backend.allocateOn(queue.stream, bytes);
  GRADFUSE_TRY(address);
  block.memory = {*address, bytes};
  return endUse(block, queue);
}

Result<MemoryPool::Block *> MemoryPool::borrow(int64_t bytes,
                                               const Queue &queue) {
  const std::scoped_lock lock(mutex);
  Block *block = bestFor(bytes, queue);
  if (!block || block->memory.bytes < bytes) {
    if (queue.capture != 0)
      return invalidArgument("a captured call cannot allocate the ", bytes,
                             " bytes that it needs: call prepare() before the "
                             "capture, or pass memory of your own");
    if (!block)
      block = &blocks.emplace_back();
    // Sizes that have grown once tend to creep on, so leave some room.
    const int64_t roomy =
        block->memory.bytes ? padded(bytes + bytes / 8) : bytes;
    auto resized = resize(*block, roomy, queue);
    if (!resized && roomy > bytes)
      resized = resize(*block, bytes, queue);
    if (!resized) {
      if (!block->memory.address) {
        destroy(*block);
        blocks.remove_if([&](const Block &each) { return &each == block; });
      }
      return resized.error();
    }
  }
  block->lent = true;
  block->borrower = queue.identity;
  block->capture = queue.capture;
  block->stream = queue.stream;
  return block;
}

Result<void> MemoryPool::beginUse(Block &block, const Queue &queue) {
  const std::scoped_lock lock(block.mutex);
  if (block.capture != queue.capture || block.stream != queue.stream)
    block.capture = 0;
  if (queue.capture == 0)
    return block.lastUser == 0 || block.lastUser == queue.identity
               ? Result<void>()
               : backend.waitFor(block.lastUse, queue.stream);
  if (std::ranges::count(block.graphs, queue.graph) != 0)
    return {};
  std::erase_if(block.graphs, std::mem_fn(&Graph::hasEnded));
  block.graphs.push_back(queue.graph);
  // A graph may be launched on any stream, and cannot wait for an event from
  // outside it.
  return backend.finish(block.lastUse);
}

Result<void> MemoryPool::endUse(Block &block, const Queue &queue) {
  if (queue.capture != 0)
    return {};
  const std::scoped_lock lock(block.mutex);
  // The one event must also stand for any other stream's use.
  if (block.lastUser != 0 && block.lastUser != queue.identity)
    GRADFUSE_TRY(backend.waitFor(block.lastUse, queue.stream));
  GRADFUSE_TRY(backend.record(block.lastUse, queue.stream));
  block.lastUser = queue.identity;
  return {};
}

void MemoryPool::giveBack(Block &block) {
  const std::scoped_lock lock(mutex);
  block.lent = false;
}

Result<void> MemoryPool::reserve(int64_t bytes, int count) {
  const auto queue = backend.queueOf(nullptr);
  GRADFUSE_TRY(queue);
  const std::scoped_lock lock(mutex);
  GRADFUSE_TRY(backend.synchronizeAll());
  blocks.remove_if([&](const Block &block) {
    if (block.lent || block.isInGraph())
      return false;
    if (block.memory.bytes >= bytes) {
      --count;
      return false;
    }
    destroy(block);
    return true;
  });
  for (; bytes > 0 && count > 0; --count) {
    Block &block = blocks.emplace_back();
    if (auto resized = resize(block, bytes, *queue); !resized) {
      destroy(block);
      blocks.pop_back();
      return resized;
    }
  }
  return backend.synchronizeAll();
}

Result<void> MemoryPool::trim() { return reserve(INT64_MAX, 0); }

void MemoryPool::clear() {
  for (const Block &block : blocks) {
    static_cast<void>(backend.finish(block.lastUse));
    destroy(block);
  }
  blocks.clear();
}

void MemoryPool::destroy(const Block &block) const {
  if (block.memory.address)
    backend.free(block.memory.address);
  if (block.lastUse.handle)
    backend.destroy(block.lastUse);
}

} // namespace gradfuse::runtime
