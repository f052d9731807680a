// Puts the ops around a very wide GEMM into a loop over chunks of its rows.
#include "dialect/Graph/Builder.h"
#include "dialect/Graph/Signature.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/Heads.h"
#include "passes/TargetInfo.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::gf {

#define GEN_PASS_DEF_TILEROWSPASS
#include "passes/Passes.h.inc"

/// Logits so narrow that this many rows fit in a chunk are left whole.
static constexpr int64_t kMaxChunkRows = int64_t{1} << 16;

/// Whether `op` sums over its operands' rows, so that its chunks' results add.
static bool sumsOverRows(Operation *op) {
  if (auto gemm = dyn_cast<MatmulOp>(op))
    return gemm.getTransposeLhs() && !gemm.getTransposeRhs() &&
           !gemm.getOffsets();
  return isa<SumOp>(op) && llvm::is_contained(getReducedAxes(op), 0);
}

namespace {

/// The ops that see a wide GEMM's result, and all that lie between them.
class WideRegion {
public:
  explicit WideRegion(MatmulOp gemm);

  /// Picks the finest rows along which the region can be cut, if there are any.
  bool chooseRows();
  /// How many of those fit in a chunk. Nothing if there is no need to cut.
  std::optional<int64_t> chooseStep(const TargetInfo &target,
                                    bool isHoisted) const;
  void replaceByLoop(int64_t step);
  ArrayRef<Operation *> getOps() const { return ops.getArrayRef(); }

private:
  bool isWide(Value value) const;
  bool isSliced(OpOperand &use) const;
  size_t countRowAxes(Value value) const;
  bool canCut(OpOperand &use) const;
  bool canCut(Operation *op) const;
  bool isOutside(Operation *op) const { return !ops.contains(op); }
  void addWideNeighbours();
  void addOpsBetween();
  Type getChunkType(Value value) const;
  Value takeAccumulator(Value &total) const;

  MatmulOp gemm;
  llvm::SetVector<Operation *> ops;
  /// What the leading axes of each tensor in the region are a multiple of.
  Size rows;
  /// A chunk's share of those.
  Size chunk;
};

} // namespace

