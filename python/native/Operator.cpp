#include "python/native/Operator.h"

#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"
#include "runtime/core/Schedule.h"

#include <algorithm>
#include <utility>

namespace gradfuse::python {

/// One call's tensors, as the device sees them.
class Operator::Transfer {
public:
  Transfer(const Operator &callee, const Host &host)
      : callee(callee), host(host) {}

  Result<Tensor> in(const Tensor &tensor) const {
    return callee.staged ? callee.device.upload(tensor) : tensor;
  }

  /// For a tensor that the call also writes.
  Result<Tensor> inOut(const Tensor &tensor) {
    auto twin = in(tensor);
    if (twin && callee.staged)
      pending.emplace_back(*twin, tensor);
    return twin;
  }

  /// A tensor of its own for one of the plan's buffers.
  Result<Tensor> outBuffer(int buffer, const plan::ShapeBinder &shapes) {
    const auto bytes = runtime::evaluateSize(
        plan::dataOf(callee.plan()).buffers[buffer].bytes, shapes.symbols());
    GRADFUSE_TRY(bytes);
    return out(DType::I32, inWords(*bytes));
  }

  Result<Tensor> out(DType type, const Dims &shape) {
    Tensor tensor = host.output(type, shape);
    if (!callee.staged)
      return tensor;
    auto twin = callee.device.allocate(type, shape);
    GRADFUSE_TRY(twin);
    pending.emplace_back(*twin, std::move(tensor));
    return twin;
  }

  /// The results or the gradients that a call on `inputs` gives.
  Result<NamedTensors> outputs(TensorRole role, const NamedTensors &inputs) {
    auto signature = callee.plan().signatureFor(inputs);
    GRADFUSE_TRY(signature);
    NamedTensors tensors;
    for (const TensorInfo &info : *signature) {
      if (info.role != role)
        continue;
      auto tensor = out(info.type, info.shape);
      GRADFUSE_TRY(tensor);
      tensors.push_back({info.name, *std::move(tensor)});
    }
    return tensors;
  }

  /// Null memory leaves the workspace to the executor's pool.
  Memory workspace(int64_t bytes) const {
    if (callee.staged || bytes == 0)
      return {};
    return {host.scratch(DType::I32, inWords(bytes)).data, bytes};
  }

  Result<void> copyOut() const {
    for (const auto &[from, to] : pending)
      GRADFUSE_TRY(callee.device.copy(from, to));
    return {};
  }

