#pragma once

#include "lib/OpByOp/OpRunner.h"

namespace gradfuse {

/// One call of a program, which can be run again op by op.
class Replay {
public:
  using Visit = llvm::function_ref<void(mlir::Operation *op,
                                        llvm::ArrayRef<Tensor> operands,
                                        llvm::ArrayRef<Tensor> results)>;

  /// Makes backward read the saved values where forward computes them, after
  /// which `program` serves nothing else.
  Replay(const PlainProgram &program, OpRunner runner);

  /// Takes the arguments, cotangents and accumulators, dense and on the host.
  Result<void> bind(const NamedTensors &given);

  /// Runs the ops that `wanted` need, in order, and shows each to `visit`. A
  /// value is freed after its last reader.
  Result<void> run(llvm::ArrayRef<mlir::Value> wanted, Visit visit);

  /// A result or gradient by its name, or null.
  mlir::Value findOutput(llvm::StringRef name) const {
    return outputs.lookup(name);
  }
  /// Of an argument of forward or backward.
  const NamedTensor &getInput(mlir::Value argument) const {
    return inputs.at(argument);
  }
  /// The place of its op among all that may run, or -1 for an argument.
  int64_t getOrder(mlir::Value value) const {
    return value.getDefiningOp() ? orders.at(value.getDefiningOp()) : -1;
  }

private:
  OpRunner runner;
  llvm::SmallVector<mlir::func::FuncOp> phases;
  std::vector<mlir::Operation *> ops;
  llvm::DenseMap<mlir::Operation *, int64_t> orders;
  llvm::DenseMap<mlir::Value, NamedTensor> inputs;
  llvm::StringMap<mlir::Value> outputs;
};

} // namespace gradfuse
