// The C++ builder's errors name their cause and the caller's line.
#include "gradfuse/Graph.h"
#include "test/runtime/Support.h"

#include <functional>

namespace gradfuse::test {
namespace {

using enum DType;

std::string lineOf(unsigned line) {
  return __FILE__ ":" + std::to_string(line) + ":";
}

struct Inputs {
  Graph graph{"f"};
  Size tokens = graph.size("tokens", 64);
  Value x = graph.input("x", F32, {tokens, 4});
  Value half = graph.input("half", F16, {tokens, 4});
  Value ids = graph.input("ids", I32, {tokens});
};

/// `build` is written on the line of this call.
void refused(std::string_view cause, const std::function<void(Inputs &)> &build,
             Where where = Where::current()) {
  Inputs in;
  build(in);
  // What follows an error changes nothing.
  in.graph.output("last", in.x + in.half);
  EXPECT_ERROR(compileGraph(in.graph), InvalidProgram, lineOf(where.line()),
               cause);
}

// clang-format off
TEST(GraphErrors, OfOps) {
  refused("'gf.add' op expected 'rhs' to have f32", [](Inputs &in) { in.x + in.half; });
  refused("'gf.compare'", [](Inputs &in) { std::ignore = in.x < in.half; });
  refused("'gf.mul'", [](Inputs &in) { in.x *= in.half; });
  refused("'gf.neg'", [](Inputs &in) { -in.ids; });
  refused("'gf.sum' op expected", [](Inputs &in) { ops::sum(in.x, {-3}); });
  refused("to be 4 * tokens", [](Inputs &in) { ops::reshape(in.x, {in.tokens, 3}); });
  refused("found other", [](Inputs &in) { in.x + in.graph.input("y", F32, {in.graph.size("other", 8), 4}); });
  refused("'rhs' of gf.mul: expected a whole number", [](Inputs &in) { in.ids * 0.5; });
  refused("'predicate' of gf.compare", [](Inputs &in) { ops::compare(in.x, 0, ops::Predicate(99)); });
  refused("found DType 99", [](Inputs &in) { ops::cast(in.x, DType(99)); });
  refused("rank 2 has no axis 2", [](Inputs &in) { in.x.size(2); });
}

TEST(GraphErrors, OfValuesFromElsewhere) {
  refused("'rhs' of gf.add belongs to another graph", [](Inputs &in) { in.x + Inputs().x; });
  refused("size of another graph", [](Inputs &in) { in.graph.input("y", F32, {Inputs().tokens}); });
  refused("size of another graph", [](Inputs &in) { in.graph.input("y", F32, {in.tokens * Inputs().tokens}); });
  refused("'lhs' of gf.add is an empty Value", [](Inputs &in) { Value() + in.x; });
  refused("an operand of gf.concat", [](Inputs &in) { in.x + ops::exp(ops::concat({}, 0)); });
  refused("an operand of gf.add", [](Inputs &in) { in.graph.output("y", ops::add(1, 2)); });
}

TEST(GraphErrors, OfSizesInputsAndConstants) {
  refused("an identifier, found 'a b'", [](Inputs &in) { in.graph.size("a b", 1); });
  refused("another name", [](Inputs &in) { in.graph.size("chunk", 1); });
  refused("from 1 to", [](Inputs &in) { in.graph.size("n", 0); });
  refused("64 as before", [](Inputs &in) { in.graph.size("tokens", 65); });
  refused("found -1; Graph::size", [](Inputs &in) { in.graph.input("y", F32, {kDynamicSize}); });
  refused("past the limits", [](Inputs &in) { in.graph.input("y", F32, {INT64_MAX, 2}); });
  refused("two inputs are named 'x'", [](Inputs &in) { in.graph.input("x", F32, {}); });
  refused("a name for the input", [](Inputs &in) { in.graph.input("", F32, {}); });
  refused("to hold floats", [](Inputs &in) { in.graph.input("y", I32, {}, {.grad = true}); });
  refused("needs grad", [](Inputs &in) { in.graph.input("y", F16, {}, {.gradType = F32}); });
  refused("f32 or its own", [](Inputs &in) { in.graph.input("y", F16, {}, {true, BF16}); });
  refused("expected 3 elements", [](Inputs &in) { in.graph.constant({1, 2}, F32, {3}); });
  refused("range of f16", [](Inputs &in) { in.graph.constant(1e6, F16); });
}

TEST(GraphErrors, OfOutputsAndRules) {
  const auto same = [](const std::vector<Value> &cotangents) { return cotangents; };
  refused("two outputs are named", [](Inputs &in) { for (const Value &y : {in.x, in.ids}) in.graph.output("y", y); });
  refused("overwrite an input", [](Inputs &in) { in.graph.output("y", in.x, {.overwrites = -in.x}); });
  refused("the type of 'half'", [](Inputs &in) { in.graph.output("y", in.x, {.overwrites = in.half}); });
  refused("two outputs overwrite", [](Inputs &in) { for (const char *y : {"a", "b"}) in.graph.output(y, in.x, {in.x}); });
  refused("each of 2 inputs, found 1", [&](Inputs &in) { in.graph.customVjp({in.x, in.x}, {in.x}, same); });
  refused("expected gradient 0", [&](Inputs &in) { in.graph.customVjp({in.x}, {in.half}, same); });
  refused("to hold floats", [&](Inputs &in) { in.graph.customVjp({in.ids}, {in.x}, same); });
  refused("expected a rule", [](Inputs &in) { in.graph.customVjp({in.x}, {in.x}, nullptr); });
}
// clang-format on

TEST(GraphErrors, NameTheOperatorsOwnLineInALongExpression) {
  const Inputs in;
  const unsigned line = __LINE__ + 2;
  const Value y = in.x * 2 + //
                  in.x - in.half;
  EXPECT_ERROR(in.graph.check(), InvalidProgram, lineOf(line), "'gf.sub'");
  EXPECT_EQ(y.size(1), 1);
}

TEST(GraphErrors, ThatOnlyCompilingFindsNameTheLineToo) {
  Inputs in;
  const Shape shape{in.graph.size("unknown", 8), 3};
  const unsigned line = __LINE__ + 1;
  const Value ones = ops::broadcast(in.graph.constant(1), shape);
  in.graph.output("y", ops::sum(ones, {0}));
  EXPECT_OK(in.graph.check());
  EXPECT_ERROR(compileGraph(in.graph), InvalidProgram, lineOf(line),
               "no argument determines the size unknown");
  EXPECT_ERROR(compileGraph(in.graph, {.sizeHints = {{"x", {8}}}}),
               InvalidArgument, "Graph::size");
  EXPECT_ERROR(Graph("").check(), InvalidProgram, lineOf(__LINE__), "a name");
}

} // namespace
} // namespace gradfuse::test