  static Dims inWords(int64_t bytes) { return {(bytes + 3) / 4}; }

private:
  const Operator &callee;
  const Host &host;
  std::vector<std::pair<Tensor, Tensor>> pending;
};

static Result<void> checkCount(size_t found, size_t expected) {
  if (found != expected)
    return invalidArgument("expected ", expected, " tensors, found ", found);
  return {};
}

Operator::Operator(Device device, std::shared_ptr<runtime::Executor> executor,
                   bool staged)
    : device(std::move(device)), executor(std::move(executor)), staged(staged),
      numbering(plan::dataOf(plan())), unbound(plan::dataOf(plan())) {
  const runtime::Schedule schedule(plan::dataOf(plan()));
  const std::vector<TensorInfo> &signature = plan().signature();
  for (size_t i = 0; i < signature.size(); ++i) {
    if (signature[i].role == TensorRole::Cotangent)
      cotangentInfos.push_back(signature[i]);
    if (signature[i].role != TensorRole::Input)
      continue;
    if (schedule.isReadInBackward[i])
      kept.push_back(inputInfos.size());
    inputInfos.push_back(signature[i]);
    dynamicAxes += std::ranges::count(signature[i].shape, kDynamicSize);
  }
}

Result<Operator> Operator::load(const Device &device, const Plan &plan,
                                bool staged, bool mayAccumulate) {
  for (const TensorInfo &info : plan.signature()) {
    if (info.accumulates && !mayAccumulate)
      return invalidArgument("the plan adds to '", info.name,
                             "', and autograd does that itself: make the "
                             "plan without --accumulate");
    if (!info.overwrites.empty())
      return invalidArgument("result '", info.name, "' overwrites '",
                             info.overwrites,
                             "', and a call from Python changes no argument: "
                             "remove its gf.overwrites");
  }
  auto executor =
      runtime::Executor::load(detail::Access::backend(device), plan);
  GRADFUSE_TRY(executor);
  return Operator(device, *std::move(executor), staged);
}

Result<void> Operator::finish(const Enqueue &enqueue, const Transfer &transfer,
                              const Host &host) const {
  const auto run = [&]() -> Result<void> {
    auto call = enqueue();
    GRADFUSE_TRY(call);
    if (host.check)
      GRADFUSE_TRY(executor->check(**call, host.stream));
    return transfer.copyOut();
  };
  Result<void> status;
  host.detached([&] { status = run(); });
  return status;
}

Result<NamedTensors>
Operator::describeInputs(std::span<const int64_t> sizes) const {
  if (sizes.size() != dynamicAxes)
    return invalidArgument("expected ", dynamicAxes, " sizes, found ",
                           sizes.size());
  NamedTensors inputs;
  inputs.reserve(inputInfos.size());
  auto size = sizes.begin();
  for (const TensorInfo &info : inputInfos) {
    std::vector<int64_t> shape(info.shape.begin(), info.shape.end());
    for (int64_t &length : shape)
      if (length == kDynamicSize)
        length = *size++;
    inputs.push_back({info.name, {.type = info.type, .shape = shape}});
  }
  return inputs;
}

Result<plan::ShapeBinder> Operator::bind(const NamedTensors &inputs) const {
  plan::ShapeBinder shapes = unbound;
  GRADFUSE_TRY(shapes.bindInputs(inputs));
  return shapes;
}

Result<plan::ShapeBinder> Operator::bind(std::span<const int64_t> sizes) const {
  const auto inputs = describeInputs(sizes);
  GRADFUSE_TRY(inputs);
  return bind(*inputs);
}

Result<void> Operator::forward(std::span<const Tensor> inputs, bool split,
                               const Host &host) const {
  GRADFUSE_TRY(checkCount(inputs.size(), inputInfos.size()));
  Transfer transfer(*this, host);
  NamedTensors named;
  named.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    auto tensor = transfer.in(inputs[i]);
    GRADFUSE_TRY(tensor);
    named.push_back({inputInfos[i].name, *std::move(tensor)});
  }
  const auto results = transfer.outputs(TensorRole::Result, named);
  GRADFUSE_TRY(results);
  const auto needs = executor->memoryNeeds(named);
  GRADFUSE_TRY(needs);
  CallMemory memory;
  std::vector<Memory> held;
  if (split) {
    const auto shapes = bind(named);
    GRADFUSE_TRY(shapes);
    held.resize(plan::dataOf(plan()).buffers.size());
    for (int slot = numbering.firstSaved; slot < numbering.firstGradient;
         ++slot) {
      const auto saved = transfer.outBuffer(numbering.places[slot], *shapes);
      GRADFUSE_TRY(saved);
      held[numbering.places[slot]] = {saved->data, saved->byteSize()};
    }
  } else {
    const auto saved =
        transfer.out(DType::I32, Transfer::inWords(needs->savedBytes));
    GRADFUSE_TRY(saved);
    memory.saved = {saved->data, saved->byteSize()};
  }
  memory.workspace = transfer.workspace(needs->forwardWorkspaceBytes);
  return finish(
      [&] {
        return executor->forward(named, *results, host.stream, memory, held);
      },
      transfer, host);
}

Result<void> Operator::backward(std::span<const Tensor> tensors,
                                std::span<const int64_t> sizes,
                                const Host &host) const {
  auto layoutsOfInputs = describeInputs(sizes);
  GRADFUSE_TRY(layoutsOfInputs);
  GRADFUSE_TRY(
      checkCount(tensors.size(), kept.size() + 1 + cotangentInfos.size()));
  Transfer transfer(*this, host);
  std::vector<Tensor> given;
  given.reserve(tensors.size());
  for (const Tensor &tensor : tensors) {
    auto reachable = transfer.in(tensor);
    GRADFUSE_TRY(reachable);
    given.push_back(*std::move(reachable));
  }

  NamedTensors inputs = *std::move(layoutsOfInputs), cotangents;
  auto next = given.begin();
  for (const size_t input : kept)
    inputs[input].tensor = *next++;
  const Tensor &saved = *next++;
  if (!saved.isDense() || saved.place != device.place())
    return invalidArgument("the saved values are not as forward left them");
  for (const TensorInfo &info : cotangentInfos)
    cotangents.push_back({info.name, *next++});

  const auto gradients = transfer.outputs(TensorRole::Gradient, inputs);
  GRADFUSE_TRY(gradients);
  const auto forward = executor->resume(inputs, {saved.data, saved.byteSize()});
  GRADFUSE_TRY(forward);
  NamedTensors layouts = inputs;
  layouts.insert(layouts.end(), cotangents.begin(), cotangents.end());
  const auto needs = executor->memoryNeeds(layouts);
  GRADFUSE_TRY(needs);
  const CallMemory memory{
      .workspace = transfer.workspace(needs->backwardWorkspaceBytes)};
  return finish(
      [&] {
        return executor->backward(**forward, cotangents, *gradients,
                                  host.stream, memory);
      },
      transfer, host);
}

