#include "gradfuse/Graph.h"

#include "dialect/Graph/Signature.h"
#include "dialect/Kernel/KernelOps.h"
#include "lib/Graph/GraphState.h"
#include "runtime/core/Errors.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace gradfuse {
namespace {

namespace gf = mlir::gf;
using detail::GraphAccess;
using detail::GraphState;
using Values = llvm::SmallVector<mlir::Value>;

std::string spell(mlir::Type type) { return llvm::formatv("{0}", type); }

Result<void> checkSize(GraphState &graph, const std::string &name,
                       int64_t usual) {
  const auto isWordPart = [](char c) { return llvm::isAlnum(c) || c == '_'; };
  if (name.empty() || llvm::isDigit(name[0]) || !llvm::all_of(name, isWordPart))
    return invalidArgument(
        "expected a size's name to be an identifier, found '", name, "'");
  if (name == gf::ChunksOp::kSymbol)
    return invalidArgument("the compiler keeps the size '", name,
                           "' for itself: choose another name");
  if (usual < 1 || usual > INT32_MAX)
    return invalidArgument("expected the usual value of '", name,
                           "' to be from 1 to 2^31 - 1, found ", usual);
  const int64_t first = graph.usualSizes.try_emplace(name, usual).first->second;
  if (usual != first)
    return invalidArgument("expected the usual value of '", name, "' to be ",
                           first, " as before, found ", usual);
  return {};
}

Result<void> takeName(llvm::StringSet<> &taken, const std::string &name,
                      std::string_view kind) {
  if (name.empty())
    return invalidArgument("expected a name for the ", kind);
  if (!taken.insert(name).second)
    return invalidArgument("two ", kind, "s are named '", name, "'");
  return {};
}

Result<mlir::Value> addInput(GraphState &graph, const std::string &name,
                             DType type, const Shape &shape,
                             const InputOptions &options, Where where) {
  GRADFUSE_TRY(takeName(graph.inputNames, name, "input"));
  const auto elementType = graph.unwrap(type);
  GRADFUSE_TRY(elementType);
  const std::string subject = concatText("input '", name, "'");
  const auto tensor = graph.unwrap(shape, *elementType, subject);
  GRADFUSE_TRY(tensor);
  if (options.gradType && !options.grad)
    return invalidArgument(subject,
                           " has a gradType, which needs grad as well");
  mlir::Builder builder(graph.builder.getContext());
  mlir::NamedAttrList attributes;
  if (options.grad) {
    const DType gradType = options.gradType.value_or(type);
    if (!isFloat(type))
      return invalidArgument("expected ", subject,
                             ", which has grad, to hold floats, found ",
                             toString(type));
    if (gradType != type && gradType != DType::F32)
      return invalidArgument("expected the gradType of ", subject,
                             " to be f32 or its own element type");
    attributes.set(gf::kGradAttr,
                   options.gradType
                       ? mlir::TypeAttr::get(*graph.unwrap(gradType))
                       : mlir::Attribute(builder.getUnitAttr()));
  }
  return graph.builder.addArgument(name, *tensor, graph.locate(where),
                                   attributes);
}

/// The name of `target`, if `output` can take its memory.
Result<std::string> claimInput(GraphState &graph, const Value &target,
                               mlir::Value output, const std::string &subject) {
  const auto value = graph.unwrap(target, "what " + subject + " overwrites");
  GRADFUSE_TRY(value);
  const auto input = llvm::dyn_cast<mlir::BlockArgument>(*value);
  if (!input)
    return invalidArgument("expected ", subject,
                           " to overwrite an input, found an op's result");
  const std::string name =
      gf::getArgumentName(graph.builder.getFunction(), input.getArgNumber());
  if (input.getType() != output.getType())
    return invalidArgument("expected ", subject, " to have the type of '", name,
                           "', ", spell(input.getType()), ", found ",
                           spell(output.getType()));
  if (!graph.overwrittenNames.insert(name).second)
    return invalidArgument("two outputs overwrite '", name, "'");
  return name;
}

Result<mlir::Value> addOutput(GraphState &graph, const std::string &name,
                              const Value &value,
                              const OutputOptions &options) {
  const std::string subject = concatText("output '", name, "'");
  const auto output = graph.unwrap(value, subject);
  GRADFUSE_TRY(output);
  GRADFUSE_TRY(takeName(graph.outputNames, name, "output"));
  mlir::Builder builder(graph.builder.getContext());
  mlir::NamedAttrList attributes;
  attributes.set(gf::kNameAttr, builder.getStringAttr(name));
  if (options.overwrites) {
    const auto input = claimInput(graph, *options.overwrites, *output, subject);
    GRADFUSE_TRY(input);
    attributes.set(gf::kOverwritesAttr, builder.getStringAttr(*input));
  }
  graph.outputs.push_back(*output);
  graph.outputAttributes.push_back(builder.getDictionaryAttr(attributes));
  return *output;
}

Result<Values> unwrapFloats(GraphState &graph, const std::vector<Value> &values,
                            std::string_view kind) {
  Values floats;
  for (const Value &value : values) {
    const std::string subject =
        concatText(kind, " ", floats.size(), " of customVjp");
    const auto unwrapped = graph.unwrap(value, subject);
    GRADFUSE_TRY(unwrapped);
    if (!gf::isFloat(*unwrapped))
      return invalidArgument("expected ", subject, " to hold floats, found ",
                             toString(value.type()));
    floats.push_back(*unwrapped);
  }
  return floats;
}

Result<void> checkGradients(const Values &gradients, const Values &inputs) {
  if (gradients.size() != inputs.size())
    return invalidArgument(
        "expected the rule to give one gradient for each of ", inputs.size(),
        " inputs, found ", gradients.size());
  for (auto [number, gradient, input] : llvm::enumerate(gradients, inputs)) {
    const mlir::Type f32 = mlir::Float32Type::get(input.getContext());
    if (gradient.getType() != input.getType() &&
        gradient.getType() != gf::withElementType(input, f32))
      return invalidArgument(
          "expected gradient ", number, " to be ", spell(input.getType()),
          " as its input, or that in f32, found ", spell(gradient.getType()));
  }
  return {};
}

Result<mlir::ValueRange> addCustomVjp(GraphState &graph,
                                      const std::vector<Value> &inputs,
                                      const std::vector<Value> &outputs,
                                      const Graph::Rule &rule, Where where) {
  if (!rule || outputs.empty())
    return invalidArgument("expected a rule, and at least one output");
  const auto ins = unwrapFloats(graph, inputs, "input");
  GRADFUSE_TRY(ins);
  const auto outs = unwrapFloats(graph, outputs, "output");
  GRADFUSE_TRY(outs);
  // Any new value of an output's type can stand in for its cotangent.
  std::vector<Value> standIns;
  standIns.reserve(outputs.size());
  for (const Value &output : outputs)
    standIns.push_back(ops::stopGradient(output, where));
  const auto cotangents = unwrapFloats(graph, standIns, "cotangent");
  GRADFUSE_TRY(cotangents);
  const auto gradients = unwrapFloats(graph, rule(standIns), "gradient");
  GRADFUSE_TRY(gradients);
  GRADFUSE_TRY(checkGradients(*gradients, *ins));
  return graph.builder.addRule(*ins, *gradients, *outs, *cotangents,
                               graph.locate(where));
}

} // namespace

