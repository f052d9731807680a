// Pads the rows of wide values that only kernels see. A vocabulary of 49,155
// would otherwise leave TMA and 16-byte accesses no aligned row to work on.
#include "passes/Fusion/Fusion.h"

namespace mlir::gf {

/// Whole 128-byte lines of 16-bit elements, for an eighth more memory at most.
static constexpr int64_t kPitchStep = 64;
static constexpr int64_t kMinColumns = 8 * kPitchStep;

static bool needsPadding(Operation &op) {
  // An epilogue may replace a reduction, after products have seen its layout.
  if ((!isElemental(&op) && !isa<MatmulOp>(op)) || isa<ReshapeOp>(op) ||
      getReducer(&op))
    return false;
  const Value value = op.getResult(0);
  return isFloat(value) && getRank(value) > 1 && !isEmpty(value) &&
         getNumColumns(value) >= kMinColumns &&
         getNumColumns(value) % kAlignedColumns != 0;
}

void choosePitches(Fusion &fusion) {
  for (Operation &op : fusion.block) {
    if (!needsPadding(op))
      continue;
    const int64_t columns = getNumColumns(op.getResult(0));
    SmallVector<Value> views{op.getResult(0)};
    bool isPrivate = true;
    for (size_t i = 0; i < views.size() && isPrivate; ++i) {
      isPrivate = getRank(views[i]) > 1 && getSize(views[i], -1) == columns;
      for (Operation *user : views[i].getUsers()) {
        isPrivate &=
            !isa<ChunksOp>(user) && !user->hasTrait<OpTrait::IsTerminator>();
        if (isa<ReshapeOp>(user))
          views.push_back(user->getResult(0));
      }
    }
    if (isPrivate)
      for (const Value view : views)
        fusion.pitches[view] = llvm::alignTo(columns, kPitchStep);
  }
}

} // namespace mlir::gf
