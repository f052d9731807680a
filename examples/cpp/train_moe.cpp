// Builds a mixture-of-experts layer and its optimizer in C++, and fits the
// layer to random targets with AdamW and clipping, with another token count at
// each step. No weight or gradient ever comes to the host.
//
//     train_moe [cpu | DRIVER]
//
// The default is the first GPU. The simulator is a DRIVER too:
// lib/gradfuse-sim/libcuda.so.1.
#include "gradfuse/Cpu.h"
#include "gradfuse/Graph.h"
#include "gradfuse/Runtime.h"

#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>

using namespace gradfuse;

namespace {

constexpr int64_t kExperts = 4, kChosen = 2, kWidth = 64, kHidden = 32;
constexpr int64_t kTokens = 32, kSteps = 12;
constexpr double kRate = 0.02, kBeta1 = 0.9, kBeta2 = 0.95, kEpsilon = 1e-8;
constexpr double kDecay = 0.01, kMaxNorm = 0.4;

struct Parameter {
  std::string name;
  Dims shape;
};
const Parameter kRouter{"router", {kExperts, kWidth}};
const Parameter kGateUp{"gate_up", {kExperts, 2 * kHidden, kWidth}};
const Parameter kDown{"down", {kExperts, kWidth, kHidden}};
const std::vector kParameters{kRouter, kGateUp, kDown};

Shape shapeOf(const Parameter &parameter) {
  return {parameter.shape.begin(), parameter.shape.end()};
}

/// The forward and nothing else. gradfuse derives the backward and fuses both.
Graph buildLayer() {
  Graph graph("moe");
  const Size tokens = graph.size("tokens", kTokens);
  const Value x = graph.input("x", DType::BF16, {tokens, kWidth});
  const Value target = graph.input("target", DType::BF16, {tokens, kWidth});
  const auto weight = [&](const Parameter &parameter) {
    return graph.input(parameter.name, DType::BF16, shapeOf(parameter),
                       {.grad = true, .gradType = DType::F32});
  };

  // Each token picks its best experts. Their gates sum to 1.
  const Value p =
      ops::softmax(ops::linear(x, weight(kRouter), {.type = DType::F32}));
  const Value experts = ops::topK(p, kChosen).indices;
  const Value gates = ops::moeRouteWeights(p, experts);

  // Each expert is a SwiGLU network on the rows that are sorted to it.
  const auto [offsets, slots, inverse] = ops::moePlan(experts, kExperts);
  const Value rows = ops::moeGather(x, slots, inverse);
  const Value h = ops::groupedGemm(rows, weight(kGateUp), offsets);
  const Value y = ops::groupedGemm(ops::siluMul(h), weight(kDown), offsets);

  const Value out = ops::moeCombine(y, gates, slots, inverse);
  graph.output("loss", ops::mse(out, target));
  return graph;
}

Value sumOfSquares(const Value &x) {
  std::vector<int64_t> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return ops::sum(x * x, axes);
}

/// One step of AdamW. Its state is f32, and is overwritten where it lies.
Graph buildOptimizer() {
  Graph graph("adamw");
  const Value rate = graph.input("rate", DType::F32, {});
  const Value stepsDone = graph.input("step", DType::F32, {});
  const Value step = stepsDone + 1;
  graph.output("next.step", step, {.overwrites = stepsDone});

  // Scale all gradients alike, so that their global norm is at most kMaxNorm.
  std::vector<Value> gradients;
  Value squares = graph.constant(0);
  for (const Parameter &parameter : kParameters) {
    gradients.push_back(graph.input("gradient." + parameter.name, DType::F32,
                                    shapeOf(parameter)));
    squares += sumOfSquares(gradients.back());
  }
  const Value norm = ops::sqrt(squares);
  const Value scale = ops::minimum(kMaxNorm / (norm + 1e-6), 1);
  graph.output("norm", norm);

  for (size_t i = 0; i < kParameters.size(); ++i) {
    const Parameter &parameter = kParameters[i];
    const auto update = [&](const std::string &kind, const auto &toNext) {
      const std::string name = kind + "." + parameter.name;
      const Value old = graph.input(name, DType::F32, shapeOf(parameter));
      Value next = toNext(old);
      graph.output("next." + name, next, {.overwrites = old});
      return next;
    };
    // A running mean, without its bias toward the 0 that it starts from.
    const auto average = [&](const std::string &kind, const Value &sample,
                             double beta) {
      const Value mean = update(kind, [&](const Value &old) {
        return beta * old + (1 - beta) * sample;
      });
      return mean / (1 - ops::exp(std::log(beta) * step));
    };
    const Value g = gradients[i] * scale;
    const Value m = average("first", g, kBeta1);
    const Value v = average("second", g * g, kBeta2);
    const Value master = update("master", [&](const Value &old) {
      return old - rate * (m / (ops::sqrt(v) + kEpsilon) + kDecay * old);
    });
    graph.output(parameter.name, ops::cast(master, DType::BF16));
  }
  return graph;
}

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

/// The same numbers in both types.
struct RandomTensor {
  RandomTensor(const Device &device, const Dims &shape, float deviation) {
    static std::mt19937 random;
    std::normal_distribution<float> normal(0, deviation);
    const Tensor narrow = expect(hostTensor(DType::BF16, shape));
    const Tensor wide = expect(hostTensor(DType::F32, shape));
    for (int64_t i = 0; i < wide.elementCount(); ++i) {
      const uint32_t high = std::bit_cast<uint32_t>(normal(random)) >> 16;
      static_cast<uint16_t *>(narrow.data)[i] = high;
      static_cast<float *>(wide.data)[i] = std::bit_cast<float>(high << 16);
    }
    bf16 = expect(device.upload(narrow));
    f32 = expect(device.upload(wide));
  }

