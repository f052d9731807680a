#include "lib/Interpreter/Machine.h"

#include "dialect/Interfaces/ScalarBuilder.h"

namespace mlir::gf {

void forEachIndex(ArrayRef<int64_t> shape,
                  function_ref<void(size_t, ArrayRef<int64_t>)> visit) {
  size_t count = llvm::product_of(shape);
  SmallVector<int64_t> index(shape.size(), 0);
  for (size_t flat = 0; flat < count; ++flat) {
    visit(flat, index);
    for (size_t axis = shape.size();
         axis-- > 0 && ++index[axis] == shape[axis];)
      index[axis] = 0;
  }
}

size_t flatten(ArrayRef<int64_t> shape, ArrayRef<int64_t> index) {
  const int64_t *position = index.end() - shape.size();
  size_t flat = 0;
  for (int64_t size : shape) {
    flat = flat * size + (size == 1 ? 0 : *position);
    ++position;
  }
  return flat;
}

int64_t Machine::evaluate(const Size &size) {
  const Size value = size.evaluate<Size>([&](Symbol symbol) {
    if (!symbols.contains(symbol.name))
      fail("no argument determines the size " + symbol.name.strref());
    return symbols.lookup(symbol.name);
  });
  if (value.getStatic() < 0)
    fail("the size " + size.str() + " comes out as " + value.str());
  return std::max<int64_t>(value.getStatic(), 0);
}

std::vector<int64_t> Machine::evaluateShape(Value tensor) {
  std::vector<int64_t> shape;
  for (const Size &size : getSizes(tensor))
    shape.push_back(evaluate(size));
  return shape;
}

HostTensor &Machine::allocate(Value value) {
  auto tensor = std::make_shared<HostTensor>();
  tensor->dtype = getDType(getElementType(value));
  tensor->shape = evaluateShape(value);
  tensor->elements.resize(llvm::product_of(tensor->shape));
  tensors[value] = tensor;
  unfinished[value] = tensor.get();
  return *tensor;
}

void Machine::fail(const Twine &message) {
  if (!failure)
    failure = message.str();
}

void Machine::runPointwise(PointwiseOpInterface op) {
  OpBuilder builder(op.getContext());
  Block block;
  for (Value operand : op->getOperands())
    block.addArgument(getScalarType(getElementType(operand)), op.getLoc());
  builder.setInsertionPointToEnd(&block);
  ScalarBuilder s{builder, op.getLoc()};
  Value element = op.buildScalar(s, block.getArguments());
  ScalarProgram program(block, exact);

  std::vector<std::pair<const HostTensor *, Scalar *>> inputs;
  for (auto [operand, argument] :
       llvm::zip(op->getOperands(), block.getArguments()))
    inputs.emplace_back(&get(operand), &program[argument]);
  const Scalar &output = program[element];
  auto check = dyn_cast<CheckOp>(*op);
  HostTensor &result = allocate(op->getResult(0));
  forEachIndex(result.shape, [&](size_t flat, ArrayRef<int64_t> index) {
    for (auto [tensor, slot] : inputs)
      *slot = tensor->elements[flatten(tensor->shape, index)];
    if (check && !inputs[1].second->integer)
      failCheck(check.getMessage(), inputs[0].second->integer);
    program.run([&](Operation *unknown) {
      fail("cannot evaluate " + unknown->getName().getStringRef());
    });
    result.elements[flat] = output;
  });
  branches.add(static_cast<int64_t>(program.branches.digest));
}

void Machine::runFusion(FusionOp fusion) {
  for (Operation &op : fusion.getBody()->without_terminator()) {
    dispatch(&op);
    if (failure)
      return;
    roundResults();
  }
  for (auto [result, value] :
       llvm::zip_equal(fusion.getResults(), fusion.getYielded())) {
    SharedTensor tensor = tensors.at(value);
    tensors[result] = std::move(tensor);
  }
}

void Machine::dispatch(Operation *op) {
  if (auto fusion = dyn_cast<FusionOp>(op))
    return runFusion(fusion);
  if (auto pointwise = dyn_cast<PointwiseOpInterface>(op))
    return runPointwise(pointwise);
  if (runPrimitive(*this, op) || runChainOp(*this, op) || runKernel(*this, op))
    return;
  fail("the interpreter cannot run " + op->getName().getStringRef());
}

void Machine::roundResults() {
  for (auto [value, tensor] : unfinished) {
    Type type = getElementType(value);
    if (!isFloat(type))
      for (Scalar element : tensor->elements)
        branches.add(element.integer);
    else if (!exact)
      for (Scalar &element : tensor->elements)
        element.real = roundTo(element.real, type);
    else if (noise)
      for (Scalar &element : tensor->elements)
        element.real *=
            1 + std::uniform_real_distribution(-0x1p-48, 0x1p-48)(*noise);
  }
  unfinished.clear();
}

llvm::Expected<std::vector<SharedTensor>>
Machine::run(Block &body, ArrayRef<SharedTensor> arguments) {
  for (auto [argument, tensor] : llvm::zip(body.getArguments(), arguments)) {
    // Ops trust their types, and the IR may have been edited after a pass.
    if (tensor->shape != evaluateShape(argument) ||
        std::ssize(tensor->elements) != llvm::product_of(tensor->shape))
      return llvm::createStringError(
          "argument " + Twine(argument.getArgNumber()) + " of " +
          body.getParentOp()->getName().getStringRef() +
          " is given a tensor of another shape");
    tensors[argument] = tensor;
  }
  DenseMap<Value, Operation *> lastUser;
  const auto forEachOperand = [](Operation &op,
                                 function_ref<void(Value)> visit) {
    llvm::for_each(op.getOperands(), visit);
    if (auto fusion = dyn_cast<FusionOp>(op))
      for (Operation &inner : *fusion.getBody())
        llvm::for_each(inner.getOperands(), visit);
  };
  for (Operation &op : body)
    forEachOperand(op, [&](Value operand) { lastUser[operand] = &op; });

  for (Operation &op : body.without_terminator()) {
    dispatch(&op);
    if (failure)
      return llvm::createStringError(*failure);
    roundResults();
    forEachOperand(op, [&](Value operand) {
      if (lastUser[operand] == &op)
        tensors.erase(operand);
    });
  }
  std::vector<SharedTensor> results;
  for (Value result : body.getTerminator()->getOperands())
    results.push_back(tensors.at(result));
  tensors.clear();
  return results;
}

} // namespace mlir::gf
