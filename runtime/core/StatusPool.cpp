#include "runtime/core/StatusPool.h"

#include "runtime/core/Errors.h"
#include "runtime/core/Guard.h"

#include <atomic>
#include <memory>
#include <random>
#include <utility>

namespace gradfuse::runtime {
namespace {

constexpr size_t kRecordsInChunk = 4096;
constexpr int64_t kChunkBytes = kRecordsInChunk * sizeof(StatusRecord);

/// Marks a field that no kernel has written. A report's words reach the
/// host one by one, and its value may be anything, so the mark is random.
int64_t blank() {
  static const int64_t mark = [] {
    std::random_device source;
    return std::uniform_int_distribution<int64_t>(INT64_MIN, -1)(source);
  }();
  return mark;
}

} // namespace

StatusPool::StatusPool(const Backend &backend, const plan::PlanData &plan)
    : backend(backend), board(backend.statusBoard()), plan(plan) {
  const std::scoped_lock lock(board.mutex);
  board.pools.push_back(this);
}

StatusPool::~StatusPool() {
  const std::scoped_lock lock(board.mutex);
  std::erase(board.pools, this);
}

Result<void> StatusPool::grow() {
  const StatusRecord empty{.check = blank(), .value = blank()};
  const std::scoped_lock lock(board.mutex);
  // With room for every record, `giveBack` cannot fail.
  for (auto *list : {&idle, &idleCaptured})
    list->reserve((chunks.size() + 1) * kRecordsInChunk);
  chunks.reserve(chunks.size() + 1);
  const auto chunk = backend.allocateMapped(kChunkBytes);
  GRADFUSE_TRY(chunk);
  std::uninitialized_fill_n(static_cast<StatusRecord *>(chunk->host),
                            kRecordsInChunk, empty);
  chunks.push_back(*chunk);
  return {};
}

StatusPool::Slot *StatusPool::takeIdle(bool captured) {
  auto &list = captured && !idleCaptured.empty() ? idleCaptured : idle;
  if (!list.empty()) {
    Slot *slot = list.back();
    list.pop_back();
    return slot;
  }
  if (slots.size() == chunks.size() * kRecordsInChunk)
    return nullptr;
  const auto [host, device] = chunks[slots.size() / kRecordsInChunk];
  const size_t index = slots.size() % kRecordsInChunk;
  return &slots.emplace_back(
      Slot{.record = static_cast<StatusRecord *>(host) + index,
           .status = {.record = device + index * sizeof(StatusRecord)}});
}

Result<StatusPool::Slot *> StatusPool::borrow(const Queue &queue) {
  for (;;) {
    {
      const std::scoped_lock lock(board.mutex);
      if (Slot *slot = takeIdle(queue.capture != 0)) {
        slot->captured = queue.capture != 0;
        slot->status.call = ++board.lastCall;
        return slot;
      }
    }
    GRADFUSE_TRY(grow());
  }
}

Result<void> StatusPool::reserve() {
  {
    const std::scoped_lock lock(board.mutex);
    const size_t unused = chunks.size() * kRecordsInChunk - slots.size();
    if (unused + idle.size() >= kRecordsInChunk / 2)
      return {};
  }
  return grow();
}

void StatusPool::giveBack(Slot &slot) {
  const std::scoped_lock lock(board.mutex);
  (slot.captured ? idleCaptured : idle).push_back(&slot);
}

void StatusPool::clear() {
  {
    const std::scoped_lock lock(board.mutex);
    static_cast<void>(guarded([&]() -> Result<void> {
      postUnheard();
      return {};
    }));
    slots.clear();
    idle.clear();
    idleCaptured.clear();
  }
  for (const MappedMemory &chunk : std::exchange(chunks, {}))
    backend.freeMapped(chunk);
}

void StatusPool::collect(Slot &slot) {
  const std::atomic_ref call(slot.record->call);
  const std::atomic_ref check(slot.record->check), value(slot.record->value);
  // A kernel writes `call` first, so it is read last.
  StatusRecord report{.check = check, .value = value};
  if (report.check == blank() || report.value == blank())
    return;
  report.call = call;
  if (report.call == 0)
    return;
  slot.found = report;
  slot.unheard = true;
  makeWay(slot);
}

void StatusPool::makeWay(Slot &slot) {
  std::atomic_ref(slot.record->check) = blank();
  std::atomic_ref(slot.record->value) = blank();
  // Every replay has the same number, and no graph that shares the record has a
  // higher one than the slot. Any other call keeps its claim, and reports once.
  if (slot.captured) {
    std::atomic_ref(slot.record->call) = 0;
    std::atomic_ref(slot.record->base) += slot.status.call;
  }
}

void StatusPool::postUnheard() {
  for (Slot &slot : slots) {
    collect(slot);
    if (!slot.unheard)
      continue;
    board.post(
        slot.found.call,
        about(concatText("an earlier call to @", plan.name), word(slot.found)));
    slot.unheard = false;
  }
}

Result<void> StatusPool::check(Slot &slot, Stream stream) const {
  GRADFUSE_TRY(backend.synchronize(stream));
  const std::scoped_lock lock(board.mutex);
  collect(slot);
  if (slot.found.call == slot.status.call) {
    slot.unheard = false;
    return word(slot.captured ? std::exchange(slot.found, {}) : slot.found);
  }
  if (std::atomic_ref(slot.record->call) != slot.status.call)
    return {};
  // Its report came just as the host was blanking an earlier call's.
  if (slot.captured)
    makeWay(slot);
  return makeError(ErrorCode::InvalidData, "@", plan.name,
                   " met a bad value, as the call before it did");
}

Error StatusPool::word(const StatusRecord &report) const {
  if (report.check < 0 || report.check >= std::ssize(plan.checks))
    return makeError(ErrorCode::Internal, "a kernel failed check ",
                     report.check, ", which the plan does not have");
  return makeError(ErrorCode::InvalidData, plan.checks[report.check],
                   ", found ", report.value);
}

} // namespace gradfuse::runtime
