#include "runtime/core/Placement.h"

#include "runtime/core/Errors.h"
#include "runtime/core/PlanWalk.h"

#include <algorithm>

namespace gradfuse::runtime {
namespace {

using plan::Role;
using plan::Storage;

constexpr Address kKernelAlignment = 16;

bool suitsKernels(const Tensor &tensor) {
  return tensor.isDense() && addressOf(tensor.data) % kKernelAlignment == 0;
}

} // namespace

Placement::Placement(const Schedule &schedule)
    : schedule(schedule), buffers(schedule.plan.buffers.size()),
      tensors(schedule.plan.tensors.size()) {
  isRun.reserve(std::max(schedule.forward.size(), schedule.backward.size()));
  stagedTensors.reserve(tensors.size());
}

Result<void> Placement::layOutForward(const Arguments &arguments,
                                      HeldMemory held) {
  isRun.assign(schedule.forward.size(), true);
  return layOut(schedule.forward, arguments, false, held);
}

Result<void> Placement::layOutBackward(const Arguments &arguments,
                                       bool allGradients) {
  const auto isAsked = [&](int tensor) { return arguments[tensor] != nullptr; };
  isRun.clear();
  for (const auto &[launch, touched] : schedule.backward)
    isRun.push_back(allGradients || launch->feeds.empty() ||
                    std::ranges::any_of(launch->feeds, isAsked));
  return layOut(schedule.backward, arguments, allGradients, {});
}

Result<void> Placement::layOutSegment(const Arguments &arguments,
                                      LaunchRange launches, HeldMemory held) {
  isRun.clear();
  for (size_t i = 0; i < schedule.backward.size(); ++i)
    isRun.push_back(launches.begin <= i && i < launches.end);
  return layOut(schedule.backward, arguments, false, held);
}

Result<Placement::Slot> Placement::append(Base base, int64_t bytes) {
  int64_t &end = base == Base::Saved ? savedEnd : workspaceEnd;
  const Slot slot{base, static_cast<Address>(end), bytes};
  end += padded(bytes);
  if (end > kMaxBytes)
    return makeError(ErrorCode::OutOfMemory, "at these shapes the call needs "
                                             "more than 2^46 bytes");
  return slot;
}

Result<void> Placement::layOut(const std::vector<Schedule::LaunchUse> &launches,
                               const Arguments &arguments, bool allGradients,
                               HeldMemory held) {
  const plan::PlanData &plan = schedule.plan;
  isBufferUsed.assign(buffers.size(), false);
  isTensorUsed.assign(tensors.size(), false);
  stagedTensors.clear();
  workspaceEnd = savedEnd = 0;
  for (size_t i = 0; i < launches.size(); ++i)
    if (isRun[i])
      for (const int buffer : launches[i].buffers)
        isBufferUsed[buffer] = true;

  for (size_t i = 0; i < buffers.size(); ++i) {
    const plan::Buffer &buffer = plan.buffers[i];
    buffers[i] = {};
    // Both phases must agree on where the saved values lie.
    if (!isBufferUsed[i] && buffer.storage != Storage::Saved)
      continue;
    if (buffer.storage == Storage::Caller) {
      const int tensor = plan::memoryOwner(plan, buffer.tensor);
      if (!isTensorUsed[tensor])
        GRADFUSE_TRY(layOutTensor(tensor, arguments, allGradients));
      isTensorUsed[tensor] = true;
      buffers[i] = tensors[tensor];
    } else if (buffer.storage == Storage::Constant) {
      buffers[i] = {Base::Constant, i, std::ssize(buffer.contents)};
    } else {
      const auto bytes =
          evaluateSize(buffer.bytes, arguments.shapes().symbols());
      GRADFUSE_TRY(bytes);
      if (!held.empty() && held[i].data) {
        if (held[i].bytes < *bytes ||
            addressOf(held[i].data) % kKernelAlignment != 0)
          return invalidArgument("a saved value: expected ", *bytes,
                                 " bytes at a multiple of 16, found ",
                                 held[i].bytes, " at ",
                                 addressOf(held[i].data));
        buffers[i] = {Base::Absolute, addressOf(held[i].data), *bytes};
        continue;
      }
      const auto slot = append(
          buffer.storage == Storage::Saved ? Base::Saved : Base::Workspace,
          *bytes);
      GRADFUSE_TRY(slot);
      buffers[i] = *slot;
    }
  }
  return {};
}

Result<void> Placement::layOutTensor(int tensor, const Arguments &arguments,
                                     bool allGradients) {
  const plan::TensorSpec &spec = schedule.plan.tensors[tensor];
  const Tensor *given = arguments[tensor];
  if (given && (suitsKernels(*given) || given->elementCount() == 0)) {
    tensors[tensor] = {Base::Absolute, addressOf(given->data),
                       given->byteSize()};
    return {};
  }
  if (!given && (spec.role != Role::Gradient || allGradients)) {
    // Only a question about memory leaves out a tensor that has no default.
    tensors[tensor] = {Base::One, static_cast<Address>(spec.type),
                       byteWidth(spec.type)};
    return {};
  }

  const Tensor dense{.type = spec.type,
                     .shape = arguments.shapes().shapeOf(tensor)};
  if (const auto valid = checkLayout(dense); !valid)
    return about(arguments.describe(tensor), valid.error());
  const auto slot = append(Base::Workspace, dense.byteSize());
  GRADFUSE_TRY(slot);
  tensors[tensor] = *slot;
  const bool isOutput =
      spec.role == Role::Result || spec.role == Role::Gradient;
  if (slot->bytes > 0)
    stagedTensors.push_back(
        {.tensor = tensor,
         .copyIn = given && (!isOutput || spec.accumulates),
         .copyOut = given && (isOutput || schedule.isOverwritten[tensor]),
         .zero = !given && spec.accumulates});
  return {};
}

bool Placement::usesSavedBlock() const {
  for (size_t i = 0; i < buffers.size(); ++i)
    if (isBufferUsed[i] && buffers[i].base == Base::Saved &&
        buffers[i].bytes > 0)
      return true;
  return false;
}

Region Placement::stagingOf(int tensor) const {
  return {tensors[tensor].offset, tensors[tensor].bytes};
}

void Placement::place(Frame &frame, const Constants &constants,
                      Address workspace, Address saved) const {
  const auto addressOfSlot = [&](const Slot &slot) {
    switch (slot.base) {
    case Base::Workspace:
      return workspace + slot.offset;
    case Base::Saved:
      return saved + slot.offset;
    case Base::Constant:
      return constants.buffers[slot.offset];
    case Base::One:
      return constants.one[slot.offset];
    case Base::Absolute:
      break;
    }
    return slot.offset;
  };
  frame.buffers.clear();
  for (const Slot &slot : buffers)
    frame.buffers.push_back(
        {slot.bytes > 0 ? addressOfSlot(slot) : constants.empty, slot.bytes});
}

} // namespace gradfuse::runtime
