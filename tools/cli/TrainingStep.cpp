#include "tools/cli/TrainingStep.h"

#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"
#include "runtime/core/ShapeBinder.h"

#include <algorithm>

namespace gradfuse::cli {
namespace {

const Tensor *find(const NamedTensors &tensors, std::string_view name) {
  auto named = std::ranges::find(tensors, name, &NamedTensor::name);
  return named == tensors.end() ? nullptr : &named->tensor;
}

/// The pattern is NaN in all three float types, and a huge index.
Result<Tensor> allocatePoisoned(const Device &device, DType type,
                                const Dims &shape) {
  auto host = hostTensor(type, shape);
  GRADFUSE_TRY(host);
  auto *bytes = static_cast<uint8_t *>(host->data);
  for (int64_t i = 0, size = host->byteSize(); i < size; ++i)
    bytes[i] = i % 2 ? 0x7F : 0xFF;
  return device.upload(*host);
}

} // namespace

std::vector<const Tensor *> findRead(const Plan &plan,
                                     const NamedTensors &tensors) {
  std::vector<const Tensor *> given;
  for (const TensorInfo &info : plan.signature())
    given.push_back(isRead(info) ? find(tensors, info.name) : nullptr);
  return given;
}

Result<std::vector<TensorInfo>>
TrainingStep::checkTensors(const Plan &plan, const NamedTensors &tensors) {
  const plan::PlanData &data = plan::dataOf(plan);
  plan::ShapeBinder binder(data);
  std::vector<TensorInfo> signature = plan.signature();
  const std::vector<const Tensor *> given = findRead(plan, tensors);
  for (const TensorRole role :
       {TensorRole::Input, TensorRole::Cotangent, TensorRole::Gradient})
    GRADFUSE_TRY(binder.bind(role, given));
  for (int i = 0; i < std::ssize(signature); ++i) {
    if (isRead(signature[i]) && !given[i] && !signature[i].defaultsToOne)
      return plan::missingTensor(data.tensors[i]);
    signature[i].shape = binder.shapeOf(i);
  }
  return signature;
}

Result<Tensor> TrainingStep::place(const TensorInfo &info,
                                   const NamedTensors &tensors,
                                   bool poison) const {
  if (!info.overwrites.empty())
    return *find(inputs, info.overwrites);
  if (isRead(info))
    return device.upload(*find(tensors, info.name));
  return poison ? allocatePoisoned(device, info.type, info.shape)
                : device.allocate(info.type, info.shape);
}

Result<void> TrainingStep::poisonMemory() {
  auto needs = executable.memoryNeeds(inputs);
  GRADFUSE_TRY(needs);
  int64_t workspaceBytes =
      std::max(needs->forwardWorkspaceBytes, needs->backwardWorkspaceBytes);
  for (auto [block, bytes] : {std::pair(&memory.saved, needs->savedBytes),
                              std::pair(&memory.workspace, workspaceBytes)}) {
    auto tensor = allocatePoisoned(device, DType::I1, {bytes});
    GRADFUSE_TRY(tensor);
    *block = {tensor->data, bytes};
    ownedMemory.push_back(*tensor);
  }
  return {};
}

Result<TrainingStep> TrainingStep::create(const Device &device,
                                          const Executable &executable,
                                          const NamedTensors &tensors,
                                          bool poison) {
  auto signature = checkTensors(executable.plan(), tensors);
  GRADFUSE_TRY(signature);
  // Inputs come first, since a result may take the memory of one.
  std::ranges::sort(*signature, {}, &TensorInfo::role);

  TrainingStep step(device, executable);
  NamedTensors *byRole[] = {&step.inputs, &step.results, &step.cotangents,
                            &step.gradients};
  for (const TensorInfo &info : *signature) {
    if (info.defaultsToOne && !find(tensors, info.name))
      continue;
    auto tensor = step.place(info, tensors, poison);
    GRADFUSE_TRY(tensor);
    byRole[static_cast<int>(info.role)]->push_back({info.name, *tensor});
  }
  if (poison)
    GRADFUSE_TRY(step.poisonMemory());
  return step;
}

Result<Saved> TrainingStep::forward() const {
  return executable.forward(inputs, results, nullptr, memory);
}

Result<Call> TrainingStep::backward(const Saved &saved) const {
  return executable.backward(saved, cotangents, gradients, nullptr,
                             {.workspace = memory.workspace});
}

Result<void> TrainingStep::issue(bool check) const {
  auto saved = forward();
  GRADFUSE_TRY(saved);
  if (check)
    GRADFUSE_TRY(saved->check());
  if (gradients.empty())
    return {};
  auto done = backward(*saved);
  GRADFUSE_TRY(done);
  return check ? done->check() : Result<void>();
}

Result<void> TrainingStep::run() const { return issue(/*check=*/true); }

Result<void> TrainingStep::runUnchecked() const {
  GRADFUSE_TRY(issue(/*check=*/false));
  return device.synchronize();
}

Result<NamedTensors> TrainingStep::outputs() const {
  NamedTensors copies;
  for (const NamedTensors *group : {&results, &gradients})
    for (const auto &[name, tensor] : *group) {
      auto copy = device.download(tensor);
      GRADFUSE_TRY(copy);
      copies.push_back({name, *copy});
    }
  return copies;
}

const Tensor *TrainingStep::findOutput(std::string_view name) const {
  const Tensor *result = find(results, name);
  return result ? result : find(gradients, name);
}

} // namespace gradfuse::cli
