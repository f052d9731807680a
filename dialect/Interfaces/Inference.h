// Result types, worked out from the rules that an op states for its verifier.
#pragma once

#include "mlir/IR/Operation.h"

#include <optional>
#include <string>

namespace mlir::gf {

/// What is known of a result before its op's rules are consulted.
struct ResultHint {
  /// As the op's definition has it.
  std::string name;
  /// If null, the first of the operands' element types that the rules accept.
  Type elementType = {};
  /// Needed only where the rules leave it open, as for gf.reshape.
  std::optional<SmallVector<int64_t>> shape = {};
};

/// Sets the types of a graph op's results, one for each hint, and verifies the
/// op. Unlike the verifier it refuses to equate a `?` with a static size.
LogicalResult inferResultTypes(Operation *op, ArrayRef<ResultHint> hints);

} // namespace mlir::gf
