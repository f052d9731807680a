// The order that the pool puts on streams, call by call.
#include "runtime/core/MemoryPool.h"

#include "runtime/core/Errors.h"
#include "runtime/core/Graph.h"
#include "test/runtime/Support.h"

#include <map>

namespace gradfuse::runtime {
namespace {

using Log = std::vector<std::string>;

/// Logs the calls that order work, as "wait 1 on 8" for event 1 and stream 8.
class LaggingBackend final : public Backend {
public:
  bool caughtUp = false;
  Log take() { return std::exchange(log, {}); }

  Result<Address> allocateOn(Stream stream, int64_t bytes) const override {
    note("allocate", bytes, stream);
    return ++allocations;
  }
  void freeOn(Stream stream, Address memory) const override {
    note("free", memory, stream);
  }
  Result<Event> createEvent(Timed) const override {
    return Event{reinterpret_cast<void *>(++events)};
  }
  Result<void> record(Event event, Stream stream) const override {
    note("record", addressOf(event.handle), stream);
    return {};
  }
  Result<void> waitFor(Event event, Stream stream) const override {
    note("wait", addressOf(event.handle), stream);
    return {};
  }
  Result<void> finish(Event event) const override {
    log.push_back(concatText("finish ", addressOf(event.handle)));
    return {};
  }
  bool hasPassed(Event) const override { return caughtUp; }

  const Description &description() const override { std::abort(); }
  Result<std::unique_ptr<LoadedKernels>>
  load(const plan::PlanData &) const override {
    std::abort();
  }
  Result<Address> allocate(int64_t) const override { std::abort(); }
  void free(Address) const override { std::abort(); }
  Result<void> copy(Address, Address, int64_t, Direction,
                    Stream) const override {
    std::abort();
  }
  Result<void> setBytes(Address, uint8_t, int64_t, Stream) const override {
    std::abort();
  }
  Result<void> setWords(Address, uint32_t, int64_t, Stream) const override {
    std::abort();
  }
  Result<Queue> queueOf(Stream) const override { std::abort(); }
  Result<void> synchronize(Stream) const override { std::abort(); }
  Result<void> synchronizeAll() const override { std::abort(); }
  void destroy(Event) const override { std::abort(); }
  Result<double> millisecondsBetween(Event, Event) const override {
    std::abort();
  }
  Result<bool> enter() const override { std::abort(); }
  void leave() const override { std::abort(); }

private:
  void note(const char *call, uint64_t subject, Stream stream) const {
    log.push_back(concatText(call, " ", subject, " on ", addressOf(stream)));
  }

  mutable Log log;
  mutable uint64_t allocations = 0, events = 0;
};

class MemoryPools : public testing::Test {
protected:
  static Queue on(uint64_t stream) {
    return {reinterpret_cast<Stream>(stream), stream};
  }
  Queue capturing(uint64_t stream, uint64_t capture) {
    graphs.try_emplace(capture, std::make_shared<Graph>());
    return {reinterpret_cast<Stream>(stream), 0, capture, graphs[capture]};
  }
  void use(MemoryPool::Block &block, const Queue &queue) {
    EXPECT_OK(pool.beginUse(block, queue));
    EXPECT_OK(pool.endUse(block, queue));
  }
  /// One call's use of a workspace.
  Address call(int64_t bytes, const Queue &queue) {
    MemoryPool::Block &block = **pool.borrow(bytes, queue);
    use(block, queue);
    pool.giveBack(block);
    return block.address();
  }

  std::map<uint64_t, std::shared_ptr<Graph>> graphs;
  LaggingBackend backend;
  MemoryPool pool{backend};
};

TEST_F(MemoryPools, ShareABlockBetweenStreamsOnlyOnceItsWorkIsDone) {
  EXPECT_EQ(call(256, on(8)), 1U);
  EXPECT_EQ(call(256, on(8)), 1U);
  EXPECT_EQ(call(256, on(16)), 2U);
  backend.caughtUp = true;
  EXPECT_EQ(call(256, on(16)), 2U);
  EXPECT_EQ(call(256, on(24)), 1U);
}

TEST_F(MemoryPools, OrderEveryStreamThatReadASavedBlockBeforeItsReuse) {
  MemoryPool::Block &saved = **pool.borrow(256, on(8));
  use(saved, on(8));
  backend.take();
  // Two backward calls overlap, and one event must stand for both.
  EXPECT_OK(pool.beginUse(saved, on(16)));
  EXPECT_OK(pool.beginUse(saved, on(24)));
  EXPECT_EQ(backend.take(), (Log{"wait 1 on 16", "wait 1 on 24"}));
  EXPECT_OK(pool.endUse(saved, on(24)));
  EXPECT_OK(pool.endUse(saved, on(16)));
  EXPECT_EQ(backend.take(), (Log{"wait 1 on 24", "record 1 on 24",
                                 "wait 1 on 16", "record 1 on 16"}));
  pool.giveBack(saved);
  EXPECT_EQ(call(256, on(8)), 1U);
  EXPECT_EQ(backend.take().front(), "wait 1 on 8");
}

TEST_F(MemoryPools, GrowInStreamOrderWithRoomToSpare) {
  call(2048, on(8));
  backend.take();
  ASSERT_OK(pool.borrow(4096, on(8)));
  EXPECT_EQ(backend.take(),
            (Log{"free 1 on 8", "allocate 4608 on 8", "record 1 on 8"}));
}

TEST_F(MemoryPools, LeaveACapturedBlockToItsGraphUntilThatEnds) {
  call(256, on(8));
  backend.take();
  EXPECT_EQ(call(256, capturing(8, 2)), 1U);
  EXPECT_EQ(call(256, capturing(8, 2)), 1U);
  EXPECT_EQ(backend.take(), Log{"finish 1"});
  backend.caughtUp = true;
  EXPECT_ERROR(pool.borrow(256, capturing(16, 2)), InvalidArgument,
               "prepare()");
  EXPECT_ERROR(pool.borrow(256, capturing(8, 3)), InvalidArgument, "prepare()");
  EXPECT_EQ(call(256, on(8)), 2U);
  EXPECT_EQ(call(256, capturing(8, 3)), 2U);
  graphs[2]->end();
  EXPECT_EQ(call(256, on(8)), 1U);
}

TEST_F(MemoryPools, DoNotReuseInACaptureWhatTwoOfItsBranchesRead) {
  call(256, on(8));
  MemoryPool::Block &saved = **pool.borrow(256, capturing(8, 1));
  for (const uint64_t stream : {8, 16, 8})
    use(saved, capturing(stream, 1));
  pool.giveBack(saved);
  EXPECT_ERROR(pool.borrow(256, capturing(8, 1)), InvalidArgument, "prepare()");
}

} // namespace
} // namespace gradfuse::runtime
