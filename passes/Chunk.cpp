// Puts the ops around a very wide product into a loop over chunks of its rows.
#include "dialect/Builder.h"
#include "dialect/Signature.h"
#include "passes/Passes.h"
#include "passes/support/OpClasses.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::gf {

#define GEN_PASS_DEF_CHUNKPASS
#include "passes/Passes.h.inc"

/// Logits so narrow that this many rows fit in a chunk are left whole.
static constexpr int64_t kMostChunkRows = int64_t{1} << 16;

/// Whether `op` sums over its operands' rows, so that its chunks' results add.
static bool sumsOverRows(Operation *op) {
  if (auto product = dyn_cast<MatmulOp>(op))
    return product.getTransposeLhs() && !product.getTransposeRhs() &&
           !product.getOffsets();
  return isa<SumOp>(op) && llvm::is_contained(getReducedAxes(op), 0);
}

namespace {

/// The ops that see a wide product's result, and all that lie between them.
class WideRegion {
public:
  explicit WideRegion(MatmulOp product);

  /// How many of the region's rows fit in `bytes`. Nothing if it cannot be cut
  /// into chunks, or need not be.
  std::optional<int64_t> chooseStep(int64_t bytes) const;
  void replaceByLoop(int64_t step);
  ArrayRef<Operation *> getOps() const { return ops.getArrayRef(); }

private:
  bool isWide(Value value) const;
  bool isSliced(OpOperand &use) const;
  bool hasRows(Value value) const;
  bool isOutside(Operation *op) const { return !ops.contains(op); }
  void addWideNeighbours();
  void addOpsBetween();
  Type getChunkType(Value value) const;
  Value takeAccumulator(Value &total) const;

  MatmulOp product;
  llvm::SetVector<Operation *> ops;
  /// What the leading axis of each tensor in the region is a multiple of.
  Size rows;
};

} // namespace

WideRegion::WideRegion(MatmulOp product)
    : product(product), rows(getSize(product.getResult(), 0)) {
  ops.insert(product);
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
  for (Operation *op : ops)
    if (!sumsOverRows(op) && op->getNumResults() != 0)
      rows = getCommonDivisor(rows, getRank(op->getResult(0)) == 0
                                        ? 1
                                        : getSize(op->getResult(0), 0));
}

bool WideRegion::isWide(Value value) const {
  Operation *op = value.getDefiningOp();
  if (!op || sumsOverRows(op))
    return false;
  if (auto other = dyn_cast<MatmulOp>(op))
    return other.getType() == product->getResult(0).getType() &&
           !other.getOffsets();
  return isElemental(op) &&
         getNumElements(product->getResult(0)).divides(getNumElements(value));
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
  for (Operation &op : *product->getBlock())
    if (after.contains(&op))
      after.insert_range(op.getUsers());
  for (size_t i = 0; i < ops.size(); ++i)
    for (Value operand : ops[i]->getOperands())
      if (after.contains(operand.getDefiningOp()))
        ops.insert(operand.getDefiningOp());
}

bool WideRegion::hasRows(Value value) const {
  return getRank(value) != 0 && rows.divides(getSize(value, 0));
}

bool WideRegion::isSliced(OpOperand &use) const {
  return sumsOverRows(use.getOwner()) || rows.divides(getSharedRows(use));
}

