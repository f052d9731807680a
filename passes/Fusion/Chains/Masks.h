// Where a chain's weights are zero whatever its scores are, so that tiles there
// need no visit. For the weights
//
//   exp(select(i >= j, select(document[i] == document[j], s, -inf), -inf))
//
// that is outside the band j <= i + 0, and where the documents differ.
#pragma once

#include "passes/Fusion/Chains/Chain.h"

namespace mlir::gf {

/// A mask that broadcasts to `sizes`, which are the weights' but for a reshape
/// of the batch. It holds where the mask is `expected`.
struct Condition {
  Value mask;
  bool expected = true;
  /// A value that has those sizes.
  Value like;
};

/// The weights are zero unless `i - before <= j <= i + after` and all of
/// `conditions` hold, for a weight's row `i` and column `j`.
struct Support {
  std::optional<Size> before, after;
  SmallVector<Condition> conditions;
};

Support findSupport(const Chain &chain);

} // namespace mlir::gf
