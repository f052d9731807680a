// The CUDA C++ for each op of `arith` and `math`.
#pragma once

#include "mlir/IR/Operation.h"

#include <optional>
#include <string>

namespace mlir::gf {

StringRef getTypeName(Type type);
std::string printConstant(TypedAttr constant);

/// The expression for `result`, given the names of its op's operands. Nothing
/// if the op is not covered, or not on these types.
std::optional<std::string> printArithmetic(OpResult result,
                                           ArrayRef<std::string> operands);

/// Roughly how many machine instructions `op` takes.
int64_t countInstructions(Operation *op);

} // namespace mlir::gf
