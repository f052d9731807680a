// Builds a program with no IR text. Link `gradfuse::graph`.
//
//     Graph graph("layer");
//     Size tokens = graph.size("tokens", 4096);
//     Value x = graph.input("x", DType::BF16, {tokens, 512});
//     Value w = graph.input("w", DType::BF16, {512, 512}, {.grad = true});
//     graph.output("y", x + 0.5 * ops::gelu(ops::linear(x, w)));
//     Result<Plan> plan = compileGraph(graph, {.grad = true});
#pragma once

#include "gradfuse/Compiler.h" // IWYU pragma: export
#include "gradfuse/Ops.h"      // IWYU pragma: export
#include "gradfuse/Value.h"    // IWYU pragma: export

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace gradfuse {
namespace detail {
class GraphState;
} // namespace detail

struct InputOptions {
  /// The input gets a gradient, unless `CompileOptions::wrt` names others.
  bool grad = false;
  /// That gradient's element type: f32, or by default the input's own.
  std::optional<DType> gradType = {};
};

struct OutputOptions {
  /// The input whose memory the output takes over. It has that input's type.
  std::optional<Value> overwrites = {};
};

/// A forward program. Copies share it. It holds the first error that building
/// meets and ignores all that follows, so only compiling needs a check. One
/// thread at a time may build it; after that, any number may compile it.
class Graph {
public:
  explicit Graph(const std::string &name, Where where = Where::current());

  /// A dynamic size, which each call reads off its inputs. The compiler tunes
  /// for `usual`, and the plan serves any value.
  Size size(const std::string &name, int64_t usual,
            Where where = Where::current());

  Value input(const std::string &name, DType type, const Shape &shape,
              const InputOptions &options = {}, Where where = Where::current());
  void output(const std::string &name, const Value &value,
              const OutputOptions &options = {},
              Where where = Where::current());

  /// A scalar. A float type rounds `number`; any other must hold it.
  Value constant(double number, DType type = DType::F32,
                 Where where = Where::current());
  /// The same for each element of a tensor, in row-major order.
  Value constant(const std::vector<double> &elements, DType type,
                 const Dims &shape, Where where = Where::current());

  /// From each output's cotangent to each input's gradient.
  using Rule = std::function<std::vector<Value>(const std::vector<Value> &)>;
  /// `outputs`, with `rule` as their derivative with respect to `inputs`. All
  /// are floats. The rule is called at once, and may use any value so far.
  std::vector<Value> customVjp(const std::vector<Value> &inputs,
                               const std::vector<Value> &outputs,
                               const Rule &rule,
                               Where where = Where::current());

  /// The first error so far.
  Result<void> check() const;
  /// The program as IR, which the tools accept. It names the caller's lines.
  Result<std::string> toText() const;

private:
  friend detail::GraphAccess;
  std::shared_ptr<detail::GraphState> state;
};

/// The graph stays as it is, and may be added to and compiled again.
Result<Plan> compileGraph(const Graph &graph,
                          const CompileOptions &options = {});

} // namespace gradfuse
