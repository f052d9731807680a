#include "lib/OpByOp/Replay.h"

#include "runtime/core/DTypes.h"
#include "runtime/core/Errors.h"

#include <cstring>

using namespace mlir;

namespace gradfuse {

Replay::Replay(const PlainProgram &program, OpRunner runner)
    : runner(std::move(runner)) {
  SmallVector<Value> saved;
  for (func::FuncOp func : {program.entry.forward, program.entry.backward}) {
    if (!func)
      continue;
    phases.push_back(func);
    for (auto [argument, value] :
         llvm::zip(func.getArguments().take_back(saved.size()), saved))
      argument.replaceAllUsesWith(value);
    for (Operation &op : func.front().without_terminator()) {
      orders[&op] = std::ssize(ops);
      ops.push_back(&op);
    }
    for (auto [index, value] :
         llvm::enumerate(func.front().getTerminator()->getOperands())) {
      if (gf::isSavedResult(func, index))
        saved.push_back(value);
      else
        outputs[gf::getResultName(func, index)] = value;
    }
  }
}

static Result<Tensor> makeOne(DType type) {
  auto one = hostTensor(type, {});
  const uint64_t bits = bitsOfOne(info(type));
  if (one)
    std::memcpy(one->data, &bits, byteWidth(type));
  return one;
}

Result<void> Replay::bind(const NamedTensors &given) {
  for (func::FuncOp func : phases) {
    for (auto [index, argument] : llvm::enumerate(func.getArguments())) {
      if (gf::isSavedArgument(func, index))
        continue;
      const std::string name = gf::getArgumentName(func, index);
      const Tensor *found = findTensor(given, name);
      if (!found && (!func.getArgAttr(index, gf::kCotangentAttr) ||
                     gf::getRank(argument) != 0))
        return invalidArgument("input '", name, "' is missing");
      const auto tensor =
          found ? *found : makeOne(gf::getDType(gf::getElementType(argument)));
      GRADFUSE_TRY(tensor);
      inputs[argument] = {name, *tensor};
    }
  }
  return {};
}

Result<void> Replay::run(ArrayRef<Value> wanted, Visit visit) {
  DenseMap<Value, Operation *> lastReaders;
  const DenseSet<Value> roots(llvm::from_range, wanted);
  SmallVector<Operation *> needed;
  for (Operation *op : llvm::reverse(ops)) {
    if (llvm::none_of(op->getResults(), [&](Value result) {
          return roots.contains(result) || lastReaders.contains(result);
        }))
      continue;
    needed.push_back(op);
    for (const Value operand : op->getOperands())
      lastReaders.try_emplace(operand, op);
  }

  DenseMap<Value, Tensor> live;
  for (Operation *op : llvm::reverse(needed)) {
    std::vector<Tensor> operands;
    for (const Value value : op->getOperands())
      operands.push_back(isa<BlockArgument>(value) ? getInput(value).tensor
                                                   : live.at(value));
    const auto results = runner.run(op, operands);
    if (!results)
      return about(gf::describeOrigin(gf::getOrigin(op), op->getLoc()),
                   results.error());
    visit(op, operands, *results);
    for (auto [value, result] : llvm::zip_equal(op->getResults(), *results))
      if (lastReaders.contains(value))
        live[value] = result;
    for (const Value value : op->getOperands())
      if (lastReaders.at(value) == op)
        live.erase(value);
  }
  return {};
}

} // namespace gradfuse
