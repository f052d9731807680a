#include "lib/OpByOp/OpRunner.h"

#include "lib/Interpreter/Machine.h"
#include "runtime/core/Errors.h"

using namespace mlir;

namespace gradfuse {

/// A function of `op` alone. After its operands it takes an empty tensor for
/// each of `symbols`, whose rows give that symbol its value.
static OwningOpRef<func::FuncOp> isolate(Operation *op,
                                         ArrayRef<gf::Symbol> symbols) {
  OpBuilder builder(op->getContext());
  auto types = llvm::to_vector(op->getOperandTypes());
  for (const gf::Symbol symbol : symbols)
    types.push_back(
        gf::getTensorType({gf::Size(symbol), 0}, builder.getF32Type()));
  auto func = func::FuncOp::create(
      op->getLoc(), "op", builder.getFunctionType(types, op->getResultTypes()));
  builder.setInsertionPointToStart(func.addEntryBlock());
  Operation *copy = builder.clone(*op);
  copy->setOperands(func.getArguments().take_front(op->getNumOperands()));
  copy->removeDiscardableAttr(gf::kOriginAttr);
  func::ReturnOp::create(builder, op->getLoc(), copy->getResults());
  return func;
}

Result<void> OpRunner::interpret(Operation *op, ArrayRef<Tensor> operands,
                                 ArrayRef<Tensor> results) const {
  std::vector<gf::SharedTensor> arguments;
  for (const Tensor &operand : operands)
    arguments.push_back(std::make_shared<gf::HostTensor>(
        gf::HostTensor::fromBytes(operand.type,
                                  {operand.shape.begin(), operand.shape.end()},
                                  operand.data)));
  const OwningOpRef<func::FuncOp> func = isolate(op, {});
  auto values = gf::Machine(/*exact=*/false, sizes.values)
                    .run(func.get().front(), arguments);
  if (!values)
    return makeError(ErrorCode::InvalidData,
                     llvm::toString(values.takeError()));
  for (auto [value, result] : llvm::zip_equal(*values, results))
    llvm::copy(value->toBytes(), static_cast<std::byte *>(result.data));
  return {};
}

Result<Executable> OpRunner::load(Operation *op) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  isolate(op, sizes.symbols)->print(stream, OpPrintingFlags().useLocalScope());
  if (const auto found = executables.find(text); found != executables.end())
    return found->second;
  const auto parsed = ParsedModule::parse(text, "op");
  GRADFUSE_TRY(parsed);
  const auto plan =
      compileTrusted(**parsed, {.target = cpu.target(), .strict = true});
  GRADFUSE_TRY(plan);
  auto executable = cpu.load(*plan);
  if (executable)
    executables.emplace(text, *executable);
  return executable;
}

Result<void> OpRunner::launch(Operation *op, ArrayRef<Tensor> operands,
                              ArrayRef<Tensor> results) {
  const auto executable = load(op);
  GRADFUSE_TRY(executable);
  std::vector<Tensor> tensors = operands.vec();
  for (const gf::Symbol symbol : sizes.symbols)
    tensors.push_back({.shape = {sizes.values.at(symbol.name), 0}});
  llvm::append_range(tensors, results);
  NamedTensors inputs, outputs;
  for (auto [info, tensor] :
       llvm::zip_equal(executable->plan().signature(), tensors))
    (info.role == TensorRole::Input ? inputs : outputs)
        .push_back({info.name, tensor});
  const auto call = executable->forward(inputs, outputs);
  GRADFUSE_TRY(call);
  GRADFUSE_TRY(call->check());
  return executable->trim();
}

Result<std::vector<Tensor>> OpRunner::run(Operation *op,
                                          ArrayRef<Tensor> operands) {
  if (isa<gf::ReshapeOp>(op) || op->hasTrait<gf::Mark>()) {
    Tensor same = operands.front();
    same.shape = sizes.getShape(op->getResult(0));
    same.strides = {};
    return std::vector{same};
  }
  std::vector<Tensor> results;
  int64_t elements = 0;
  for (const Value value : op->getResults()) {
    auto result = cpu.allocate(gf::getDType(gf::getElementType(value)),
                               sizes.getShape(value));
    GRADFUSE_TRY(result);
    elements += results.emplace_back(*std::move(result)).elementCount();
  }
  for (const Tensor &operand : operands)
    elements += operand.elementCount();
  if (elements <= maxInterpreted || isa<gf::ConstantOp>(op))
    GRADFUSE_TRY(interpret(op, operands, results));
  else
    GRADFUSE_TRY(launch(op, operands, results));
  return results;
}

} // namespace gradfuse
