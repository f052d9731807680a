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
    : device(std::move(device)), executor(std::move(executor)), staged(staged) {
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
                                bool staged) {
  for (const TensorInfo &info : plan.signature()) {
    if (info.accumulates)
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

Result<void> Operator::forward(std::span<const Tensor> inputs,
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
  const auto saved =
      transfer.out(DType::I32, Transfer::inWords(needs->savedBytes));
  GRADFUSE_TRY(saved);
  const CallMemory memory{.workspace =
                              transfer.workspace(needs->forwardWorkspaceBytes),
                          .saved = {saved->data, saved->byteSize()}};
  return finish(
      [&] { return executor->forward(named, *results, host.stream, memory); },
      transfer, host);
}

Result<void> Operator::backward(std::span<const Tensor> tensors,
                                std::span<const int64_t> sizes,
                                const Host &host) const {
  if (sizes.size() != dynamicAxes)
    return invalidArgument("expected ", dynamicAxes, " sizes, found ",
                           sizes.size());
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

  NamedTensors inputs, cotangents;
  inputs.reserve(inputInfos.size());
  auto size = sizes.begin();
  for (size_t i = 0; i < inputInfos.size(); ++i) {
    Tensor layout{.type = inputInfos[i].type, .shape = inputInfos[i].shape};
    for (size_t axis = 0; axis < layout.shape.size(); ++axis)
      if (layout.shape[axis] == kDynamicSize)
        layout.shape[axis] = *size++;
    inputs.push_back({inputInfos[i].name, std::move(layout)});
  }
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

} // namespace gradfuse::python
