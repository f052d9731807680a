#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/Backend.h"

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

namespace gradfuse::runtime {

/// Blocks of device memory that calls borrow whole, never making the host wait
/// outside a capture.
///
/// A block goes back to the pool while its work is still queued. The stream
/// that took it can take it again at once; another can when that work has
/// finished. A block that a graph has captured stays with that graph for as
/// long as it can run.
class MemoryPool {
public:
  class Block {
  public:
    Address address() const { return memory.address; }

  private:
    friend MemoryPool;
    bool isInGraph() const;

    Region memory;
    Event lastUse;
    bool lent = false;
    uint64_t borrower = 0; ///< A queue's identity, or 0 if it has had none.

    /// Several backward calls may read one block at once.
    std::mutex mutex;
    uint64_t lastUser = 0; ///< Of `lastUse`, which covers no captured work.
    /// Forward and backward may be in two graphs.
    std::vector<std::shared_ptr<const Graph>> graphs;
    /// The capture and the stream that borrowed it, while no other has used it.
    uint64_t capture = 0;
    Stream stream = nullptr;
  };

  explicit MemoryPool(const Backend &backend) : backend(backend) {}

  /// Call `beginUse` and `endUse` around each call's launches on the block.
  Result<Block *> borrow(int64_t bytes, const Queue &queue);
  Result<void> beginUse(Block &block, const Queue &queue);
  Result<void> endUse(Block &block, const Queue &queue);
  /// Makes no driver call.
  void giveBack(Block &block);

  /// Ensures `count` idle blocks of `bytes` or more, and waits for the device.
  Result<void> reserve(int64_t bytes, int count);
  /// Waits for the device, and frees the idle blocks.
  Result<void> trim();
  /// Waits for each block and frees it. No graph may hold one.
  void clear();

private:
  bool isAvailable(const Block &block, const Queue &queue) const;
  Block *bestFor(int64_t bytes, const Queue &queue);
  Result<void> resize(Block &block, int64_t bytes, const Queue &queue);
  void destroy(const Block &block) const;

  const Backend &backend;
  std::mutex mutex;
  std::list<Block> blocks;
};

} // namespace gradfuse::runtime
