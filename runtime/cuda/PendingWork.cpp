#include "runtime/cuda/PendingWork.h"

#include "runtime/core/Errors.h"

#include <algorithm>
#include <map>

namespace gradfuse::runtime {

std::shared_ptr<PendingWork> PendingWork::of(const Driver &driver,
                                             CUcontext context) {
  static std::mutex mutex;
  static std::map<CUcontext, std::weak_ptr<PendingWork>> known;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<PendingWork> work = known[context].lock();
  if (!work)
    known[context] = work = std::make_shared<PendingWork>(driver);
  return work;
}

PendingWork::~PendingWork() {
  for (const Mark &mark : marks)
    driver.callEventDestroy(mark.event);
}

Result<CUevent> PendingWork::eventFor(uint64_t stream) {
  if (const auto own = std::ranges::find(marks, stream, &Mark::stream);
      own != marks.end())
    return own->event;
  const OutsideCapture outside(driver);
  for (Mark &mark : marks) {
    if (driver.callEventQuery(mark.event) == CUDA_SUCCESS) {
      mark.stream = stream;
      return mark.event;
    }
  }
  marks.reserve(marks.size() + 1);
  CUevent event = nullptr;
  GRADFUSE_TRY(
      driver.check(driver.callEventCreate(&event, CU_EVENT_DISABLE_TIMING),
                   "create an event"));
  marks.push_back({stream, event});
  return event;
}

Result<void> PendingWork::note(const Queue &queue) {
  const std::scoped_lock lock(mutex);
  const auto event = eventFor(queue.identity);
  GRADFUSE_TRY(event);
  return driver.check(driver.callEventRecord(*event, queue.stream),
                      "record an event");
}

void PendingWork::finish() {
  const OutsideCapture outside(driver);
  // Other threads go on calling while this one waits, and may add marks.
  std::unique_lock lock(mutex);
  for (size_t left = marks.size(); left > 0; --left) {
    CUevent event = marks[left - 1].event;
    lock.unlock();
    driver.callEventSynchronize(event);
    lock.lock();
  }
}

} // namespace gradfuse::runtime