Graph::Graph(const std::string &name, Where where)
    : state(std::make_shared<GraphState>(name, where)) {}

Size Graph::size(const std::string &name, int64_t usual, Where where) {
  if (const auto valid = checkSize(*state, name, usual);
      !valid && !state->firstError)
    state->firstError = detail::locateError(where, valid.error());
  const gf::Symbol symbol{
      mlir::StringAttr::get(state->builder.getContext(), name), usual};
  return GraphAccess::wrap(detail::SizeState{gf::Size(symbol), state});
}

Value Graph::input(const std::string &name, DType type, const Shape &shape,
                   const InputOptions &options, Where where) {
  return state->attempt(where, [&] {
    return addInput(*state, name, type, shape, options, where);
  });
}

void Graph::output(const std::string &name, const Value &value,
                   const OutputOptions &options, Where where) {
  state->attempt(where,
                 [&] { return addOutput(*state, name, value, options); });
}

Value Graph::constant(double number, DType type, Where where) {
  return constant({number}, type, {}, where);
}

Value Graph::constant(const std::vector<double> &elements, DType type,
                      const Dims &shape, Where where) {
  return state->attempt(where, [&] {
    return state->addConstant(elements, type, {shape.begin(), shape.size()},
                              where);
  });
}

std::vector<Value> Graph::customVjp(const std::vector<Value> &inputs,
                                    const std::vector<Value> &outputs,
                                    const Rule &rule, Where where) {
  return state->attempt(where, outputs.size(), [&] {
    return addCustomVjp(*state, inputs, outputs, rule, where);
  });
}

Result<void> Graph::check() const {
  return state->firstError ? *state->firstError : Result<void>();
}

Result<std::string> Graph::toText() const {
  GRADFUSE_TRY(check());
  const std::scoped_lock lock(state->printing);
  return state->builder.print(state->outputs, state->outputAttributes);
}

Result<Plan> compileGraph(const Graph &graph, const CompileOptions &options) {
  const auto text = graph.toText();
  GRADFUSE_TRY(text);
  if (!options.sizeHints.empty())
    return invalidArgument("a graph takes no sizeHints: give Graph::size the "
                           "usual value");
  return compileSource(
      *text, options,
      GraphAccess::state(graph)->builder.getFunction().getSymName());
}

} // namespace gradfuse
