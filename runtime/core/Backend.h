// What the executor needs of a kind of device.
#pragma once

#include "gradfuse/Executable.h"
#include "gradfuse/Result.h"
#include "runtime/core/Frame.h"
#include "runtime/core/PlanData.h"
#include "runtime/core/StatusBoard.h"
#include "runtime/core/Strides.h"

#include <cstdint>
#include <memory>
#include <string>

namespace gradfuse::runtime {

class Graph;

/// A stream as it stands during one call.
struct Queue {
  Stream stream = nullptr;
  /// Equal for two calls only if the later one's work runs after the earlier's.
  /// It is 0 in a capture.
  uint64_t identity = 0;
  /// The graph capture that the stream is in, or 0.
  uint64_t capture = 0;
  /// Of that capture; `Graph::queueFor` sets it.
  std::shared_ptr<Graph> graph = nullptr;
};

/// A point on a stream.
struct Event {
  void *handle = nullptr;
};

/// Host memory, and the address at which kernels reach it.
struct MappedMemory {
  void *host = nullptr;
  Address device = 0;
};

enum class Direction : uint8_t { ToDevice, ToHost, OnDevice };

/// A plan's kernels, loaded.
class LoadedKernels {
public:
  virtual ~LoadedKernels() = default;
  virtual Result<void> launch(const plan::Launch &launch, int64_t blocks,
                              const Frame &frame, Stream stream) const = 0;
  /// The same, but it may start before the launch ahead of it has ended.
  virtual Result<void> launchDependent(const plan::Launch &launch,
                                       int64_t blocks, const Frame &frame,
                                       Stream stream) const {
    return this->launch(launch, blocks, frame, stream);
  }
  virtual Result<void> copy(const StridedCopy &copy, Stream stream) const = 0;
};

/// Thread-safe. Its methods, and those of `LoadedKernels`, run inside a
/// `Scope`. Those that release something cannot fail: the device is then
/// already lost.
class Backend {
public:
  struct Description {
    std::string name, target;
    Place place;
  };

  /// Makes the device this thread's current one, and then undoes that.
  class Scope {
  public:
    explicit Scope(const Backend &backend)
        : backend(backend), entered(backend.enter()) {}
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope() {
      if (entered && *entered)
        backend.leave();
    }
    explicit operator bool() const { return static_cast<bool>(entered); }
    const Error &error() const { return entered.error(); }

  private:
    const Backend &backend;
    Result<bool> entered;
  };

  virtual ~Backend() = default;
  virtual const Description &description() const = 0;
  virtual Result<std::unique_ptr<LoadedKernels>>
  load(const plan::PlanData &plan) const = 0;

  virtual Result<Address> allocate(int64_t bytes) const = 0;
  /// The device must have finished with the memory.
  virtual void free(Address memory) const = 0;
  /// The defaults of these two suit a device whose memory is the host's.
  virtual Result<MappedMemory> allocateMapped(int64_t bytes) const {
    const auto memory = allocate(bytes);
    GRADFUSE_TRY(memory);
    return MappedMemory{reinterpret_cast<void *>(*memory), *memory};
  }
  virtual void freeMapped(MappedMemory memory) const { free(memory.device); }
  /// These two take effect in stream order, and do not wait.
  virtual Result<Address> allocateOn(Stream stream, int64_t bytes) const = 0;
  virtual void freeOn(Stream stream, Address memory) const = 0;

  virtual Result<void> copy(Address to, Address from, int64_t bytes,
                            Direction direction, Stream stream) const = 0;
  virtual Result<void> setBytes(Address to, uint8_t value, int64_t count,
                                Stream stream) const = 0;
  /// `to` is aligned to a word.
  virtual Result<void> setWords(Address to, uint32_t value, int64_t count,
                                Stream stream) const = 0;

  virtual Result<Queue> queueOf(Stream stream) const = 0;
  virtual Result<void> synchronize(Stream stream) const = 0;
  /// Not valid while any stream captures.
  virtual Result<void> synchronizeAll() const = 0;

  // The defaults of these four suit a device whose calls finish their work.
  /// Follows all that is put on a queue outside a capture.
  virtual Result<void> noteWork(const Queue &) const { return {}; }
  /// Waits for the work that was noted. Valid at any moment.
  virtual void finishWork() const {}
  /// Waits for the event. Valid at any moment.
  virtual Result<void> finish(Event) const { return {}; }
  /// Has `callback` run once, on any thread, when the graph that `stream`
  /// captures can no longer run. It runs if this fails, too.
  virtual Result<void> callAtEndOfGraph(Stream, void (*callback)(void *),
                                        void *argument) const {
    callback(argument);
    return {};
  }

  enum class Timed : bool { No, Yes };
  virtual Result<Event> createEvent(Timed timed) const = 0;
  virtual void destroy(Event event) const = 0;
  virtual Result<void> record(Event event, Stream stream) const = 0;
  /// Makes the stream wait, and not the host.
  virtual Result<void> waitFor(Event event, Stream stream) const = 0;
  virtual bool hasPassed(Event event) const = 0;
  virtual Result<double> millisecondsBetween(Event start, Event end) const = 0;

  StatusBoard &statusBoard() const { return board; }

protected:
  /// Whether it changed something that `leave` must undo.
  virtual Result<bool> enter() const = 0;
  virtual void leave() const = 0;

private:
  mutable StatusBoard board;
};

} // namespace gradfuse::runtime
