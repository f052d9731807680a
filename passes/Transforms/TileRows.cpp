// Puts the ops around a very wide GEMM into a loop over chunks of its rows.
#include "dialect/Graph/Signature.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/Notes.h"
#include "passes/TargetInfo.h"
#include "passes/Transforms/WideRegion.h"

namespace mlir::gf {

#define GEN_PASS_DEF_TILEROWSPASS
#include "passes/Passes.h.inc"

/// Logits so narrow that this many rows fit in a chunk are left whole.
static constexpr int64_t kMaxChunkRows = int64_t{1} << 16;

/// What a head whose gradients are in forward stores for each logit. Only
/// logits as wide as their gradient share its buffer.
static int64_t countHoistedBytes(MatmulOp gemm) {
  const int64_t gradientBytes = getElementBytes(gemm.getLhs());
  const llvm::SetVector<Value> wide = followRows(gemm);
  // The values that the row reductions read, and those that lead to them.
  llvm::SetVector<Value> early;
  for (const Value value : wide)
    if (llvm::any_of(value.getUses(), isReducedAlongColumns))
      early.insert(value);
  for (size_t i = 0; i < early.size(); ++i)
    for (const Value operand : early[i].getDefiningOp()->getOperands())
      if (wide.contains(operand))
        early.insert(operand);
  const bool shares = llvm::any_of(wide, [&](Value value) {
    return value.getDefiningOp<CoarsenOp>() ||
           (getElementBytes(value) == gradientBytes && early.contains(value));
  });
  return gradientBytes + (shares ? 0 : getElementBytes(gemm));
}

/// The rows for a chunk, over half of `mostRows`, with which the gradient of
/// `gemm`'s input takes the fewest waves. That GEMM has the fewest tiles.
static int64_t fillWaves(MatmulOp gemm, int64_t mostRows,
                         const TargetInfo::Wave &wave) {
  // Two blocks share an operand, so tiles come in pairs.
  const int64_t pairRows = 2 * wave.tileRows;
  if (mostRows < pairRows)
    return llvm::bit_floor<uint64_t>(std::max<int64_t>(1, mostRows));
  constexpr int64_t kAnyRows = int64_t{1} << 20;
  const Size size = getSize(gemm.getResult(), 0);
  const int64_t total = size.isStatic() ? size.getStatic() : kAnyRows;
  const auto countWaves = [&](int64_t rows) {
    return llvm::divideCeil(
        llvm::divideCeil(rows, wave.tileRows) *
            llvm::divideCeil(getSize(gemm.getLhs(), 1).getHint(),
                             wave.tileColumns),
        wave.tiles);
  };
  const auto cost = [&](int64_t step) {
    return std::tuple(total / step * countWaves(step) +
                          countWaves(total % step),
                      llvm::divideCeil(total, step), step);
  };
  int64_t best = mostRows / pairRows * pairRows;
  for (int64_t step = best; step > mostRows / 2; step -= pairRows)
    if (cost(step) < cost(best))
      best = step;
  return total <= mostRows ? total : best;
}

/// How many of the region's rows fit in a chunk. Nothing if there is no need to
/// cut.
static std::optional<int64_t> chooseStep(const WideRegion &region,
                                         MatmulOp head,
                                         const TargetInfo &target,
                                         bool isHoisted) {
  const bool hasOwnLimit = isHoisted && target.hoistedChunkBytes != 0;
  // The chunk that backward stores has the operands' type.
  const int64_t mostRows =
      (hasOwnLimit ? target.hoistedChunkBytes / countHoistedBytes(head)
                   : target.chunkBytes / getElementBytes(head.getLhs())) /
      getSize(head.getResult(), 1).getHint();
  if (mostRows >= kMaxChunkRows)
    return std::nullopt;
  const int64_t rowsPerStep =
      (getSize(head.getResult(), 0) / region.getRows()).getFactor();
  const int64_t step =
      region.align(isHoisted && target.wave.tiles > 0 && rowsPerStep == 1
                       ? fillWaves(head, mostRows, target.wave)
                       : llvm::bit_floor<uint64_t>(
                             std::max<int64_t>(1, mostRows / rowsPerStep)));
  if (region.getRows().isStaticAtMost(step))
    return std::nullopt;
  return step;
}

static void noteWholeLogits(MatmulOp gemm, MatmulOp head, Operation *obstacle,
                            const TargetInfo &target) {
  const Size bytes =
      getNumElements(head.getResult()) * getElementBytes(head.getLhs());
  if (bytes.getHint() > target.chunkBytes)
    noteMissedSaving(gemm, "is not computed a chunk of rows at a time", bytes,
                     obstacle->hasTrait<OpTrait::IsTerminator>()
                         ? "the program returns values of that size"
                     : isa<MatmulOp>(obstacle)
                         ? "{} is a GEMM that reads it"
                         : "{} needs more than one row of it at once",
                     obstacle);
}

/// Whether a widening GEMM would be a head but for one of its consumers.
static bool resemblesHead(MatmulOp gemm) {
  llvm::SetVector<Value> values;
  values.insert(gemm);
  for (size_t i = 0; i < values.size(); ++i) {
    for (Operation *user : Value(values[i]).getUsers()) {
      if (isa<SoftmaxStatsOp, GatherAlongOp, TopKOp>(user))
        return true;
      if (!isa<MatmulOp>(user) && !hasReducer(user))
        values.insert_range(user->getResults());
    }
  }
  return false;
}

static void chunkEntry(Entry entry, const TargetInfo &target) {
  // Each GEMM that a region may grow from, and its head. The last goes first,
  // so a head is whole until its turn.
  llvm::MapVector<Operation *, MatmulOp> pending;
  DenseMap<Attribute, SmallVector<MatmulOp>> gradients;
  if (entry.backward)
    for (MatmulOp gemm : entry.backward.getOps<MatmulOp>())
      gradients[getOrigin(gemm)].push_back(gemm);
  SmallVector<MatmulOp> heads;
  for (MatmulOp gemm : entry.forward.getOps<MatmulOp>()) {
    if (!isWidening(gemm))
      continue;
    if (Operation *reader = findWholeReader(gemm)) {
      if (resemblesHead(gemm))
        noteWholeLogits(gemm, gemm, reader, target);
      continue;
    }
    heads.push_back(gemm);
    pending[gemm] = gemm;
  }
  for (MatmulOp head : heads) {
    const ArrayRef<MatmulOp> own = gradients[getOrigin(head)];
    const auto isCopy = [&](MatmulOp gemm) { return isCopyOf(gemm, head); };
    // After picks alone, backward has no logits, but its gradient is as wide.
    const bool hasCopy = llvm::any_of(own, isCopy);
    for (MatmulOp gemm : own)
      if (isCopy(gemm) ||
          (!hasCopy && !gemm.getOffsets() &&
           getSizes(gemm.getLhs()) == getSizes(head.getResult())))
        pending[gemm] = head;
  }
  while (!pending.empty()) {
    auto [op, head] = pending.back();
    pending.pop_back();
    auto seed = cast<MatmulOp>(op);
    const bool isHoisted = seed == head && isGradientInForward(head);
    WideRegion region(head, seed);
    if (Operation *obstacle = region.chooseRows()) {
      noteWholeLogits(seed, head, obstacle, target);
    } else if (const auto step = chooseStep(region, head, target, isHoisted)) {
      const DenseSet<Operation *> taken(llvm::from_range, region.getOps());
      pending.remove_if(
          [&](const auto &each) { return taken.contains(each.first); });
      region.replaceByLoop(*step);
    }
  }
}

namespace {

struct TileRowsPass : impl::TileRowsPassBase<TileRowsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(enterPass(getOperation(), Form::Primitive, getArgument())))
      return signalPassFailure();
    const std::unique_ptr<TargetInfo> target = getTargetInfo(getOperation());
    if (!target)
      return signalPassFailure();
    if (bytes > 0) {
      target->chunkBytes = bytes;
      target->hoistedChunkBytes =
          target->hoistedChunkBytes ? bytes.getValue() : 0;
    }
    for (const Entry &entry : getEntries(getOperation()))
      chunkEntry(entry, *target);
  }
};

} // namespace
} // namespace mlir::gf
