#include "runtime/core/Executor.h"

#include "runtime/core/Access.h"
#include "runtime/core/DTypes.h"
#include "runtime/core/Enqueue.h"
#include "runtime/core/Errors.h"
#include "runtime/core/Graph.h"
#include "runtime/cuda/Nvtx.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>

namespace gradfuse::runtime {
namespace {

using plan::Role;

/// The part of the caller's memory that a call will use.
Result<Memory> trimTo(Memory memory, int64_t needed, std::string_view what) {
  if (!memory.data)
    return Memory{};
  if (memory.bytes < needed)
    return invalidArgument(what, ": expected ", needed,
                           " bytes or more, found ", memory.bytes,
                           "; memoryNeeds() gives the size");
  if (addressOf(memory.data) % 16 != 0)
    return invalidArgument(what,
                           ": expected an address that is a multiple of "
                           "16, found one that leaves ",
                           addressOf(memory.data) % 16);
  return Memory{memory.data, needed};
}

void bumpVersions(const NamedTensors &tensors) {
  for (const NamedTensor &named : tensors)
    named.tensor.version.bump();
}

/// Runs `work` between the pool's `beginUse` and `endUse`, if there is a block.
Result<void> usingBlock(MemoryPool &pool, MemoryPool::Block *block,
                        const Queue &queue, const auto &work) {
  if (!block)
    return work();
  GRADFUSE_TRY(pool.beginUse(*block, queue));
  const Result<void> worked = work();
  const Result<void> ended = pool.endUse(*block, queue);
  return worked ? ended : worked;
}

} // namespace

CallState::CallState(const Schedule &schedule)
    : arguments(schedule), placement(schedule) {
  inputs.reserve(std::ranges::count(schedule.isReadInBackward, true));
}

void ReleaseCall::operator()(CallState *state) const {
  const std::shared_ptr<Executor> owner = std::move(state->owner);
  owner->recycle(*state);
}

Executor::Executor(std::shared_ptr<Backend> backend, const Plan &plan)
    : backend(std::move(backend)), loaded(plan), schedule(plan::dataOf(plan)),
      forwardName(plan.name() + ".forward"),
      backwardName(plan.name() + ".backward"), workspaces(*this->backend),
      savedBlocks(*this->backend), statuses(*this->backend, schedule.plan) {}

Executor::~Executor() {
  const Backend::Scope scope(*backend);
  backend->finishWork();
  workspaces.clear();
  savedBlocks.clear();
  statuses.clear();
  if (constants.empty)
    backend->free(constants.empty);
  kernels.reset();
}

Result<std::shared_ptr<Executor>>
Executor::load(std::shared_ptr<Backend> backend, const Plan &plan) {
  Graph::releaseEnded();
  // Handles are counted apart from graphs, so that dropping the last handle
  // also frees an executor whose graphs have ended.
  auto storage = std::make_shared<std::optional<Executor>>(
      std::in_place, std::move(backend), plan);
  (*storage)->storage = storage;
  std::shared_ptr<Executor> executor(&**storage, [storage](Executor *) mutable {
    storage.reset();
    Graph::releaseEnded();
  });
  const Backend::Scope scope(*executor->backend);
  GRADFUSE_TRY(scope);
  auto kernels = executor->backend->load(plan::dataOf(plan));
  GRADFUSE_TRY(kernels);
  executor->kernels = *std::move(kernels);
  GRADFUSE_TRY(executor->uploadConstants());
  GRADFUSE_TRY(executor->statuses.reserve());
  return executor;
}

Result<void> Executor::uploadConstants() {
  std::string image(plan::kBufferAlignment, '\0');
  const auto append = [&](std::string_view contents) {
    const Address offset = image.size();
    image.append(contents).resize(padded(std::ssize(image)));
    return offset;
  };
  for (const DTypeInfo &row : allDTypes()) {
    const uint64_t one = bitsOfOne(row);
    constants.one[static_cast<size_t>(row.type)] =
        append({reinterpret_cast<const char *>(&one), sizeof one});
  }
  for (const plan::Buffer &buffer : schedule.plan.buffers)
    constants.buffers.push_back(append(buffer.contents));

  const auto base = backend->allocate(std::ssize(image));
  GRADFUSE_TRY(base);
  constants.empty = *base;
  for (Address &address : constants.one)
    address += *base;
  for (Address &address : constants.buffers)
    address += *base;
  GRADFUSE_TRY(backend->copy(*base, addressOf(image.data()), std::ssize(image),
                             Direction::ToDevice, nullptr));
  return backend->synchronize(nullptr);
}

CallHandle Executor::newCall() {
  const std::scoped_lock lock(callsMutex);
  if (idleCalls.empty()) {
    // With room for every call, `recycle` cannot fail.
    idleCalls.reserve(calls.size() + 1);
    idleCalls.push_back(&calls.emplace_back(schedule));
  }
  CallState *call = idleCalls.back();
  idleCalls.pop_back();
  call->owner = shared_from_this();
  return CallHandle(call);
}

void Executor::recycle(CallState &call) {
  if (call.status)
    statuses.giveBack(*call.status);
  if (call.savedBlock)
    savedBlocks.giveBack(*call.savedBlock);
  call.status = nullptr;
  call.savedBlock = nullptr;
  call.saved = {};
  call.inputs.clear();
  const std::scoped_lock lock(callsMutex);
  idleCalls.push_back(&call);
}

Result<CallHandle> Executor::forward(const NamedTensors &inputs,
                                     const NamedTensors &results, Stream stream,
                                     const CallMemory &memory,
                                     HeldMemory held) {
  GRADFUSE_TRY(backend->statusBoard().poll());
  CallHandle call = newCall();
  Arguments &arguments = call->arguments;
  const Place place = backend->description().place;
  arguments.reset();
  GRADFUSE_TRY(arguments.bind(Role::Input, inputs, place));
  GRADFUSE_TRY(arguments.bind(Role::Result, results, place));
  GRADFUSE_TRY(call->placement.layOutForward(arguments, held));
  const int64_t savedBytes = call->placement.savedBytes();
  const auto saved = trimTo(memory.saved, savedBytes, "the saved memory");
  GRADFUSE_TRY(saved);
  const auto workspace = trimTo(
      memory.workspace, call->placement.workspaceBytes(), "the workspace");
  GRADFUSE_TRY(workspace);
  GRADFUSE_TRY(arguments.checkOverlap(*workspace, *saved));

  const Backend::Scope scope(*backend);
  GRADFUSE_TRY(scope);
  const auto queue = Graph::queueFor(*backend, stream);
  GRADFUSE_TRY(queue);
  call->queue = *queue;
  call->saved = *saved;
  if (!saved->data && savedBytes > 0) {
    const auto block = savedBlocks.borrow(savedBytes, *queue);
    if (!block)
      return about("the saved values", block.error());
    call->savedBlock = *block;
    call->saved = {reinterpret_cast<void *>((*block)->address()), savedBytes};
  }
  GRADFUSE_TRY(run(*call, schedule.plan.forward, *call, *workspace));

  bumpVersions(results);
  for (int i = 0; i < std::ssize(schedule.plan.tensors); ++i)
    if (schedule.isOverwritten[i])
      arguments[i]->version.bump();
  for (int i = 0; i < std::ssize(schedule.plan.tensors); ++i)
    if (arguments[i] && schedule.isReadInBackward[i])
      call->inputs.push_back({i, *arguments[i], arguments[i]->version.value()});
  return call;
}

Result<CallHandle> Executor::resume(const NamedTensors &inputs, Memory saved) {
  CallHandle call = newCall();
  Arguments &arguments = call->arguments;
  arguments.reset();
  GRADFUSE_TRY(arguments.bindLayouts(inputs));
  GRADFUSE_TRY(call->placement.layOutForward(arguments));
  const int64_t savedBytes = call->placement.savedBytes();
  if (!saved.data && savedBytes > 0)
    return invalidArgument("the saved memory is missing");
  const auto trimmed = trimTo(saved, savedBytes, "the saved memory");
  GRADFUSE_TRY(trimmed);
  call->saved = *trimmed;
  for (int i = 0; i < std::ssize(schedule.plan.tensors); ++i) {
    if (!arguments[i] || !schedule.isReadInBackward[i])
      continue;
    const Tensor &input = *arguments[i];
    if (!checkTensor(input) || input.place != backend->description().place)
      return invalidArgument(arguments.describe(i), " is not in ",
                             toString(backend->description().place),
                             ", and backward needs it");
    call->inputs.push_back({i, input, input.version.value()});
  }
  return call;
}

Result<CallHandle> Executor::backward(const CallState &forward,
                                      const NamedTensors &cotangents,
                                      const NamedTensors &gradients,
                                      Stream stream, const CallMemory &memory) {
  GRADFUSE_TRY(backend->statusBoard().poll());
  if (forward.owner.get() != this)
    return invalidArgument("the saved state comes from another executable");
  if (schedule.names[static_cast<int>(Role::Gradient)].empty())
    return invalidArgument("@", schedule.plan.name,
                           " has no backward: compile it with gradients");
  if (memory.saved.data)
    return invalidArgument("backward takes no saved memory: it reads what was "
                           "passed to forward");
  CallHandle call = newCall();
  Arguments &arguments = call->arguments;
  const Place place = backend->description().place;
  arguments.resetFrom(forward.arguments);
  GRADFUSE_TRY(arguments.bind(Role::Cotangent, cotangents, place));
  GRADFUSE_TRY(arguments.bind(Role::Gradient, gradients, place));
  for (const CallState::KeptInput &input : forward.inputs)
    arguments.set(input.tensor, input.value);
  GRADFUSE_TRY(call->placement.layOutBackward(arguments));
  for (const auto &[tensor, value, version] : forward.inputs)
    if (call->placement.uses(tensor) && value.version.value() != version)
      return makeError(ErrorCode::StaleTensor, arguments.describe(tensor),
                       " has changed since forward, and backward needs it: "
                       "expected version ",
                       version, ", found ", value.version.value(),
                       "; run backward first, or forward again");
  const auto workspace = trimTo(
      memory.workspace, call->placement.workspaceBytes(), "the workspace");
  GRADFUSE_TRY(workspace);
  GRADFUSE_TRY(arguments.checkOverlap(*workspace, forward.saved));

  const Backend::Scope scope(*backend);
  GRADFUSE_TRY(scope);
  const auto queue = Graph::queueFor(*backend, stream);
  GRADFUSE_TRY(queue);
  call->queue = *queue;
  GRADFUSE_TRY(run(*call, schedule.plan.backward, forward, *workspace));
  bumpVersions(gradients);
  return call;
}

Result<CallHandle> Executor::beginSegment(LaunchRange launches,
                                          std::span<const Tensor> tensors,
                                          HeldMemory held) {
  GRADFUSE_TRY(backend->statusBoard().poll());
  CallHandle call = newCall();
  Arguments &arguments = call->arguments;
  arguments.reset();
  GRADFUSE_TRY(arguments.bindAll(tensors, backend->description().place));
  GRADFUSE_TRY(call->placement.layOutSegment(arguments, launches, held));
  for (int i = 0; i < std::ssize(tensors); ++i)
    if (call->placement.uses(i) && !arguments[i])
      return invalidArgument(arguments.describe(i),
                             " has no memory, and backward needs it");
  if (call->placement.usesSavedBlock())
    return invalidArgument("a saved value is missing");
  return call;
}

Result<void> Executor::runSegment(CallState &call, Stream stream,
                                  Memory workspace) {
  GRADFUSE_TRY(call.arguments.checkOverlap(workspace, {}));
  const Backend::Scope scope(*backend);
  GRADFUSE_TRY(scope);
  const auto queue = Graph::queueFor(*backend, stream);
  GRADFUSE_TRY(queue);
  call.queue = *queue;
  return run(call, schedule.plan.backward, call, workspace);
}

Result<void> Executor::run(CallState &call, const plan::Phase &phase,
                           const CallState &forward, Memory workspace) {
  std::optional<NvtxRange> range;
  if (backend->description().place.kind == Place::Kind::Cuda)
    range.emplace(
        (&phase == &schedule.plan.forward ? forwardName : backwardName)
            .c_str());
  const Queue &queue = call.queue;
  if (queue.graph) {
    queue.graph->keep(storage.lock());
    for (int i = 0; i < std::ssize(schedule.plan.tensors); ++i)
      if (call.arguments[i])
        queue.graph->keep(call.arguments[i]->owner);
  }
  const auto status = statuses.borrow(queue);
  GRADFUSE_TRY(status);
  call.status = *status;
  call.frame.status = call.status->status;

  const auto giveBack = [&](MemoryPool::Block *block) {
    workspaces.giveBack(*block);
  };
  std::unique_ptr<MemoryPool::Block, decltype(giveBack)> block(nullptr,
                                                               giveBack);
  if (!workspace.data && call.placement.workspaceBytes() > 0) {
    const auto borrowed =
        workspaces.borrow(call.placement.workspaceBytes(), queue);
    if (!borrowed)
      return about("the workspace", borrowed.error());
    block.reset(*borrowed);
  }

  const Address scratch = block ? block->address() : addressOf(workspace.data);
  const auto symbols = call.arguments.shapes().symbols();
  call.frame.symbols.assign(symbols.begin(), symbols.end());
  call.placement.place(call.frame, constants, scratch,
                       addressOf(forward.saved.data));
  const auto enqueued = usingBlock(savedBlocks, forward.savedBlock, queue, [&] {
    return usingBlock(workspaces, block.get(), queue, [&] {
      return enqueue(phase,
                     {*backend, *kernels, schedule.plan, call.arguments,
                      call.placement, call.frame, scratch, queue.stream});
    });
  });
  const auto noted = queue.graph ? Result<void>() : backend->noteWork(queue);
  return enqueued ? noted : enqueued;
}

Result<void> Executor::check(const CallState &call, Stream stream) const {
  const Backend::Scope scope(*backend);
  GRADFUSE_TRY(scope);
  const auto queue = backend->queueOf(stream);
  GRADFUSE_TRY(queue);
  if (queue->capture != 0)
    return invalidArgument("a call cannot be checked during a capture: check "
                           "it after launching the graph");
  return statuses.check(*call.status, stream);
}

Result<MemoryNeeds> Executor::memoryNeeds(const NamedTensors &tensors) const {
  Arguments arguments(schedule);
  GRADFUSE_TRY(arguments.bindLayouts(tensors));
  Placement forward(schedule), backward(schedule);
  const bool allGradients =
      std::ranges::none_of(tensors, [&](const NamedTensor &named) {
        return schedule.find(Role::Gradient, named.name) >= 0;
      });
  GRADFUSE_TRY(forward.layOutForward(arguments));
  GRADFUSE_TRY(backward.layOutBackward(arguments, allGradients));
  return MemoryNeeds{forward.savedBytes(), forward.workspaceBytes(),
                     backward.workspaceBytes()};
}

Result<void> Executor::prepare(const NamedTensors &tensors, int savedStates) {
  if (savedStates < 1)
    return invalidArgument("expected 1 or more saved states, found ",
                           savedStates);
  const auto needs = memoryNeeds(tensors);
  GRADFUSE_TRY(needs);
  Graph::releaseEnded();
  const Backend::Scope scope(*backend);
  GRADFUSE_TRY(scope);
  GRADFUSE_TRY(statuses.reserve());
  if (const auto done = savedBlocks.reserve(needs->savedBytes, savedStates);
      !done)
    return about("the saved values", done.error());
  const int64_t bytes =
      std::max(needs->forwardWorkspaceBytes, needs->backwardWorkspaceBytes);
  if (const auto done = workspaces.reserve(bytes, 1); !done)
    return about("the workspace", done.error());
  return {};
}

Result<void> Executor::trim() {
  const Backend::Scope scope(*backend);
  GRADFUSE_TRY(scope);
  GRADFUSE_TRY(workspaces.trim());
  Graph::releaseEnded();
  return savedBlocks.trim();
}

} // namespace gradfuse::runtime
