#include "python/native/Graph.h"

#include "dialect/Graph/Signature.h"
#include "dialect/Interfaces/Rules.h"
#include "dialect/Ops.h"
#include "lib/Driver/ParsedModule.h"
#include "lib/Graph/FunctionBuilder.h"
#include "passes/Pipelines.h"
#include "runtime/core/Errors.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace gradfuse::python {

static Polynomial toPolynomial(const gf::Size &size) {
  Polynomial terms{{size.getConstant(), {}}};
  for (const gf::Size::Term &term : size.getTerms()) {
    std::vector<std::string> names;
    for (const gf::Symbol symbol : term.symbols)
      names.push_back(symbol.name.str());
    terms.emplace_back(term.factor, std::move(names));
  }
  return terms;
}

static Shape getShape(RankedTensorType type) {
  Shape shape;
  for (auto [axis, size] : llvm::enumerate(type.getShape())) {
    if (!ShapedType::isDynamic(size))
      shape.emplace_back(toPolynomial(size));
    else if (gf::hasKnownSizes(type))
      shape.emplace_back(
          toPolynomial(gf::getSize(type, static_cast<int64_t>(axis))));
    else
      shape.emplace_back();
  }
  return shape;
}

struct Graph::Impl {
  Impl(const std::string &name, const Origin &origin)
      : builder(name, {origin.first, origin.second}) {}

  Location locate(const Origin &origin) {
    return builder.locate({origin.first, origin.second});
  }

  Node add(Value value) {
    values.push_back(value);
    return {values.size() - 1,
            std::string(toString(gf::getDType(gf::getElementType(value)))),
            getShape(gf::getTensorType(value))};
  }

  SmallVector<Value> find(const std::vector<size_t> &numbers) const {
    return llvm::map_to_vector(
        numbers, [&](size_t number) { return values.at(number); });
  }

  std::vector<Node> addAll(ValueRange added) {
    std::vector<Node> nodes;
    for (Value value : added)
      nodes.push_back(add(value));
    return nodes;
  }

  gf::FunctionBuilder builder;
  std::vector<Value> values;
};

Graph::Graph(const std::string &name, const Origin &origin)
    : impl(std::make_unique<Impl>(name, origin)) {}

Graph::~Graph() = default;

Result<Node> Graph::addArgument(const std::string &name,
                                const std::string &type) {
  gf::FunctionBuilder &builder = impl->builder;
  const Type parsed = parseType(type, builder.getContext());
  if (!parsed)
    return builder.getError();
  const auto argument =
      builder.addArgument(name, parsed, builder.getFunction().getLoc());
  GRADFUSE_TRY(argument);
  return impl->add(*argument);
}

Result<std::vector<Node>>
Graph::addOp(const std::string &name, const std::vector<size_t> &operands,
             const std::map<std::string, std::string> &attributes,
             const std::vector<ResultSpec> &results, const Origin &origin) {
  MLIRContext *context = impl->builder.getContext();
  OperationState state(impl->locate(origin), name);
  state.addOperands(impl->find(operands));
  for (const auto &[key, text] : attributes) {
    Attribute value = parseAttribute(text, context);
    if (!value)
      return about("'" + key + "' of " + name, impl->builder.getError());
    state.addAttribute(key, value);
  }
  for (const ResultSpec &result : results) {
    const Type type = result ? parseType(*result, context) : Type();
    if (result && !type)
      return impl->builder.getError();
    state.addTypes(isa_and_present<TensorType>(type)
                       ? type
                       : gf::getOpenType(context, type));
  }

  const auto op = impl->builder.addOp(state);
  GRADFUSE_TRY(op);
  return impl->addAll((*op)->getResults());
}

std::vector<Node> Graph::addRule(const std::vector<size_t> &inputs,
                                 const std::vector<size_t> &gradients,
                                 const std::vector<size_t> &outputs,
                                 const std::vector<size_t> &cotangents,
                                 const Origin &origin) {
  return impl->addAll(impl->builder.addRule(
      impl->find(inputs), impl->find(gradients), impl->find(outputs),
      impl->find(cotangents), impl->locate(origin)));
}

std::string Graph::finish(const std::vector<size_t> &results) {
  return impl->builder.print(impl->find(results));
}

/// The positions of the arguments that a cotangent of `result` reaches.
static std::vector<unsigned> findSources(Value result) {
  llvm::SetVector<Value> reached;
  reached.insert(result);
  std::vector<unsigned> sources;
  for (size_t i = 0; i < reached.size(); ++i) {
    const Value value = reached[i];
    if (!gf::isFloat(value))
      continue;
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      sources.push_back(argument.getArgNumber());
      continue;
    }
    auto rule = value.getDefiningOp<gf::VjpOpInterface>();
    if (!rule || rule.isDifferentiable(cast<OpResult>(value).getResultNumber()))
      reached.insert_range(value.getDefiningOp()->getOperands());
  }
  return sources;
}

Result<EntryInfo> describeEntry(const std::string &source,
                                const std::string &name,
                                const std::string &entry) {
  auto program = ParsedModule::parse(source, name);
  GRADFUSE_TRY(program);
  GRADFUSE_TRY((*program)->requireGraph());
  const ModuleOp module = (*program)->module();
  if (failed(gf::prepare(module, entry)))
    return (*program)->error();
  func::FuncOp function =
      gf::findEntry(module, entry).value_or(gf::Entry()).forward;
  if (!function)
    return (*program)->error();
  EntryInfo info;
  for (unsigned index : llvm::seq(function.getNumArguments()))
    info.first.push_back(gf::getArgumentName(function, index));
  for (OpOperand &use : function.front().getTerminator()->getOpOperands())
    info.second.emplace_back(
        gf::getResultName(function, use.getOperandNumber()),
        findSources(use.get()));
  return info;
}

} // namespace gradfuse::python