Result<std::vector<int64_t>>
Operator::countSavedWords(std::span<const int64_t> sizes) const {
  const auto shapes = bind(sizes);
  GRADFUSE_TRY(shapes);
  std::vector<int64_t> words;
  for (int slot = numbering.firstSaved; slot < numbering.firstGradient;
       ++slot) {
    const auto bytes = runtime::evaluateSize(
        plan::dataOf(plan()).buffers[numbering.places[slot]].bytes,
        shapes->symbols());
    GRADFUSE_TRY(bytes);
    words.push_back(Transfer::inWords(*bytes)[0]);
  }
  return words;
}

Result<Costs> Operator::findCosts(std::span<const int64_t> sizes) const {
  const auto shapes = bind(sizes);
  GRADFUSE_TRY(shapes);
  const plan::PlanData &data = plan::dataOf(plan());
  return computeCosts(data, pickTokens(data, shapes->symbols()));
}

Result<std::vector<Segment>> Operator::cut(std::span<const int64_t> sizes,
                                           int64_t leastBytes) const {
  const auto shapes = bind(sizes);
  GRADFUSE_TRY(shapes);
  return cutBackward(plan::dataOf(plan()), numbering, shapes->symbols(),
                     leastBytes);
}

Result<void> Operator::runSegment(const Segment &segment,
                                  std::span<const Tensor> taken,
                                  std::span<const int64_t> sizes,
                                  const Host &host) const {
  GRADFUSE_TRY(checkCount(taken.size(), segment.takes.size()));
  const auto shapes = bind(sizes);
  GRADFUSE_TRY(shapes);
  const plan::PlanData &data = plan::dataOf(plan());
  std::vector<Tensor> tensors;
  tensors.reserve(data.tensors.size());
  for (int i = 0; i < std::ssize(data.tensors); ++i)
    tensors.push_back(
        {.type = data.tensors[i].type, .shape = shapes->shapeOf(i)});

  Transfer transfer(*this, host);
  std::vector<Memory> held(data.buffers.size());
  std::vector<Tensor> owners;
  const auto give = [&](int slot, Result<Tensor> tensor) -> Result<void> {
    GRADFUSE_TRY(tensor);
    const int place = numbering.places[slot];
    if (numbering.isTensor(slot)) {
      tensors[place] = *std::move(tensor);
      return {};
    }
    if (!tensor->isDense() || tensor->place != device.place())
      return invalidArgument("the saved values are not as forward left them");
    held[place] = {tensor->data, tensor->byteSize()};
    owners.push_back(*std::move(tensor));
    return {};
  };
  for (size_t i = 0; i < taken.size(); ++i) {
    const int slot = segment.takes[i];
    GRADFUSE_TRY(give(slot, numbering.isWritten(slot) ? transfer.inOut(taken[i])
                                                      : transfer.in(taken[i])));
  }
  for (const int slot : segment.makes) {
    const int place = numbering.places[slot];
    GRADFUSE_TRY(
        give(slot, numbering.isTensor(slot)
                       ? transfer.out(tensors[place].type, tensors[place].shape)
                       : transfer.outBuffer(place, *shapes)));
  }

  auto call = executor->beginSegment(segment.launches, tensors, held);
  GRADFUSE_TRY(call);
  const Memory workspace =
      transfer.workspace((*call)->placement.workspaceBytes());
  return finish(
      [&]() -> Result<runtime::CallHandle> {
        GRADFUSE_TRY(executor->runSegment(**call, host.stream, workspace));
        return *std::move(call);
      },
      transfer, host);
}

} // namespace gradfuse::python