std::optional<int64_t> WideRegion::chooseStep(int64_t bytes) const {
  if (rows == 1 || rows.symbol != getSize(product->getResult(0), 0).symbol)
    return std::nullopt;
  for (Operation *op : ops) {
    // An op that counts rows would have to know where its chunk starts.
    if (op->hasTrait<OpTrait::IsTerminator>() || isa<GroupOfRowOp>(op) ||
        (isa<IotaOp>(op) && cast<IotaOp>(op).getAxis() == 0) ||
        isa<ConstantOp>(op))
      return std::nullopt;
    for (OpOperand &use : op->getOpOperands()) {
      Operation *source = use.get().getDefiningOp();
      if (isSliced(use) ? !hasRows(use.get()) : !isOutside(source))
        return std::nullopt;
      if (!isOutside(source) && sumsOverRows(source))
        return std::nullopt;
    }
  }

  // The chunk that backward stores has the operands' type.
  const int64_t rowsPerStep = (getSize(product->getResult(0), 0) / rows).factor;
  const int64_t rowBytes = getNumColumns(product->getResult(0)) *
                           getElementBytes(product->getOperand(0));
  if (bytes / rowBytes >= kMostChunkRows)
    return std::nullopt;
  // Every chunk of every tensor has to start on a 16-byte boundary.
  int64_t step = llvm::bit_floor<uint64_t>(
      std::max<int64_t>(1, bytes / rowBytes / rowsPerStep));
  const auto align = [&](Value tensor) {
    while ((getNumElements(tensor) / rows).factor * getElementBytes(tensor) *
               step % 16 !=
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
  if (rows.isStatic() && rows.factor <= step)
    return std::nullopt;
  return step;
}

Type WideRegion::getChunkType(Value value) const {
  SmallVector<Size> sizes = getSizes(value);
  sizes.front() = Size((sizes.front() / rows).factor,
                       StringAttr::get(value.getContext(), ChunksOp::kSymbol));
  return getTensorType(sizes, getElementType(value));
}

/// If all that happens to `total` is that it is added to the caller's
/// accumulator, gives that, and moves `total` on to their sum.
Value WideRegion::takeAccumulator(Value &total) const {
  if (!total.hasOneUse())
    return {};
  Operation *sum = *total.user_begin();
  if (!isa<AddOp, AccumulateOp>(sum) || sum->getNumOperands() != 2 ||
      !sum->hasOneUse() || !isa<func::ReturnOp>(*sum->user_begin()))
    return {};
  auto other = dyn_cast<BlockArgument>(
      sum->getOperand(sum->getOperand(0) == total ? 1 : 0));
  auto func = cast<func::FuncOp>(sum->getParentOp());
  if (!other || !func.getArgAttr(other.getArgNumber(), kAccumulatorAttr))
    return {};
  total = sum->getResult(0);
  return other;
}

/// Whether `value` costs nothing to compute again in each chunk: a view, or a
/// value that reads no tensor.
static bool isFree(Value value, int depth = 8) {
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0 || !isElemental(op))
    return false;
  return isa<TransposeOp, SliceOp, ReshapeOp>(op) ||
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return isFree(operand, depth - 1);
         });
}

void WideRegion::replaceByLoop(int64_t step) {
  OpBuilder outside(ops.back());
  auto *body = new Block();
  OpBuilder inside(outside.getContext());
  inside.setInsertionPointToEnd(body);
  GraphBuilder g(inside, product.getLoc());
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
    g.setLoc(op->getLoc());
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
      carried.push_back(accumulator ? accumulator
                                    : GraphBuilder(outside, op->getLoc())
                                          .zeros(getSizes(part), g.f32()));
      continue;
    }
    Operation *copy = inside.clone(*op);
    copy->setOperands(operands);
    for (auto [result, chunk] :
         llvm::zip(op->getResults(), copy->getResults())) {
      chunk.setType(getChunkType(result));
      chunkOf.map(result, chunk);
      if (llvm::any_of(result.getUsers(),
                       [&](Operation *user) { return isOutside(user); })) {
        results.push_back(result);
        chunks.push_back(chunk);
      }
    }
  }
  nextTotals.append(chunks);
  YieldOp::create(inside, product.getLoc(), nextTotals);

  SmallVector<Type> types(ValueRange(carried).getTypes());
  llvm::append_range(types, ValueRange(results).getTypes());
  auto loop = ChunksOp::create(outside, product.getLoc(), types,
                               SizeAttr::get(outside.getContext(), rows), step,
                               carried, sliced, whole, /*places=*/nullptr);
  loop.getRegion().push_back(body);
  for (auto [old, result] :
       llvm::zip_equal(llvm::concat<Value>(totals, results), loop.getResults()))
    old.replaceAllUsesWith(GraphBuilder(outside, old.getLoc())
                               .convert(result, getElementType(old)));
  sortTopologically(loop->getBlock());
  eraseDeadOps(*loop->getBlock());
}

static void chunkEntry(Entry entry, int64_t chunkBytes) {
  llvm::SetVector<Operation *> pending;
  for (MatmulOp head : entry.forward.getOps<MatmulOp>()) {
    if (!isRowLossProduct(head))
      continue;
    pending.insert(head);
    if (entry.backward)
      for (MatmulOp product : entry.backward.getOps<MatmulOp>())
        if (isCopyOf(product, head))
          pending.insert(product);
  }
  while (!pending.empty()) {
    WideRegion region(cast<MatmulOp>(pending.pop_back_val()));
    if (const std::optional<int64_t> step = region.chooseStep(chunkBytes)) {
      pending.set_subtract(region.getOps());
      region.replaceByLoop(*step);
    }
  }
}

namespace {

struct ChunkPass : impl::ChunkPassBase<ChunkPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(lowerToPrimitives(getOperation())))
      return signalPassFailure();
    for (const Entry &entry : getEntries(getOperation()))
      chunkEntry(entry, bytes);
  }
};

} // namespace
} // namespace mlir::gf
