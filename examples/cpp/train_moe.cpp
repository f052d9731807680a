// Compiles examples/moe.mlir, and fits its down projection to targets of zero
// by gradient descent, with another token count at each step.
//
//     train_moe examples/moe.mlir [DRIVER]
//
// With no GPU, pass the simulator as DRIVER: lib/gradfuse-sim/libcuda.so.1.
#include "gradfuse/Compiler.h"
#include "gradfuse/Runtime.h"

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <span>

using namespace gradfuse;

namespace {

constexpr int64_t kExperts = 8, kWidth = 256, kHidden = 128, kTokens = 24;
constexpr float kLearningRate = 0.02F;

/// Every call gives a value or an error. This program stops at the first error.
template <typename T>
T expect(Result<T> &&result) {
  if (!result) {
    std::fprintf(stderr, "%s\n", result.error().message.c_str());
    std::exit(1);
  }
  if constexpr (!std::is_void_v<T>)
    return *std::move(result);
}

float widen(uint16_t bf16) {
  return std::bit_cast<float>(uint32_t{bf16} << 16);
}
uint16_t narrow(float value) {
  return (std::bit_cast<uint32_t>(value) + 0x8000) >> 16;
}

std::span<uint16_t> elements(const Tensor &host) {
  return {static_cast<uint16_t *>(host.data),
          static_cast<size_t>(host.elementCount())};
}

Tensor randomTensor(const Device &device, const Dims &shape, float deviation) {
  static std::mt19937 random;
  std::normal_distribution<float> normal(0, deviation);
  Tensor host = expect(hostTensor(DType::BF16, shape));
  for (uint16_t &element : elements(host))
    element = narrow(normal(random));
  return expect(device.upload(host));
}

Tensor firstRows(Tensor tensor, int64_t count) {
  tensor.shape[0] = count;
  return tensor;
}

double meanSquare(const Tensor &host) {
  double sum = 0;
  for (uint16_t element : elements(host))
    sum += widen(element) * widen(element);
  return sum / static_cast<double>(host.elementCount());
}

/// On the host, to keep this short. A trainer does it in a kernel.
void descend(const Device &device, const Tensor &weight,
             const Tensor &gradient) {
  Tensor values = expect(device.download(weight));
  Tensor slopes = expect(device.download(gradient));
  const uint16_t *slope = elements(slopes).data();
  for (uint16_t &value : elements(values))
    value = narrow(widen(value) - kLearningRate * widen(*slope++));
  expect(device.copy(values, weight));
}

} // namespace

int main(int argc, char **argv) {
  if (argc < 2 || argc > 3) {
    std::fprintf(stderr, "usage: %s examples/moe.mlir [DRIVER]\n", argv[0]);
    return 1;
  }
  Device device =
      expect(argc == 3 ? Device::cuda({.driver = argv[2]}) : Device::cuda());
  Plan plan = expect(compileFile(
      argv[1], {.target = device.target(), .grad = true, .wrt = {"down"}}));
  Executable layer = expect(device.load(plan)); // NVRTC, or the cache.

  Tensor x = randomTensor(device, {kTokens, kWidth}, 1);
  Tensor router = randomTensor(device, {kExperts, kWidth}, 0.06F);
  Tensor gateUp = randomTensor(device, {kExperts, 2 * kHidden, kWidth}, 0.06F);
  Tensor down = randomTensor(device, {kExperts, kWidth, kHidden}, 0.09F);
  Tensor downGradient = expect(device.allocate(DType::BF16, down.shape));

  double firstLoss = 0, loss = 0;
  for (int step = 0; step < 3; ++step) {
    int64_t tokens = kTokens - step;
    Tensor out = expect(device.allocate(DType::BF16, {tokens, kWidth}));
    Saved saved = expect(layer.forward({{"x", firstRows(x, tokens)},
                                        {"router", router},
                                        {"gate_up", gateUp},
                                        {"down", down}},
                                       {{"out", out}}));
    // The gradient of half a sum of squares is the value itself.
    Call done = expect(layer.backward(saved, {{"grad.out", out}},
                                      {{"grad.down", downGradient}}));
    expect(saved.check());
    expect(done.check());

    loss = meanSquare(expect(device.download(out)));
    if (step == 0)
      firstLoss = loss;
    std::printf("step %d: %d tokens, loss %.4f\n", step,
                static_cast<int>(tokens), loss);
    descend(device, down, downGradient);
  }
  return loss < 0.5 * firstLoss ? 0 : 1;
}
