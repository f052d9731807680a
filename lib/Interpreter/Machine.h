// The state of one run of the interpreter.
#pragma once

#include "dialect/Kernel/KernelOps.h"
#include "lib/Interpreter/Interpreter.h"
#include "llvm/ADT/MapVector.h"

#include <memory>
#include <random>

namespace mlir::gf {

using SharedTensor = std::shared_ptr<const HostTensor>;

class Machine {
public:
  /// With `exact`, floats are never rounded.
  Machine(bool exact, DenseMap<StringAttr, int64_t> symbols)
      : exact(exact), symbols(std::move(symbols)) {}

  /// Runs a function's body and returns what it returns.
  llvm::Expected<std::vector<SharedTensor>>
  run(Block &body, ArrayRef<SharedTensor> arguments);

  // For the code that runs an op.

  bool isExact() const { return exact; }
  int64_t evaluate(const Size &size);
  std::vector<int64_t> evaluateShape(Value tensor);
  /// A machine for a nested block, in which `symbol` has `value`.
  Machine withSymbol(StringAttr symbol, int64_t value) const {
    Machine nested(exact, symbols);
    nested.symbols[symbol] = value;
    return nested;
  }
  const HostTensor &get(Value value) const { return *tensors.at(value); }
  /// Makes `value`'s tensor, full of zeros. Floats written to it are rounded to
  /// their type once the op has run.
  HostTensor &allocate(Value value);
  /// Ends the run after this op. The first message wins.
  void fail(const Twine &message);
  /// What a gf.check does with a bad value.
  void failCheck(StringRef message, int64_t value) {
    fail(message + ", found " + Twine(value));
  }

  Branches branches;
  /// See InterpreterOptions::noiseSeed.
  std::optional<std::mt19937_64> noise;

private:
  void dispatch(Operation *op);
  void runFusion(FusionOp fusion);
  void runPointwise(PointwiseOpInterface op);
  void roundResults();

  bool exact;
  DenseMap<StringAttr, int64_t> symbols;
  DenseMap<Value, SharedTensor> tensors;
  llvm::MapVector<Value, HostTensor *> unfinished;
  std::optional<std::string> failure;
};

/// Runs a primitive that is not pointwise. Returns false for any other op.
bool runPrimitive(Machine &machine, Operation *op);

/// Runs an op of ChainOps.td. Returns false for any other op.
bool runChainOp(Machine &machine, Operation *op);

/// Runs gfk.kernel or gfk.chunks. Returns false for any other op.
bool runKernel(Machine &machine, Operation *op);

/// Integers of `type` wrap.
void addTerm(Scalar &sum, Scalar term, Type type);
/// The positions of `scores` in top-k's order.
SmallVector<int64_t> rankDescending(ArrayRef<Scalar> scores);

/// Calls `visit(flat, index)` for each position of `shape`, in row-major order.
void forEachIndex(ArrayRef<int64_t> shape,
                  function_ref<void(size_t, ArrayRef<int64_t>)> visit);

/// Where a tensor of `shape` holds `index`, after NumPy's broadcasting.
size_t flatten(ArrayRef<int64_t> shape, ArrayRef<int64_t> index);

} // namespace mlir::gf
