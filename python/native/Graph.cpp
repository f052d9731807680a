#include "python/native/Graph.h"

#include "dialect/Graph/Signature.h"
#include "dialect/Interfaces/Rules.h"
#include "dialect/Ops.h"
#include "lib/Driver/ParsedModule.h"
#include "passes/Pipelines.h"
#include "runtime/core/Errors.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace gradfuse::python {

static SmallVector<int64_t> toSizes(const Shape &shape) {
  return llvm::map_to_vector(shape, [](std::optional<int64_t> size) {
    return size.value_or(ShapedType::kDynamic);
  });
}

struct Graph::Impl {
  Location locate(const Origin &origin) {
    return FileLineColLoc::get(&context, origin.first, origin.second, 1);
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

  Error error() const { return {ErrorCode::InvalidProgram, diagnostic}; }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::string diagnostic;
  ScopedDiagnosticHandler handler{
      &context, [this](Diagnostic &found) { diagnostic = found.str(); }};
  OwningOpRef<func::FuncOp> function;
  Block *body = nullptr;
  std::vector<Value> values;
};

Graph::Graph(const std::string &name, const Origin &origin)
    : impl(std::make_unique<Impl>()) {
  impl->context.loadDialect<gf::GfDialect>();
  impl->context.printOpOnDiagnostic(false);
  impl->function = func::FuncOp::create(
      impl->locate(origin), name, FunctionType::get(&impl->context, {}, {}));
  impl->body = impl->function->addEntryBlock();
}

Graph::~Graph() = default;

Result<Node> Graph::addArgument(const std::string &name,
                                const std::string &type, const Shape &shape) {
  Type elementType = parseType(type, &impl->context);
  if (!elementType)
    return impl->error();
  Builder builder(&impl->context);
  func::FuncOp function = *impl->function;
  if (failed(function.insertArgument(
          function.getNumArguments(),
          RankedTensorType::get(toSizes(shape), elementType),
          builder.getDictionaryAttr(
              builder.getNamedAttr(gf::kNameAttr, builder.getStringAttr(name))),
          function.getLoc())))
    return impl->error();
  return impl->add(function.getArguments().back());
}

Result<std::vector<Node>>
Graph::addOp(const std::string &name, const std::vector<size_t> &operands,
             const std::map<std::string, std::string> &attributes,
             const std::vector<ResultSpec> &results, const Origin &origin) {
  MLIRContext *context = &impl->context;
  OperationState state(impl->locate(origin), name);
  state.addOperands(impl->find(operands));
  for (const auto &[key, text] : attributes) {
    Attribute value = parseAttribute(text, context);
    if (!value)
      return about("'" + key + "' of " + name, impl->error());
    state.addAttribute(key, value);
  }
  for (const auto &[resultName, type, shape] : results) {
    const auto open = cast<TensorType>(
        gf::getOpenType(context, type ? parseType(*type, context) : Type()));
    state.addTypes(shape ? open.clone(toSizes(*shape)) : open);
  }

  Operation *op = OpBuilder::atBlockEnd(impl->body).create(state);
  if (failed(gf::inferResultTypes(op))) {
    op->erase();
    return impl->error();
  }
  return impl->addAll(op->getResults());
}

std::vector<Node> Graph::addRule(const std::vector<size_t> &inputs,
                                 const std::vector<size_t> &gradients,
                                 const std::vector<size_t> &outputs,
                                 const std::vector<size_t> &cotangents,
                                 const Origin &origin) {
  const SmallVector<Value> results = impl->find(outputs);
  const SmallVector<Value> standIns = impl->find(cotangents);
  SmallVector<Value> returned = impl->find(gradients);

  // The rule is what follows from the cotangents. It is handed all else that it
  // reads, as operands that get no gradient.
  DenseSet<Value> inner(llvm::from_range, standIns);
  const auto isInner = [&](Value value) { return inner.contains(value); };
  SmallVector<Operation *> rule;
  llvm::SetVector<Value> handed(llvm::from_range, results);
  handed.insert_range(returned);
  for (Operation &op : *impl->body) {
    if (llvm::none_of(op.getOperands(), isInner))
      continue;
    rule.push_back(&op);
    inner.insert_range(op.getResults());
    handed.insert_range(op.getOperands());
  }
  handed.remove_if(isInner);

  const Location loc = impl->locate(origin);
  auto builder = OpBuilder::atBlockEnd(impl->body);
  SmallVector<Value> operands = impl->find(inputs);
  for (Value value : handed) {
    if (gf::isFloat(value)) {
      returned.push_back(value); // Any value of the right type will do.
      value = gf::StopGradientOp::create(builder, loc, value.getType(), value);
    }
    operands.push_back(value);
  }
  auto custom = gf::CustomVjpOp::create(
      builder, loc, ValueRange(results).getTypes(), operands);

  IRMapping mapping;
  const auto startBlock = [&](Region &region) {
    Block *block =
        builder.createBlock(&region, {}, ValueRange(operands).getTypes(),
                            SmallVector<Location>(operands.size(), loc));
    mapping.map(handed, block->getArguments().drop_front(inputs.size()));
    return block;
  };
  const auto endBlock = [&](ArrayRef<Value> values) {
    gf::CustomReturnOp::create(builder, loc,
                               llvm::map_to_vector(values, [&](Value value) {
                                 return mapping.lookup(value);
                               }));
  };
  startBlock(custom.getForward());
  endBlock(results);
  Block *backward = startBlock(custom.getBackward());
  for (const Value result : results)
    backward->addArgument(result.getType(), loc);
  for (const Value standIn : standIns)
    mapping.map(standIn, backward->addArgument(standIn.getType(), loc));
  for (Operation *op : rule)
    builder.clone(*op, mapping);
  endBlock(returned);
  return impl->addAll(custom.getResults());
}

std::string Graph::finish(const std::vector<size_t> &results) {
  func::FuncOp function = *impl->function;
  auto builder = OpBuilder::atBlockEnd(impl->body);
  auto end =
      func::ReturnOp::create(builder, function.getLoc(), impl->find(results));
  function.setType(builder.getFunctionType(function.getArgumentTypes(),
                                           end.getOperandTypes()));
  std::string text;
  llvm::raw_string_ostream stream(text);
  function.print(stream, OpPrintingFlags().enableDebugInfo().useLocalScope());
  return text;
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
