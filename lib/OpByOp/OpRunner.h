#pragma once

#include "gradfuse/Device.h"
#include "lib/OpByOp/PlainProgram.h"

#include <map>
#include <string>

namespace gradfuse {

/// Runs one primitive at a time, on dense host tensors. A small one goes to the
/// interpreter. A large one becomes a plan of its own for the CPU, which equal
/// ops share, so that a model takes only a few times as long as in eager.
class OpRunner {
public:
  /// An op is small if its operands and results have at most `maxInterpreted`
  /// elements in all.
  OpRunner(Device cpu, const BoundSizes &sizes, int64_t maxInterpreted)
      : cpu(std::move(cpu)), sizes(sizes), maxInterpreted(maxInterpreted) {}

  Result<std::vector<Tensor>> run(mlir::Operation *op,
                                  llvm::ArrayRef<Tensor> operands);

private:
  Result<void> interpret(mlir::Operation *op, llvm::ArrayRef<Tensor> operands,
                         llvm::ArrayRef<Tensor> results) const;
  Result<Executable> load(mlir::Operation *op);
  Result<void> launch(mlir::Operation *op, llvm::ArrayRef<Tensor> operands,
                      llvm::ArrayRef<Tensor> results);

  Device cpu;
  const BoundSizes &sizes;
  int64_t maxInterpreted;
  /// By the text of a function that holds the op.
  std::map<std::string, Executable> executables;
};

} // namespace gradfuse
