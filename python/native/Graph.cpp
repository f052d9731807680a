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

static SmallVector<int64_t> toSizes(const Shape &shape) {
  return llvm::map_to_vector(shape, [](std::optional<int64_t> size) {
    return size.value_or(ShapedType::kDynamic);
  });
}

struct Graph::Impl {
  Impl(const std::string &name, const Origin &origin)
      : builder(name, {origin.first, origin.second}) {}

  Location locate(const Origin &origin) {
    return builder.locate({origin.first, origin.second});
  }

  Node add(Value value) {
    values.push_back(value);
    Shape shape;
    for (int64_t size : gf::getTensorType(value).getShape())
      shape.push_back(ShapedType::isDynamic(size) ? std::nullopt
                                                  : std::optional(size));
    return {values.size() - 1,
            std::string(toString(gf::getDType(gf::getElementType(value)))),
            shape};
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
                                const std::string &type, const Shape &shape) {
  gf::FunctionBuilder &builder = impl->builder;
  Type elementType = parseType(type, builder.getContext());
  if (!elementType)
    return builder.getError();
  const auto argument = builder.addArgument(
      name, RankedTensorType::get(toSizes(shape), elementType),
      builder.getFunction().getLoc());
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
  for (const auto &[resultName, type, shape] : results) {
    const auto open = cast<TensorType>(
        gf::getOpenType(context, type ? parseType(*type, context) : Type()));
    state.addTypes(shape ? open.clone(toSizes(*shape)) : open);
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
