#include "lib/Graph/FunctionBuilder.h"

#include "dialect/Graph/Signature.h"
#include "dialect/Interfaces/Rules.h"
#include "dialect/Ops.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::gf {

using gradfuse::Result;

FunctionBuilder::FunctionBuilder(StringRef name, SourcePosition position) {
  context.loadDialect<GfDialect>();
  context.printOpOnDiagnostic(false);
  function = func::FuncOp::create(locate(position), name,
                                  FunctionType::get(&context, {}, {}));
  body = function->addEntryBlock();
}

Location FunctionBuilder::locate(SourcePosition position) {
  return FileLineColLoc::get(&context, position.file, position.line,
                             position.column);
}

gradfuse::Error FunctionBuilder::getError() const {
  return {gradfuse::ErrorCode::InvalidProgram, diagnostic};
}

Result<Value> FunctionBuilder::addArgument(StringRef name, Type type,
                                           Location loc,
                                           NamedAttrList attributes) {
  attributes.set(kNameAttr, StringAttr::get(&context, name));
  if (failed(function->insertArgument(function->getNumArguments(), type,
                                      attributes.getDictionary(&context), loc)))
    return getError();
  return Value(body->getArguments().back());
}

Result<Operation *> FunctionBuilder::addOp(const OperationState &state) {
  Operation *op = OpBuilder::atBlockEnd(body).create(state);
  if (succeeded(inferResultTypes(op)))
    return op;
  op->erase();
  return getError();
}

ValueRange FunctionBuilder::addRule(ArrayRef<Value> inputs,
                                    ArrayRef<Value> gradients,
                                    ArrayRef<Value> outputs,
                                    ArrayRef<Value> cotangents, Location loc) {
  SmallVector<Value> returned(gradients);

  // The rule is what follows from the cotangents. It is handed all else that it
  // reads, as operands that get no gradient.
  DenseSet<Value> inner(llvm::from_range, cotangents);
  const auto isInner = [&](Value value) { return inner.contains(value); };
  SmallVector<Operation *> rule;
  llvm::SetVector<Value> handed(llvm::from_range, outputs);
  handed.insert_range(returned);
  for (Operation &op : *body) {
    if (llvm::none_of(op.getOperands(), isInner))
      continue;
    rule.push_back(&op);
    inner.insert_range(op.getResults());
    handed.insert_range(op.getOperands());
  }
  handed.remove_if(isInner);

  auto builder = OpBuilder::atBlockEnd(body);
  SmallVector<Value> operands(inputs);
  for (Value value : handed) {
    if (isFloat(value)) {
      returned.push_back(value); // Any value of the right type will do.
      value = StopGradientOp::create(builder, loc, value.getType(), value);
    }
    operands.push_back(value);
  }
  auto custom = CustomVjpOp::create(builder, loc,
                                    ValueRange(outputs).getTypes(), operands);

  IRMapping mapping;
  const auto startBlock = [&](Region &region) {
    Block *block =
        builder.createBlock(&region, {}, ValueRange(operands).getTypes(),
                            SmallVector<Location>(operands.size(), loc));
    mapping.map(handed, block->getArguments().drop_front(inputs.size()));
    return block;
  };
  const auto endBlock = [&](ArrayRef<Value> values) {
    CustomReturnOp::create(builder, loc,
                           llvm::map_to_vector(values, [&](Value value) {
                             return mapping.lookup(value);
                           }));
  };
  startBlock(custom.getForward());
  endBlock(outputs);
  Block *backward = startBlock(custom.getBackward());
  for (const Value output : outputs)
    backward->addArgument(output.getType(), loc);
  for (const Value standIn : cotangents)
    mapping.map(standIn, backward->addArgument(standIn.getType(), loc));
  for (Operation *op : rule)
    builder.clone(*op, mapping);
  endBlock(returned);
  return custom.getResults();
}

std::string FunctionBuilder::print(ArrayRef<Value> results,
                                   ArrayRef<DictionaryAttr> attributes) {
  IRMapping mapping;
  const OwningOpRef<func::FuncOp> owner = function->clone(mapping);
  func::FuncOp copy = *owner;
  auto builder = OpBuilder::atBlockEnd(&copy.front());
  auto end = func::ReturnOp::create(
      builder, copy.getLoc(), llvm::map_to_vector(results, [&](Value value) {
        return mapping.lookup(value);
      }));
  copy.setType(
      builder.getFunctionType(copy.getArgumentTypes(), end.getOperandTypes()));
  if (!attributes.empty())
    copy.setAllResultAttrs(attributes);
  std::string text;
  llvm::raw_string_ostream stream(text);
  copy.print(stream, OpPrintingFlags().enableDebugInfo().useLocalScope());
  return text;
}

} // namespace mlir::gf