  Tensor bf16, f32;
};

Tensor zeros(const Device &device, const Dims &shape) {
  Tensor tensor = expect(device.allocate(DType::F32, shape));
  expect(device.fill(tensor, 0));
  return tensor;
}

Tensor firstRows(Tensor tensor, int64_t count) {
  tensor.shape[0] = count;
  return tensor;
}

float read(const Device &device, const Tensor &scalar) {
  return *static_cast<float *>(expect(device.download(scalar)).data);
}

Result<Device> openDevice(const std::string &name) {
  return name == "cpu" ? openCpu() : Device::cuda({.driver = name});
}

} // namespace

int main(int argc, char **argv) {
  if (argc > 2) {
    std::fprintf(stderr, "usage: %s [cpu | DRIVER]\n", argv[0]);
    return 1;
  }
  const Device device =
      expect(argc == 2 ? openDevice(argv[1]) : Device::cuda());
  const auto load = [&](const Graph &graph, bool grad) {
    return expect(device.load(expect(
        compileGraph(graph, {.target = device.target(), .grad = grad}))));
  };
  const Executable layer = load(buildLayer(), /*grad=*/true);
  const Executable optimizer = load(buildOptimizer(), /*grad=*/false);

  const Tensor loss = zeros(device, {}), norm = zeros(device, {});
  const Tensor rate = zeros(device, {});
  NamedTensors weights, gradients;
  NamedTensors before{{"rate", rate}}, after{{"norm", norm}};
  const auto addState = [&](const std::string &name, const Tensor &tensor) {
    before.push_back({name, tensor});
    after.push_back({"next." + name, tensor});
  };
  addState("step", zeros(device, {}));
  for (const auto &[name, shape] : kParameters) {
    const RandomTensor weight(device, shape, 0.15F);
    const Tensor gradient = expect(device.allocate(DType::F32, shape));
    weights.push_back({name, weight.bf16});
    gradients.push_back({"grad." + name, gradient});
    before.push_back({"gradient." + name, gradient});
    after.push_back({name, weight.bf16});
    addState("master." + name, weight.f32);
    addState("first." + name, zeros(device, shape));
    addState("second." + name, zeros(device, shape));
  }

  const Tensor x = RandomTensor(device, {kTokens, kWidth}, 1).bf16;
  const Tensor target = RandomTensor(device, {kTokens, kWidth}, 1).bf16;
  std::vector<float> losses;
  for (int step = 0; step < kSteps; ++step) {
    const int tokens = kTokens - step % 3;
    NamedTensors inputs = weights;
    inputs.push_back({"x", firstRows(x, tokens)});
    inputs.push_back({"target", firstRows(target, tokens)});

    // None of these four waits for the device.
    const Saved saved = expect(layer.forward(inputs, {{"loss", loss}}));
    expect(layer.backward(saved, {}, gradients));
    expect(device.fill(rate, kRate * (kSteps - step) / kSteps));
    expect(optimizer.forward(before, after));

    losses.push_back(read(device, loss));
    std::printf("step %2d: %d tokens, loss %.4f, gradient norm %.4f\n", step,
                tokens, losses.back(), read(device, norm));
  }
  return losses.back() < 0.25 * losses.front() ? 0 : 1;
}
