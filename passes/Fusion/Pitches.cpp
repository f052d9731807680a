// Pads the rows of wide values that only kernels see. A vocabulary of 49,155
// would otherwise leave 16-byte accesses no aligned row to work on.
#include "passes/Fusion/Fusion.h"

namespace mlir::gf {

/// Whole 128-byte lines of 16-bit elements, for an eighth more memory at most.
static constexpr int64_t kPitchStep = 64;
static constexpr int64_t kMinColumns = 8 * kPitchStep;

/// Whether the memory of `value`, under any of its names, is seen only by
/// kernels, and only as rows of `columns`.
static bool isPrivate(Value value, int64_t columns) {
  SmallVector<Value> names{value};
  while (!names.empty()) {
    const Value name = names.pop_back_val();
    if (getRank(name) < 2 || getSize(name, -1) != columns)
      return false;
    for (OpOperand &use : name.getUses()) {
      Operation *user = use.getOwner();
      if (needsOperandsInMemory(user))
        return false;
      if (isa<ReshapeOp>(user))
        names.push_back(user->getResult(0));
      else if (isa<YieldOp>(user))
        names.push_back(user->getParentOp()->getResult(use.getOperandNumber()));
    }
  }
  return true;
}

std::optional<int64_t> getPitch(Value value) {
  value = stripReshapes(value);
  if (auto fusion = value.getDefiningOp<FusionOp>())
    value = fusion.getYielded()[cast<OpResult>(value).getResultNumber()];
  // Only these are written by a store of one element at a time.
  Operation *op = value.getDefiningOp();
  if (!op || !(isElemental(op) || op->hasTrait<Stored>() ||
               op->hasTrait<HasEpilogue>()))
    return std::nullopt;
  if (!isFloat(value) || getRank(value) < 2 || isEmpty(value) ||
      !getSize(value, -1).isStatic())
    return std::nullopt;
  const int64_t columns = getNumColumns(value);
  if (columns < kMinColumns || columns % kAlignedColumns == 0 ||
      !isPrivate(value, columns))
    return std::nullopt;
  return llvm::alignTo(columns, kPitchStep);
}

} // namespace mlir::gf
