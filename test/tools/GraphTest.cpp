// Programs from the C++ builder mean what they say.
#include "gradfuse/Graph.h"
#include "gradfuse/Cpu.h"
#include "gradfuse/Runtime.h"
#include "runtime/core/Access.h"
#include "test/Take.h"
#include "test/runtime/Support.h"

#include <future>
#include <map>

namespace gradfuse::test {
namespace {

using enum DType;
using Floats = std::vector<float>;
using Outputs = std::map<std::string, Floats>;

template <typename T = float>
Tensor host(const Dims &shape, const std::vector<T> &values, DType type = F32) {
  Tensor tensor = take(hostTensor(type, shape));
  std::ranges::copy(values, static_cast<T *>(tensor.data));
  return tensor;
}

/// The results and gradients of a step on the CPU, which must be f32.
Outputs run(const Graph &graph, const NamedTensors &inputs = {},
            bool grad = false) {
  const Plan plan = take(compileGraph(graph, {.target = "cpu", .grad = grad}));
  NamedTensors results, gradients;
  for (const TensorInfo &info : take(plan.signatureFor(inputs)))
    if (info.role == TensorRole::Result || info.role == TensorRole::Gradient)
      (info.role == TensorRole::Result ? results : gradients)
          .push_back({info.name, take(hostTensor(F32, info.shape))});
  const Executable executable = take(take(openCpu()).load(plan));
  const Saved saved = take(executable.forward(inputs, results));
  take(saved.check());
  if (grad)
    take(executable.backward(saved, {}, gradients));
  Outputs outputs;
  for (const NamedTensors *list : {&results, &gradients})
    for (const auto &[name, tensor] : *list) {
      const auto *data = static_cast<const float *>(tensor.data);
      outputs[name].assign(data, data + tensor.elementCount());
    }
  return outputs;
}

/// Runs a graph of constants, and expects each value to hold its numbers.
void expectValues(Graph &graph,
                  const std::vector<std::pair<Value, Floats>> &cases) {
  Outputs expected;
  for (const auto &[value, numbers] : cases) {
    const std::string name = "case" + std::to_string(expected.size());
    graph.output(name, ops::cast(value, F32));
    expected[name] = numbers;
  }
  EXPECT_EQ(run(graph), expected);
}

TEST(Graphs, HaveOperators) {
  Graph graph("f");
  const Value x = graph.constant({1, 2, 4}, F32, {3});
  const Value n = graph.constant({-3, 0, 7}, I64, {3});
  Value y = x;
  y += 1;
  y *= x;
  y -= 2;
  y /= 2;
  expectValues(graph, {{x + x, {2, 4, 8}},
                       {1 - x, {0, -1, -3}},
                       {-x * 0.5, {-0.5, -1, -2}},
                       {8 / x, {8, 4, 2}},
                       {y, {0, 2, 9}},
                       {2 * n - 1, {-7, -1, 13}},
                       {x == 2, {0, 1, 0}},
                       {x != 2, {1, 0, 1}},
                       {x < 2, {1, 0, 0}},
                       {x <= 2, {1, 1, 0}},
                       {x > 2, {0, 0, 1}},
                       {x >= 2, {0, 1, 1}},
                       {ops::select(n > 0, x, -1), {-1, -1, 4}},
                       {ops::select(n < 0, 0.5, 3), {0.5, 3, 3}}});
}

TEST(Graphs, DoNotRoundANumberTo16BitsBeforeTheyUseIt) {
  Graph graph("f");
  const Value x = graph.constant(255, BF16);
  EXPECT_EQ((x - 254.7).type(), BF16);
  // As a bf16, 254.7 is 255. PyTorch too compares with that.
  expectValues(graph, {{x - 254.7, {0.30078125}},
                       {254.7 - x, {-0.30078125}},
                       {x == 254.7, {1}}});
}

TEST(Graphs, PassEachKindOfAttribute) {
  Graph graph("f");
  const Value x = graph.constant({1, 5, 3, 6, 2, 4}, F32, {2, 3});
  const Value w = graph.constant({1, 0, 1}, F32, {1, 3});
  const Value mask = graph.constant({1, 0}, I1, {2, 1});
  const auto [best, places] = ops::topK(x, 1);
  expectValues(
      graph,
      {{ops::sum(x, {-1}), {9, 12}},
       {x - ops::max(x, {1}, {.keepDims = true}), {-4, 0, -2, 0, -4, -2}},
       {ops::transpose(x, {-1, 0}), {1, 6, 5, 2, 3, 4}},
       {ops::slice(x, -1, 0, 3, {.step = 2}), {1, 3, 6, 4}},
       {ops::concat({w, x}, -2), {1, 0, 1, 1, 5, 3, 6, 2, 4}},
       {ops::clamp(x, {.max = 3}), {1, 3, 3, 3, 2, 3}},
       {ops::linear(x, w), {4, 10}},
       {ops::linear(x, w, {.bias = graph.constant({2}, F32, {1})}), {6, 12}},
       {ops::l1(x, x + 2), {2}},
       {ops::l1(x, x + 2, {.reduction = ops::Reduction::Sum}), {12}},
       {ops::broadcast(mask, x.shape()), {1, 1, 1, 0, 0, 0}},
       {best, {5, 6}},
       {places, {1, 0}}});
}

TEST(Graphs, InferTypesInTermsOfNamedSizes) {
  Graph graph("f");
  const Size tokens = graph.size("tokens", 512);
  const Value x = graph.input("x", BF16, {tokens, 16});
  const Value w = graph.input("w", BF16, {4, 16});
  const Value scores = ops::linear(x, w, {.type = F32});
  EXPECT_EQ(scores.type(), F32);
  EXPECT_EQ(scores.shape(), (Shape{tokens, 4}));
  const auto plan = ops::moePlan(ops::topK(scores, 2).indices, 4);
  EXPECT_EQ(plan.slots.type(), I32);
  EXPECT_EQ(plan.slots.size(0).toString(), "2 * tokens");
  EXPECT_EQ(plan.slots.size(0).number(), kDynamicSize);
  EXPECT_EQ(plan.offsets.size(-1).number(), 5);
  const Value halves = ops::reshape(x, {x.size(0) + tokens, 8});
  EXPECT_EQ(halves.size(0) - tokens, graph.size("tokens", 512));
  EXPECT_OK(graph.check());
}

TEST(Graphs, TieInputsThatShareASize) {
  Graph graph("f");
  const Size rows = graph.size("rows", 77);
  // No op relates the two.
  graph.output("x", ops::sum(graph.input("a", F32, {rows}), {0}));
  graph.output("y", ops::sum(graph.input("b", F32, {2 * rows}), {0}));
  const Tensor one = host({1}, {3}), two = host({2}, {4, 5});
  EXPECT_EQ(run(graph, {{"a", one}, {"b", two}}),
            (Outputs{{"x", {3}}, {"y", {9}}}));
  const Plan plan = take(compileGraph(graph));
  EXPECT_ERROR(plan.signatureFor({{"a", two}, {"b", two}}), InvalidArgument,
               "'a'", "'b'");
  EXPECT_EQ(plan::dataOf(plan).hints, std::vector<int64_t>{77});
}

TEST(Graphs, DeclareGradientsAndOverwrites) {
  Graph layer("layer");
  const Value x = layer.input("x", BF16, {4}, {.grad = true});
  const Value w = layer.input("w", BF16, {4}, {.grad = true, .gradType = F32});
  layer.output("y", x * w + layer.input("frozen", BF16, {4}));
  const Plan plan = take(compileGraph(layer, {.grad = true}));
  std::map<std::string, DType> gradients;
  for (const TensorInfo &info : plan.signature())
    if (info.role == TensorRole::Gradient)
      gradients[info.name] = info.type;
  EXPECT_EQ(gradients,
            (decltype(gradients){{"grad.x", BF16}, {"grad.w", F32}}));

  Graph counter("counter");
  const Value count = counter.input("count", F32, {});
  counter.output("next", count + 1, {.overwrites = count});
  EXPECT_EQ(take(compileGraph(counter)).signature().back().overwrites, "count");
}

TEST(Graphs, TakeARuleOfTheirOwn) {
  Graph graph("f");
  const Value x = graph.input("x", F32, {2}, {.grad = true});
  const Value whole = ops::cast(ops::cast(x, I32), F32);
  const Value y = graph.customVjp({x}, {whole}, [&](const auto &cotangents) {
    return std::vector{cotangents[0] * x};
  })[0];
  graph.output("loss", ops::sum(y * y, {0}));
  EXPECT_EQ(run(graph, {{"x", host({2}, {1.5, -3.25})}}, /*grad=*/true),
            (Outputs{{"loss", {10}}, {"grad.x", {3, 19.5}}}));
}

TEST(Graphs, CanGrowAndBeCompiledAgainOnAnyThread) {
  Graph graph("a \"quoted\" name");
  const Value x = graph.constant(3);
  graph.output("a\n\"b", x);
  const std::string first = take(graph.toText());
  graph.output("twice", x + x);
  const auto text = [&] { return take(graph.toText()); };
  auto other = std::async(std::launch::async, text);
  EXPECT_EQ(text(), other.get());
  EXPECT_EQ(run(graph), (Outputs{{"a\n\"b", {3}}, {"twice", {6}}}));
  EXPECT_EQ(take(compileSource(first)).signature().size(), 1U);
}

TEST(Graphs, LiveAsLongAsTheirValues) {
  const Value x = Graph("f").input("x", F16, {5});
  EXPECT_EQ((x + x).size(0), 5);
}

std::string lineOf(unsigned line) {
  return __FILE__ ":" + std::to_string(line) + ":";
}

TEST(Graphs, NameTheCallersLinesInReportsAndDeviceErrors) {
  Graph graph("f");
  const Value table = graph.input("table", F32, {3, 1});
  const unsigned line = __LINE__ + 1;
  const Value rows = ops::embedding(table, graph.input("ids", I32, {2}));
  graph.output("y", rows * rows);

  const Plan plan = take(compileGraph(graph, {.target = "cpu"}));
  std::map<std::string, std::string> placeOf;
  for (const plan::Command &command : plan::dataOf(plan).forward.commands)
    for (const auto &source : std::get<plan::Launch>(command).info.sources)
      placeOf[source.substr(source.rfind(' ') + 1)] = source;
  EXPECT_TRUE(placeOf["gf.embedding"].starts_with(lineOf(line)));
  EXPECT_TRUE(placeOf["gf.mul"].starts_with(lineOf(line + 1)));

  const Saved saved =
      take(take(take(openCpu()).load(plan))
               .forward({{"table", host({3, 1}, {})},
                         {"ids", host<int32_t>({2}, {0, 9}, I32)}},
                        {{"y", host({2, 1}, {})}}));
  EXPECT_ERROR(saved.check(), InvalidData, lineOf(line), "found 9");
}

TEST(Graphs, HaveAFillForTheirStateOnTheCpu) {
  const Device device = take(openCpu());
  const Tensor state = take(device.allocate(I64, {7}));
  ASSERT_OK(device.fill(state, -5));
  const auto *data = static_cast<const int64_t *>(state.data);
  EXPECT_EQ(std::vector(data, data + 7), std::vector<int64_t>(7, -5));
  const Tensor rates = take(device.allocate(F32, {3}));
  ASSERT_OK(device.fill(rates, 0.1));
  EXPECT_EQ(static_cast<const float *>(rates.data)[2], 0.1F);
}

} // namespace
} // namespace gradfuse::test
