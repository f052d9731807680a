// Turns a user's indices and offsets into those that primitives can trust.
#pragma once

#include "dialect/Graph/Builder.h"

namespace mlir::gf {

/// What the ops that made an index tensor guarantee about it.
struct IndexFacts {
  /// Every index is below this.
  std::optional<Size> bound;
  bool mayBeDropped = true;
  bool mayBePoisoned = true;
};

IndexFacts getIndexFacts(Value index);

/// An operand that holds indices or offsets.
struct IndexOperand {
  Operation *user;
  /// The operand's name in the op's definition.
  StringRef role;
  Value value;
};

enum class Dropping : uint8_t { Refused, Allowed };

/// The indices as i32, with kPoisoned for each one outside [0, bound), or
/// outside [-1, bound) if dropping is allowed. A check is built only if the
/// facts leave doubt. Where the optional mask `live` is false, an index may be
/// anything and gives kDropped.
Value checkIndices(GraphBuilder &g, const IndexOperand &operand,
                   const Size &bound, Dropping dropping, Value live = {});

/// The offsets as i32: valid for `rows` rows, or all kPoisoned.
Value checkOffsets(GraphBuilder &g, const IndexOperand &operand,
                   const Size &rows);

/// For an index that names each row `repeats` times at most: where it does so.
struct InverseMap {
  /// `repeats` entries for each row, in order. Negative ones name nothing.
  Value positions;
  int64_t repeats;
};
/// Knows that for a sort's or a plan's maps, divided by a constant or not.
std::optional<InverseMap> findInverseMap(Value index);

/// `index / divisor`, but negative entries stay as they are.
Value divideIndex(GraphBuilder &g, Value index, const Size &divisor);

/// Whether the two are, unchanged, the maps that one plan gave.
bool areOnePlansMaps(Value slots, Value inverse);

/// Refuses `op` if the program shows that its `slots` and `inverse` are not one
/// plan's. Calls must have been inlined.
LogicalResult verifyPlanOperands(Operation *op);

/// `map`, which is `slots` or `inverse`, as checkIndices gives it. Each entry
/// that `other`, named `otherRole`, does not map back is poisoned as well.
Value checkMapsBack(GraphBuilder &g, const IndexOperand &map, Value other,
                    StringRef otherRole);

/// What a gather gives where `index` is negative, as a tensor that broadcasts
/// to the index's shape: NaN for kPoisoned, and otherwise 0.
Value getMissingElement(GraphBuilder &g, Value index, Type elementType);

} // namespace mlir::gf
