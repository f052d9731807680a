#include "python/native/Graph.h"

#include "dialect/Inference.h"
#include "dialect/Ops.h"
#include "dialect/Signature.h"
#include "lib/Program.h"
#include "runtime/Errors.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/TypeUtilities.h"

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
  SmallVector<gf::ResultHint> hints;
  for (const auto &[resultName, type, shape] : results) {
    state.addTypes(NoneType::get(context));
    hints.push_back({resultName, type ? parseType(*type, context) : Type()});
    if (shape)
      hints.back().shape = toSizes(*shape);
  }

  Operation *op = OpBuilder::atBlockEnd(impl->body).create(state);
  if (failed(gf::inferResultTypes(op, hints))) {
    op->erase();
    return impl->error();
  }
  std::vector<Node> nodes;
  for (Value result : op->getResults())
    nodes.push_back(impl->add(result));
  return nodes;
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

Result<EntryInfo> describeEntry(const std::string &source,
                                const std::string &name,
                                const std::string &entry) {
  auto program = Program::parse(source, name);
  GRADFUSE_TRY(program);
  func::FuncOp function =
      gf::findEntry((*program)->module(), entry).value_or(gf::Entry()).forward;
  if (!function)
    return (*program)->error();
  std::vector<std::string> names;
  for (unsigned index : llvm::seq(function.getNumArguments()))
    names.push_back(gf::getArgumentName(function, index));
  return EntryInfo(names,
                   llvm::any_of(function.getResultTypes(), [](Type type) {
                     return isa<FloatType>(getElementTypeOrSelf(type));
                   }));
}

} // namespace gradfuse::python
