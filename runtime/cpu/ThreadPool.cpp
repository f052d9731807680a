// The caller works through its own tasks, and LLVM's pool lends it helpers. So
// a call never waits for a thread to wake, or for another caller's work.
#include "runtime/cpu/ThreadPool.h"

#include "runtime/core/Errors.h"
#include "runtime/cpu/Abi.h"

#include "llvm/Support/MathExtras.h"
#include "llvm/Support/ThreadPool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>

namespace gradfuse::cpu {
namespace {

constexpr int64_t kHugePageBytes = 2 << 20;
/// Launches follow each other closely, and waking a thread takes longer than
/// many of them do. So a thread with no work spins this long before it sleeps.
constexpr std::chrono::microseconds kPatience(200);

/// Whether `isDone` came true in that time.
bool spinUntil(const auto &isDone) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!isDone()) {
    if (std::chrono::steady_clock::now() > deadline)
      return false;
    std::this_thread::yield();
  }
  return true;
}

/// This thread's scratch memory, which only grows. Null if there is no room.
void *getScratch(int64_t bytes) {
  thread_local std::unique_ptr<void, void (*)(void *)> memory(nullptr,
                                                              std::free);
  thread_local int64_t size = 0;
  if (!memory || size < bytes) {
    // In one page, no two of its lines compete for a set of the cache by luck.
    size = bytes > kHugePageBytes / 4 ? std::max(bytes, kHugePageBytes) : bytes;
    memory.reset(allocateAligned(size));
  }
  return memory.get();
}

struct Job {
  Job(int64_t count, int64_t scratchBytes, const Workers::Task &task)
      : count(count), scratchBytes(scratchBytes), task(task) {}

  const int64_t count, scratchBytes;
  /// Dangles once all tasks have finished.
  const Workers::Task &task;
  std::atomic<int64_t> started = 0, finished = 0;

  void work(void *scratch) {
    for (int64_t number = started++; number < count; number = started++) {
      task(number, scratch);
      if (++finished == count)
        finished.notify_all();
    }
  }
};

class ThreadPool final : public Workers {
public:
  explicit ThreadPool(int threads)
      : threads(threads),
        pool(new llvm::DefaultThreadPool(
            llvm::hardware_concurrency(std::max(threads - 1, 1)))) {}
  ThreadPool(const ThreadPool &) = delete;
  ThreadPool &operator=(const ThreadPool &) = delete;
  ~ThreadPool() override {
    if (!isForked())
      delete pool;
  }

  int size() const override { return threads; }

  Result<void> run(int64_t count, int64_t scratchBytes,
                   const Task &task) override {
    void *scratch = getScratch(scratchBytes);
    if (!scratch)
      return makeError(ErrorCode::OutOfMemory, "out of host memory for ",
                       scratchBytes, " bytes of scratch");
    if (count <= 1 || threads == 1 || isForked()) {
      for (int64_t number = 0; number < count; ++number)
        task(number, scratch);
      return {};
    }
    const auto job = std::make_shared<Job>(count, scratchBytes, task);
    publish(job);
    job->work(scratch);
    spinUntil([&] { return job->finished == count; });
    for (int64_t seen = job->finished; seen != count; seen = job->finished)
      job->finished.wait(seen);
    return {};
  }

private:
  /// A child of `fork` has none of the threads, and their locks in any state.
  bool isForked() const { return getpid() != process; }

  void publish(const std::shared_ptr<Job> &job) {
    const std::scoped_lock lock(mutex);
    latest = job;
    ++published;
    for (; helpers + 1 < std::min<int64_t>(threads, job->count); ++helpers)
      pool->async([this] { help(); });
  }

  void help() {
    for (uint64_t seen = 0;;) {
      spinUntil([&] { return published != seen; });
      std::unique_lock lock(mutex);
      if (published == seen) {
        --helpers;
        return;
      }
      seen = published;
      const std::shared_ptr<Job> job = latest;
      lock.unlock();
      if (void *scratch = getScratch(job->scratchBytes))
        job->work(scratch);
    }
  }

  const int threads;
  std::mutex mutex;
  std::shared_ptr<Job> latest;
  std::atomic<uint64_t> published = 0;
  int helpers = 0;
  const pid_t process = getpid();
  llvm::DefaultThreadPool *const pool;
};

} // namespace

std::unique_ptr<Workers> createThreadPool(int threads) {
  return std::make_unique<ThreadPool>(
      threads > 0 ? threads
                  : llvm::hardware_concurrency().compute_thread_count());
}

void *allocateAligned(int64_t bytes) {
  const bool isLarge = bytes >= kHugePageBytes;
  void *memory = nullptr;
  if (posix_memalign(&memory, isLarge ? kHugePageBytes : kCacheLineBytes,
                     std::max<int64_t>(bytes, 1)) != 0)
    return nullptr;
  if (isLarge)
    madvise(memory, llvm::alignDown(bytes, kHugePageBytes), MADV_HUGEPAGE);
  return memory;
}

} // namespace gradfuse::cpu
