#include "runtime/StatusPool.h"

#include "runtime/Errors.h"

#include <utility>

namespace gradfuse::runtime {
namespace {

constexpr size_t kRecordsInChunk = 4096;
constexpr int64_t kChunkBytes = kRecordsInChunk * sizeof(StatusRecord);

} // namespace

Result<void> StatusPool::grow(Stream stream) {
  const std::scoped_lock lock(mutex);
  // With room for every record, `giveBack` cannot fail.
  idle.reserve((chunks.size() + 1) * kRecordsInChunk);
  chunks.reserve(chunks.size() + 1);
  const auto chunk = backend.allocate(kChunkBytes);
  GRADFUSE_TRY(chunk);
  chunks.push_back(*chunk);
  GRADFUSE_TRY(backend.zero(*chunk, kChunkBytes, stream));
  GRADFUSE_TRY(backend.synchronize(stream));
  for (size_t i = kRecordsInChunk; i-- > 0;)
    idle.push_back(*chunk + i * sizeof(StatusRecord));
  return {};
}

Result<Status> StatusPool::borrow(const Queue &queue) {
  for (;;) {
    {
      const std::scoped_lock lock(mutex);
      if (!idle.empty()) {
        const Address record = idle.back();
        idle.pop_back();
        return Status{record, ++lastCall};
      }
    }
    if (queue.capture != 0)
      return invalidArgument("a captured call cannot allocate a status record: "
                             "call prepare() before the capture");
    GRADFUSE_TRY(grow(queue.stream));
  }
}

Result<void> StatusPool::reserve() {
  {
    const std::scoped_lock lock(mutex);
    if (idle.size() >= kRecordsInChunk / 2)
      return {};
  }
  return grow(nullptr);
}

void StatusPool::giveBack(const Status &status) {
  const std::scoped_lock lock(mutex);
  idle.push_back(status.record);
}

void StatusPool::clear() {
  for (const Address chunk : std::exchange(chunks, {}))
    backend.free(chunk);
  idle.clear();
}

Result<void> StatusPool::check(const Status &status, bool captured,
                               Stream stream,
                               std::span<const std::string> checks) const {
  StatusRecord record;
  GRADFUSE_TRY(backend.copy(addressOf(&record), status.record, sizeof(record),
                            Direction::ToHost, stream));
  GRADFUSE_TRY(backend.synchronize(stream));
  if (record.call != status.call)
    return {};
  if (captured) {
    // Every replay has the same number, so the record must make way.
    GRADFUSE_TRY(backend.zero(status.record, sizeof(record), stream));
    GRADFUSE_TRY(backend.synchronize(stream));
  }
  if (record.check < 0 || record.check >= std::ssize(checks))
    return makeError(ErrorCode::Internal, "a kernel failed check ",
                     record.check, ", which the plan does not have");
  return makeError(ErrorCode::InvalidData, checks[record.check], ", found ",
                   record.value);
}

} // namespace gradfuse::runtime
