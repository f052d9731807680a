#pragma once

#include "gradfuse/Executable.h"
#include "gradfuse/Plan.h"
#include "gradfuse/Result.h"
#include "runtime/core/Arguments.h"
#include "runtime/core/Backend.h"
#include "runtime/core/Frame.h"
#include "runtime/core/MemoryPool.h"
#include "runtime/core/Placement.h"
#include "runtime/core/Schedule.h"
#include "runtime/core/StatusPool.h"

#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace gradfuse::runtime {

/// What a `Call` or `Saved` holds. The executor recycles these.
struct CallState {
  explicit CallState(const Schedule &schedule);

  std::shared_ptr<Executor> owner;
  Arguments arguments;
  Placement placement;
  Frame frame;
  Queue queue;
  StatusPool::Slot *status = nullptr;

  // What forward leaves for backward.
  struct KeptInput {
    int tensor;
    Tensor value;
    uint64_t version;
  };
  std::vector<KeptInput> inputs;
  Memory saved;
  MemoryPool::Block *savedBlock = nullptr;
};

/// Runs one plan on one backend. The methods are `Executable`'s.
class Executor : public std::enable_shared_from_this<Executor> {
public:
  static Result<std::shared_ptr<Executor>>
  load(std::shared_ptr<Backend> backend, const Plan &plan);
  Executor(std::shared_ptr<Backend> backend, const Plan &plan);
  Executor(const Executor &) = delete;
  Executor &operator=(const Executor &) = delete;
  ~Executor();

  const Plan &plan() const { return loaded; }
  Result<CallHandle> forward(const NamedTensors &inputs,
                             const NamedTensors &results, Stream stream,
                             const CallMemory &memory, HeldMemory held = {});
  Result<CallHandle> backward(const CallState &forward,
                              const NamedTensors &cotangents,
                              const NamedTensors &gradients, Stream stream,
                              const CallMemory &memory);
  /// Stands in for a past forward call, for a caller that keeps the inputs and
  /// the saved memory itself and may have moved them. Of the inputs that
  /// backward does not read, only the types and shapes count.
  Result<CallHandle> resume(const NamedTensors &inputs, Memory saved);
  /// Checks and lays out a part of backward. `tensors` are as for
  /// `Arguments::bindAll`, and must outlive `runSegment`. `held` has the saved
  /// values that the launches read, and the workspace buffers whose values
  /// pass to or from another part.
  Result<CallHandle> beginSegment(LaunchRange launches,
                                  std::span<const Tensor> tensors,
                                  HeldMemory held);
  /// `workspace` is null, or has the bytes that the call's placement asks for.
  Result<void> runSegment(CallState &call, Stream stream, Memory workspace);
  Result<void> check(const CallState &call, Stream stream) const;
  Result<MemoryNeeds> memoryNeeds(const NamedTensors &tensors) const;
  Result<void> prepare(const NamedTensors &tensors, int savedStates);
  Result<void> trim();
  void recycle(CallState &call);

private:
  Result<void> uploadConstants();
  CallHandle newCall();
  /// Runs a phase whose arguments are checked. `forward` holds the saved
  /// memory.
  Result<void> run(CallState &call, const plan::Phase &phase,
                   const CallState &forward, Memory workspace);

  /// What a graph holds, to keep the executor once its handles have gone.
  std::weak_ptr<const void> storage;
  const std::shared_ptr<Backend> backend;
  const Plan loaded;
  const Schedule schedule;
  /// For profilers.
  const std::string forwardName, backwardName;
  std::unique_ptr<LoadedKernels> kernels;
  Constants constants;
  MemoryPool workspaces, savedBlocks;
  StatusPool statuses;

  std::mutex callsMutex;
  std::list<CallState> calls;
  std::vector<CallState *> idleCalls;
};

} // namespace gradfuse::runtime