WideRegion::WideRegion(MatmulOp gemm) : gemm(gemm) {
  ops.insert(gemm);
  addWideNeighbours();
  addOpsBetween();
  // A result is rounded while its chunk is still in registers.
  for (Operation *op : llvm::to_vector(ops))
    if (!sumsOverRows(op) && op->hasOneUse() &&
        isa<ConvertOp>(*op->user_begin()))
      ops.insert(*op->user_begin());
  SmallVector<Operation *> sorted = ops.takeVector();
  llvm::sort(sorted,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  ops.insert_range(sorted);
}

bool WideRegion::isWide(Value value) const {
  Operation *op = value.getDefiningOp();
  if (!op || sumsOverRows(op))
    return false;
  if (auto other = dyn_cast<MatmulOp>(op))
    return other.getType() == gemm->getResult(0).getType() &&
           !other.getOffsets();
  return (isElemental(op) || isa<ScatterAlongOp>(op)) &&
         getNumElements(gemm->getResult(0)).divides(getNumElements(value));
}

void WideRegion::addWideNeighbours() {
  for (size_t i = 0; i < ops.size(); ++i) {
    Operation *op = ops[i];
    for (OpOperand &use : op->getOpOperands())
      if (isWide(use.get()) && (sumsOverRows(op) || getSharedRows(use) != 1))
        ops.insert(use.get().getDefiningOp());
    if (op->getNumResults() == 1 && isWide(op->getResult(0)))
      ops.insert_range(op->getUsers());
  }
}

void WideRegion::addOpsBetween() {
  DenseSet<Operation *> after(ops.begin(), ops.end());
  for (Operation &op : *gemm->getBlock())
    if (after.contains(&op))
      after.insert_range(op.getUsers());
  for (size_t i = 0; i < ops.size(); ++i)
    for (Value operand : ops[i]->getOperands())
      if (after.contains(operand.getDefiningOp()))
        ops.insert(operand.getDefiningOp());
}

/// How many of `value`'s leading axes make up the rows; 0 if none do.
size_t WideRegion::countRowAxes(Value value) const {
  const SmallVector<Size> sizes = getSizes(value);
  if (!sizes.empty() && rows.divides(sizes.front()))
    return 1;
  for (size_t count = 2; count <= sizes.size(); ++count)
    if (getNumElements(ArrayRef(sizes).take_front(count)) == rows)
      return count;
  return 0;
}

bool WideRegion::isSliced(OpOperand &use) const {
  return sumsOverRows(use.getOwner()) || rows.divides(getSharedRows(use));
}

bool WideRegion::canCut(OpOperand &use) const {
  Operation *op = use.getOwner();
  Operation *source = use.get().getDefiningOp();
  if (!isOutside(source) && (sumsOverRows(source) || !isSliced(use)))
    return false;
  const size_t axes = countRowAxes(use.get());
  if (isSliced(use) && axes == 0)
    return false;
  if (isa<SumOp>(op) && sumsOverRows(op))
    return llvm::all_of(llvm::seq<int64_t>(axes), [&](int64_t axis) {
      return llvm::is_contained(getReducedAxes(op), axis);
    });
  if (!broadcasts(op))
    return true;
  // Broadcasting lines axes up from the right.
  const int64_t missing = getRank(op->getResult(0)) - getRank(use.get());
  if (isSliced(use))
    return missing == 0;
  const int64_t overlap =
      static_cast<int64_t>(countRowAxes(op->getResult(0))) - missing;
  return overlap <= 0 ||
         getNumElements(ArrayRef(getSizes(use.get())).take_front(overlap)) == 1;
}

bool WideRegion::canCut(Operation *op) const {
  // An op that counts rows would have to know where its chunk starts.
  auto iota = dyn_cast<IotaOp>(op);
  if (op->hasTrait<OpTrait::IsTerminator>() ||
      isa<GroupOfRowOp, ConstantOp>(op) ||
      (iota && iota.getAxis() < static_cast<int64_t>(countRowAxes(iota))))
    return false;
  // So would one that makes its rows out of whole operands, as a pad of rows.
  if (!broadcasts(op) && op->getNumOperands() != 0 &&
      llvm::none_of(op->getOpOperands(),
                    [&](OpOperand &use) { return isSliced(use); }))
    return false;
  const auto hasRows = [&](Value result) { return countRowAxes(result) != 0; };
  return (sumsOverRows(op) || llvm::all_of(op->getResults(), hasRows)) &&
         llvm::all_of(op->getOpOperands(),
                      [&](OpOperand &use) { return canCut(use); });
}

bool WideRegion::chooseRows() {
  const Size tokens = getSize(gemm.getResult(), 0);
  // Sequences, say, where something is given for each sequence.
  Size batches = tokens;
  for (Operation *op : ops)
    for (const Value result : op->getResults())
      if (!sumsOverRows(op) && getRank(result) != 0)
        batches = getCommonDivisor(batches, getSize(result, 0));
  return llvm::any_of(std::array{tokens, batches}, [&](Size candidate) {
    rows = candidate;
    return rows != 1 && rows != 0 && tokens.getStaticRatio(rows) &&
           llvm::all_of(ops, [&](Operation *op) { return canCut(op); });
  });
}

/// What a head whose gradients are in forward stores for each logit. Only
/// logits as wide as their gradient share its buffer.
static int64_t countHoistedBytes(MatmulOp gemm) {
  const int64_t gradientBytes = getElementBytes(gemm.getLhs());
  const bool shares = llvm::any_of(followPositions(gemm), [&](Value value) {
    const auto readers = followPositions(value);
    return value.getDefiningOp<CoarsenOp>() ||
           (getElementBytes(value) == gradientBytes &&
            llvm::any_of(readers, [](Value reader) {
              return llvm::any_of(reader.getUses(), isReducedAlongColumns);
            }));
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
            llvm::divideCeil(getNumColumns(gemm.getLhs()), wave.tileColumns),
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

std::optional<int64_t> WideRegion::chooseStep(const TargetInfo &target,
                                              bool isHoisted) const {
  const bool hasOwnLimit = isHoisted && target.hoistedChunkBytes != 0;
  // The chunk that backward stores has the operands' type.
  const int64_t mostRows =
      (hasOwnLimit ? target.hoistedChunkBytes / countHoistedBytes(gemm)
                   : target.chunkBytes / getElementBytes(gemm->getOperand(0))) /
      getNumColumns(gemm->getResult(0));
  if (mostRows >= kMaxChunkRows)
    return std::nullopt;
  const int64_t rowsPerStep =
      (getSize(gemm->getResult(0), 0) / rows).getFactor();
  int64_t step =
      llvm::bit_floor<uint64_t>(std::max<int64_t>(1, mostRows / rowsPerStep));
  if (isHoisted && target.wave.tiles > 0 && rowsPerStep == 1)
    step = fillWaves(gemm, mostRows, target.wave);
  // Every chunk of every tensor has to start on a 16-byte boundary.
  const auto align = [&](Value tensor) {
    while ((getNumElements(tensor) / rows).getFactor() *
               getElementBytes(tensor) * step % 16 !=
           0)
      step *= 2;
  };
  for (Operation *op : ops) {
    for (OpOperand &use : op->getOpOperands())
      if (isSliced(use))
        align(use.get());
    if (!sumsOverRows(op))
      llvm::for_each(op->getResults(), align);
  }
  if (rows.isStaticAtMost(step))
    return std::nullopt;
  return step;
}

/// The rank stays, so that ops keep their axes: [B, S, V] becomes [chunk, 1,
/// V].
Type WideRegion::getChunkType(Value value) const {
  SmallVector<Size> sizes = getSizes(value);
  const MutableArrayRef<Size> leading =
      MutableArrayRef(sizes).take_front(countRowAxes(value));
  const Size own = getNumElements(leading);
  llvm::fill(leading, Size(1));
  sizes.front() = own / rows * chunk;
  return getTensorType(sizes, getElementType(value));
}

/// If all that happens to `total` is that it is added to the caller's
/// accumulator, or to an earlier head's gradient, gives that, and moves `total`
/// on to their sum.
Value WideRegion::takeAccumulator(Value &total) const {
  if (!total.hasOneUse())
    return {};
  Operation *sum = *total.user_begin();
  if (!sum->hasTrait<Adds>() || sum->getNumOperands() != 2)
    return {};
  const Value other = sum->getOperand(sum->getOperand(0) == total ? 1 : 0);
  if (auto argument = dyn_cast<BlockArgument>(other)) {
    auto func = cast<func::FuncOp>(sum->getParentOp());
    if (!sum->hasOneUse() || !isa<func::ReturnOp>(*sum->user_begin()) ||
        !func.getArgAttr(argument.getArgNumber(), kAccumulatorAttr))
      return {};
  } else {
    llvm::SetVector<Operation *> after;
    for (Operation *op : ops)
      getForwardSlice(op, &after);
    if (!isa<AddOp>(sum) || !other.hasOneUse() ||
        other.getType() != total.getType() || !getElementType(total).isF32() ||
        !isOutside(other.getDefiningOp()) ||
        after.contains(other.getDefiningOp()))
      return {};
  }
  total = sum->getResult(0);
  return other;
}

/// Whether `value` costs nothing to compute again in each chunk: a view, or a
/// value that reads no tensor.
static bool isFree(Value value, int depth = 8) {
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0 || !isElemental(op))
    return false;
  return isStridedView(op) || isa<ReshapeOp>(op) ||
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return isFree(operand, depth - 1);
         });
}

void WideRegion::replaceByLoop(int64_t step) {
  chunk = Size(Symbol{StringAttr::get(gemm.getContext(), ChunksOp::kSymbol),
                      std::min(step, rows.getHint())});
  OpBuilder outside(ops.back());
  auto *body = new Block();
  OpBuilder inside(outside.getContext());
  inside.setInsertionPointToEnd(body);
  GraphBuilder g(inside, gemm);
  SmallVector<Value> carried, sliced, whole, totals, results, nextTotals,
      chunks;
  IRMapping chunkOf, wholeOf;

  const auto getChunk = [&](Value value) {
    if (!chunkOf.contains(value)) {
      chunkOf.map(value,
                  body->insertArgument(carried.size() + sliced.size(),
                                       getChunkType(value), value.getLoc()));
      sliced.push_back(value);
    }
    return chunkOf.lookup(value);
  };
  const std::function<Value(Value)> getWhole = [&](Value value) {
    if (wholeOf.contains(value))
      return wholeOf.lookup(value);
    if (isFree(value)) {
      llvm::for_each(value.getDefiningOp()->getOperands(), getWhole);
      inside.clone(*value.getDefiningOp(), wholeOf);
    } else {
      wholeOf.map(value, body->addArgument(value.getType(), value.getLoc()));
      whole.push_back(value);
    }
    return wholeOf.lookup(value);
  };

  for (Operation *op : ops) {
    const auto operands =
        llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &use) {
          return isSliced(use) ? getChunk(use.get()) : getWhole(use.get());
        });
    g.setSource(op);
    if (sumsOverRows(op)) {
      const Value part =
          isa<SumOp>(op) ? g.sum(g.widen(operands[0]), getReducedAxes(op),
                                 cast<SumOp>(op).getKeepDims())
                         : g.matmul(operands[0], operands[1], {}, true, false);
      const Value before =
          body->insertArgument(carried.size(), part.getType(), op->getLoc());
      nextTotals.push_back(g.add(before, part));
      Value &total = totals.emplace_back(op->getResult(0));
      const Value accumulator = takeAccumulator(total);
      carried.push_back(
          accumulator
              ? accumulator
              : GraphBuilder(outside, op).zeros(getSizes(part), g.f32()));
      continue;
    }
    Operation *copy = inside.clone(*op);
    copy->setOperands(operands);
    for (auto [result, piece] :
         llvm::zip(op->getResults(), copy->getResults())) {
      piece.setType(getChunkType(result));
      chunkOf.map(result, piece);
      if (llvm::any_of(result.getUsers(),
                       [&](Operation *user) { return isOutside(user); })) {
        results.push_back(result);
        chunks.push_back(piece);
      }
    }
  }
  nextTotals.append(chunks);
  YieldOp::create(inside, gemm.getLoc(), nextTotals);

  SmallVector<Type> types(ValueRange(carried).getTypes());
  llvm::append_range(types, ValueRange(results).getTypes());
  auto loop = ChunksOp::create(outside, gemm.getLoc(), types,
                               SizeAttr::get(outside.getContext(), rows), step,
                               carried, sliced, whole, /*places=*/nullptr);
  setOrigin(loop, getOrigin(gemm));
  loop.getRegion().push_back(body);
  for (auto [old, result] : llvm::zip_equal(
           llvm::concat<Value>(totals, results), loop.getResults())) {
    GraphBuilder after(outside, old.getDefiningOp());
    old.replaceAllUsesWith(after.convert(after.reshape(result, getSizes(old)),
                                         getElementType(old)));
  }
  sortTopologically(loop->getBlock());
  eraseDeadOps(*loop->getBlock());
}

static void chunkEntry(Entry entry, const TargetInfo &target) {
  llvm::SetVector<Operation *> pending;
  for (MatmulOp head : entry.forward.getOps<MatmulOp>()) {
    if (!isHead(head))
      continue;
    pending.insert(head);
    if (entry.backward)
      for (MatmulOp gemm : entry.backward.getOps<MatmulOp>())
        if (isCopyOf(gemm, head))
          pending.insert(gemm);
  }
  while (!pending.empty()) {
    auto gemm = cast<MatmulOp>(pending.pop_back_val());
    const bool isHoisted =
        gemm->getParentOp() == entry.forward && isGradientInForward(gemm);
    WideRegion region(gemm);
    if (!region.chooseRows())
      continue;
    if (const std::optional<int64_t> step =
            region.chooseStep(target, isHoisted)) {
      pending.set_subtract(region.getOps());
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
