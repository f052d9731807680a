#include "gradfuse/Executable.h"

#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"
#include "runtime/core/Executor.h"
#include "runtime/core/Guard.h"

#include <utility>

namespace gradfuse {
namespace {

using detail::Access;

template <typename Handle>
Result<Handle> wrap(Result<runtime::CallHandle> call) {
  GRADFUSE_TRY(call);
  return Access::wrap<Handle>(*std::move(call));
}

Error movedFrom() { return invalidArgument("the call has been moved from"); }

} // namespace

Result<void> Call::check() const {
  return check(state ? state->queue.stream : nullptr);
}

Result<void> Call::check(Stream stream) const {
  if (!state)
    return movedFrom();
  return guarded([&] { return state->owner->check(*state, stream); });
}

const Plan &Executable::plan() const { return executor->plan(); }

Result<Saved> Executable::forward(const NamedTensors &inputs,
                                  const NamedTensors &results, Stream stream,
                                  const CallMemory &memory) const {
  return guarded([&] {
    return wrap<Saved>(executor->forward(inputs, results, stream, memory));
  });
}

Result<Call> Executable::backward(const Saved &saved,
                                  const NamedTensors &cotangents,
                                  const NamedTensors &gradients, Stream stream,
                                  const CallMemory &memory) const {
  const runtime::CallHandle &forward = Access::state(saved);
  if (!forward)
    return movedFrom();
  return guarded([&] {
    return wrap<Call>(
        executor->backward(*forward, cotangents, gradients, stream, memory));
  });
}

Result<MemoryNeeds> Executable::memoryNeeds(const NamedTensors &tensors) const {
  return guarded([&] { return executor->memoryNeeds(tensors); });
}

Result<void> Executable::prepare(const NamedTensors &tensors,
                                 int savedStates) const {
  return guarded([&] { return executor->prepare(tensors, savedStates); });
}

Result<void> Executable::trim() const {
  return guarded([&] { return executor->trim(); });
}

} // namespace gradfuse
