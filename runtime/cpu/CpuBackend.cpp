// Host memory, and streams and events for a device whose calls never wait.
#include "gradfuse/Cpu.h"
#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"
#include "runtime/core/Guard.h"
#include "runtime/cpu/CpuKernels.h"
#include "runtime/cpu/ThreadPool.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>

namespace gradfuse {
namespace {

using runtime::Address;
using runtime::Event;
using Clock = std::chrono::steady_clock;

constexpr int kMaxThreads = 4096;

class CpuBackend final : public runtime::Backend {
public:
  CpuBackend(cpu::Processor processor, int threads)
      : processor(std::move(processor)),
        workers(cpu::createThreadPool(threads)),
        about{concatText(this->processor.name.empty() ? this->processor.triple
                                                      : this->processor.name,
                         this->processor.multipliesBf16 ? " with bf16, " : ", ",
                         workers->size(),
                         workers->size() == 1 ? " thread" : " threads"),
              "cpu", Place()} {}

  const Description &description() const override { return about; }

  Result<std::unique_ptr<runtime::LoadedKernels>>
  load(const plan::PlanData &plan) const override {
    if (plan.target != about.target)
      return makeError(ErrorCode::Unavailable, "the plan is for ", plan.target,
                       " and cannot run on the CPU: compile it for cpu");
    return cpu::loadCpuKernels(plan, processor, *workers);
  }

  Result<Address> allocate(int64_t bytes) const override {
    if (const void *memory = cpu::allocateAligned(bytes))
      return runtime::addressOf(memory);
    return makeError(ErrorCode::OutOfMemory, "out of host memory for ", bytes,
                     " bytes; use fewer tokens at once");
  }
  void free(Address memory) const override { std::free(toPointer(memory)); }
  Result<Address> allocateOn(Stream, int64_t bytes) const override {
    return allocate(bytes);
  }
  void freeOn(Stream, Address memory) const override { free(memory); }

  Result<void> copy(Address to, Address from, int64_t bytes, runtime::Direction,
                    Stream) const override {
    std::memcpy(toPointer(to), toPointer(from), bytes);
    return {};
  }
  Result<void> setBytes(Address to, uint8_t value, int64_t count,
                        Stream) const override {
    std::memset(toPointer(to), value, count);
    return {};
  }
  Result<void> setWords(Address to, uint32_t value, int64_t count,
                        Stream) const override {
    std::fill_n(static_cast<uint32_t *>(toPointer(to)), count, value);
    return {};
  }

  /// Work is done when its call returns, so all calls are as on one stream.
  Result<runtime::Queue> queueOf(Stream stream) const override {
    return runtime::Queue{.stream = stream, .identity = 1};
  }
  Result<void> synchronize(Stream) const override { return {}; }
  Result<void> synchronizeAll() const override { return {}; }

  Result<Event> createEvent(Timed) const override {
    return Event{new Clock::time_point};
  }
  void destroy(Event event) const override { delete &timeOf(event); }
  Result<void> record(Event event, Stream) const override {
    timeOf(event) = Clock::now();
    return {};
  }
  Result<void> waitFor(Event, Stream) const override { return {}; }
  bool hasPassed(Event) const override { return true; }
  Result<double> millisecondsBetween(Event start, Event end) const override {
    return std::chrono::duration<double, std::milli>(timeOf(end) -
                                                     timeOf(start))
        .count();
  }

private:
  Result<bool> enter() const override { return false; }
  void leave() const override {}

  static void *toPointer(Address address) {
    return reinterpret_cast<void *>(address);
  }
  static Clock::time_point &timeOf(Event event) {
    return *static_cast<Clock::time_point *>(event.handle);
  }

  cpu::Processor processor;
  std::unique_ptr<cpu::Workers> workers;
  Description about;
};

} // namespace

Result<Device> openCpu(const CpuOptions &options) {
  return guarded([&]() -> Result<Device> {
    if (options.threads < 0 || options.threads > kMaxThreads)
      return invalidArgument("threads: expected 0 to ", kMaxThreads, ", found ",
                             options.threads);
    auto processor = cpu::describeHost(options.instructions);
    GRADFUSE_TRY(processor);
    return detail::Access::wrap<Device>(
        std::make_shared<CpuBackend>(*std::move(processor), options.threads));
  });
}

} // namespace gradfuse
