#include "runtime/core/Timing.h"

#include "runtime/core/Access.h"
#include "runtime/core/Backend.h"
#include "runtime/core/Enqueue.h"
#include "runtime/core/Errors.h"

#include <chrono>

namespace gradfuse::runtime {
namespace {

/// Events in the order of their recording.
class Marks {
public:
  explicit Marks(const Backend &backend) : backend(backend) {}
  Marks(const Marks &) = delete;
  Marks &operator=(const Marks &) = delete;
  ~Marks() {
    for (const Event event : events)
      backend.destroy(event);
  }

  Result<void> add(Stream stream) {
    const auto event = backend.createEvent(Backend::Timed::Yes);
    GRADFUSE_TRY(event);
    events.push_back(*event);
    return backend.record(*event, stream);
  }

  /// From the first mark of a pair to its second.
  Result<double> milliseconds(size_t pair) const {
    return backend.millisecondsBetween(events[2 * pair], events[2 * pair + 1]);
  }

private:
  const Backend &backend;
  std::vector<Event> events;
};

struct LaunchTimer final : LaunchObserver {
  explicit LaunchTimer(const Backend &backend) : marks(backend) {}

  Result<void> before(std::string_view kernel, Stream stream) override {
    times.push_back({std::string(kernel)});
    return marks.add(stream);
  }
  Result<void> after(Stream stream) override { return marks.add(stream); }

  Marks marks;
  std::vector<LaunchTime> times;
};

class HostTimer final : public LaunchObserver {
public:
  explicit HostTimer(Device device) : device(std::move(device)) {}

  Result<void> before(std::string_view kernel, Stream stream) override {
    GRADFUSE_TRY(device.synchronize(stream));
    times.push_back({std::string(kernel)});
    start = Clock::now();
    return {};
  }

  Result<void> after(Stream stream) override {
    GRADFUSE_TRY(device.synchronize(stream));
    const std::chrono::duration<double, std::milli> taken =
        Clock::now() - start;
    times.back().milliseconds = taken.count();
    return {};
  }

  std::vector<LaunchTime> times;

private:
  using Clock = std::chrono::steady_clock;
  Device device;
  Clock::time_point start;
};

} // namespace

Result<double> timeWork(const Device &device, Stream stream, const Work &work) {
  const Backend &backend = *detail::Access::backend(device);
  const Backend::Scope scope(backend);
  GRADFUSE_TRY(scope);
  Marks marks(backend);
  GRADFUSE_TRY(marks.add(stream));
  GRADFUSE_TRY(work());
  GRADFUSE_TRY(marks.add(stream));
  GRADFUSE_TRY(backend.synchronize(stream));
  return marks.milliseconds(0);
}

Result<std::vector<LaunchTime>> timeLaunches(const Device &device,
                                             const Work &work) {
  const Backend &backend = *detail::Access::backend(device);
  const Backend::Scope scope(backend);
  GRADFUSE_TRY(scope);
  LaunchTimer timer(backend);
  GRADFUSE_TRY(work());
  GRADFUSE_TRY(backend.synchronizeAll());
  for (size_t i = 0; i < timer.times.size(); ++i) {
    const auto milliseconds = timer.marks.milliseconds(i);
    GRADFUSE_TRY(milliseconds);
    timer.times[i].milliseconds = *milliseconds;
  }
  return timer.times;
}

Result<std::vector<LaunchTime>> timeLaunchesOnHost(const Device &device,
                                                   const Work &work) {
  HostTimer timer(device);
  GRADFUSE_TRY(work());
  return timer.times;
}

} // namespace gradfuse::runtime
