#include "Trainer.h"

#include "Expect.h"
#include "gradfuse/Compiler.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <span>

using namespace gradfuse;

namespace lm {
namespace {

constexpr float kPeakRate = 1e-3F;
constexpr float kWarmUpSteps = 10;
/// A prime, so that stepping by it visits every place in the text once.
constexpr uint64_t kSampleStride = 2654435761;

template <typename T>
Tensor viewOf(T *data, DType type, const Dims &shape = {}) {
  return {.data = data, .type = type, .shape = shape};
}

Tensor flatten(Tensor tensor) {
  tensor.shape = {tensor.elementCount()};
  return tensor;
}

/// A norm's weights start at 1. The others keep each GEMM's variance at 1.
Tensor drawWeight(const Dims &shape, std::mt19937 &random) {
  Tensor weight = expect(hostTensor(DType::F32, shape));
  const auto fanIn = static_cast<float>(shape[shape.size() - 1]);
  std::normal_distribution<float> normal(0, 1 / std::sqrt(fanIn));
  for (float &value :
       std::span(static_cast<float *>(weight.data), weight.elementCount()))
    value = shape.size() == 1 ? 1 : normal(random);
  return weight;
}

Executable build(const Device &device, const std::string &path, bool grad) {
  return expect(device.load(
      expect(compileFile(path, {.target = device.target(), .grad = grad}))));
}

} // namespace

Trainer::Trainer(const Device &device, const std::string &modelPath,
                 const std::string &optimizerPath, Batch batch)
    : device(device), model(build(device, modelPath, true)),
      adamW(build(device, optimizerPath, false)),
      loss(expect(device.allocate(DType::F32, {}))),
      stepNumber(expect(device.allocate(DType::F32, {}))),
      rate(expect(device.allocate(DType::F32, {}))) {
  // The signature gives every size, so a model can change without this file.
  std::mt19937 random;
  for (const TensorInfo &info : model.plan().signature()) {
    if (info.name == "contexts")
      allocateBatch(info.shape, batch);
    if (info.role != TensorRole::Gradient)
      continue;
    const Tensor zeros = expect(hostTensor(DType::F32, info.shape));
    const Parameter parameter{
        .name = info.name.substr(std::string_view("grad.").size()),
        .weight = expect(device.upload(drawWeight(info.shape, random))),
        .gradient = expect(device.upload(zeros)),
        .first = expect(device.upload(zeros)),
        .second = expect(device.upload(zeros))};
    parameters.push_back(parameter);
    inputs.push_back({parameter.name, parameter.weight});
    gradients.push_back({info.name, parameter.gradient});
  }
  inputs.push_back({"contexts", contexts});
  inputs.push_back({"labels", labels});
}

void Trainer::allocateBatch(const Dims &contextShape, Batch batch) {
  if (const int64_t fixed = contextShape[1]; fixed != kDynamicSize) {
    contexts = expect(device.allocate(DType::I32, {batch.tokens, fixed}));
    labels = expect(device.allocate(DType::I32, {batch.tokens}));
    return;
  }
  const int64_t length = std::min(batch.length, batch.tokens);
  if (batch.tokens % length != 0)
    fail("--batch: expected a multiple of --length, which is " +
         std::to_string(length) + ", found " + std::to_string(batch.tokens));
  const Dims shape{batch.tokens / length, length};
  contexts = expect(device.allocate(DType::I32, shape));
  labels = expect(device.allocate(DType::I32, shape));
}

void Trainer::uploadBatch(std::string_view text) {
  const auto batchSize = static_cast<uint64_t>(contexts.shape[0]);
  const auto length = static_cast<uint64_t>(contexts.shape[1]);
  if (text.size() <= length)
    fail("the text must be longer than " + std::to_string(length) + " bytes");

  std::vector<int32_t> before, next;
  const uint64_t predicted = labels.elementCount() / batchSize;
  const uint64_t places = text.size() - length;
  for (uint64_t i = 0; i < batchSize; ++i) {
    const uint64_t begin = (step * batchSize + i) * kSampleStride % places;
    for (const char byte : text.substr(begin, length))
      before.push_back(static_cast<uint8_t>(byte));
    for (const char byte :
         text.substr(begin + 1 + length - predicted, predicted))
      next.push_back(static_cast<uint8_t>(byte));
  }
  expect(
      device.copy(viewOf(before.data(), DType::I32, contexts.shape), contexts));
  expect(device.copy(viewOf(next.data(), DType::I32, labels.shape), labels));
}

void Trainer::update() {
  auto number = static_cast<float>(++step);
  float warmed = kPeakRate * std::min(1.0F, number / kWarmUpSteps);
  expect(device.copy(viewOf(&number, DType::F32), stepNumber));
  expect(device.copy(viewOf(&warmed, DType::F32), rate));

  for (const Parameter &parameter : parameters) {
    const Tensor weight = flatten(parameter.weight);
    const Tensor first = flatten(parameter.first);
    const Tensor second = flatten(parameter.second);
    expect(adamW.forward({{"weight", weight},
                          {"gradient", flatten(parameter.gradient)},
                          {"first", first},
                          {"second", second},
                          {"step", stepNumber},
                          {"rate", rate}},
                         {{"next_weight", weight},
                          {"next_first", first},
                          {"next_second", second}}));
  }
}

float Trainer::train(std::string_view text) {
  uploadBatch(text);
  const Saved saved = expect(model.forward(inputs, {{"loss", loss}}));
  // The cotangent of a sole loss is 1 unless it is given.
  const Call done = expect(model.backward(saved, {}, gradients));
  update();

  expect(saved.check());
  expect(done.check());
  float value = 0;
  expect(device.copy(loss, viewOf(&value, DType::F32)));
  return value;
}

NamedTensors Trainer::state() const {
  NamedTensors tensors;
  for (const Parameter &parameter : parameters) {
    tensors.push_back({parameter.name, parameter.weight});
    tensors.push_back({"adamw.first." + parameter.name, parameter.first});
    tensors.push_back({"adamw.second." + parameter.name, parameter.second});
  }
  return tensors;
}

void Trainer::save(const std::string &path) const {
  NamedTensors tensors = state();
  for (auto &[name, tensor] : tensors)
    tensor = expect(device.download(tensor));
  int64_t taken = step;
  tensors.push_back({"adamw.step", viewOf(&taken, DType::I64)});
  expect(saveSafetensors(path, tensors));
}

void Trainer::resume(const std::string &path) {
  const Safetensors file = expect(Safetensors::open({path}));
  NamedTensors tensors = state();
  tensors.push_back({"adamw.step", viewOf(&step, DType::I64)});
  for (const auto &[name, tensor] : tensors)
    if (auto copied = device.copy(expect(file.get(name)), tensor); !copied)
      fail(std::string(path).append(": ").append(name).append(": ").append(
          copied.error().message));
  if (step < 0 || step > INT32_MAX)
    fail(path + ": adamw.step is " + std::to_string(step));
}

int64_t Trainer::weightCount() const {
  int64_t count = 0;
  for (const Parameter &parameter : parameters)
    count += parameter.weight.elementCount();
  return count;
}

} // namespace lm
