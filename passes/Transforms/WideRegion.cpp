#include "passes/Transforms/WideRegion.h"

#include "dialect/Graph/Builder.h"
#include "dialect/Graph/Signature.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::gf {

/// Whether `op` reduces its operands' rows, so that its chunks' results
/// combine.
static bool reducesRows(Operation *op) {
  if (auto gemm = dyn_cast<MatmulOp>(op))
    return gemm.getTransposeLhs() && !gemm.getTransposeRhs() &&
           !gemm.getOffsets();
  return isa<ReductionOpInterface>(op) &&
         llvm::is_contained(getReducedAxes(op), 0);
}

WideRegion::WideRegion(MatmulOp head, MatmulOp seed)
    : seed(seed), logitsType(head.getType()), tokens(getSize(logitsType, 0)),
      inputElements(getTypicalElements(head.getLhs())) {
  ops.insert(seed);
  addWideNeighbours();
  addOpsBetween();
  // A result is rounded while its chunk is still in registers.
  for (Operation *op : llvm::to_vector(ops))
    if (!reducesRows(op) && op->hasOneUse() &&
        isa<ConvertOp>(*op->user_begin()))
      ops.insert(*op->user_begin());
  SmallVector<Operation *> sorted = ops.takeVector();
  llvm::sort(sorted,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  ops.insert_range(sorted);
}

bool WideRegion::isWide(Value value) const {
  Operation *op = value.getDefiningOp();
  if (!op || reducesRows(op))
    return false;
  if (auto other = dyn_cast<MatmulOp>(op))
    return other.getType() == logitsType && !other.getOffsets();
  return (isElemental(op) || isRowMember(op)) && op->getNumResults() == 1 &&
         tokens.divides(getNumElements(value)) &&
         getTypicalElements(value) > inputElements;
}

void WideRegion::addWideNeighbours() {
  for (size_t i = 0; i < ops.size(); ++i) {
    Operation *op = ops[i];
    // A teacher's hidden states may be wider than the student's.
    if (auto head = dyn_cast<MatmulOp>(op); head && isWide(head))
      inputElements =
          std::max(inputElements, getTypicalElements(head.getLhs()));
    for (OpOperand &use : op->getOpOperands())
      if (isWide(use.get()) && (reducesRows(op) || getSharedRows(use) != 1))
        ops.insert(use.get().getDefiningOp());
    if (op->getNumResults() == 1 && isWide(op->getResult(0)))
      ops.insert_range(op->getUsers());
  }
}

void WideRegion::addOpsBetween() {
  DenseSet<Operation *> after(ops.begin(), ops.end());
  for (Operation &op : *seed->getBlock())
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
  return reducesRows(use.getOwner()) || rows.divides(getSharedRows(use));
}

bool WideRegion::canCut(OpOperand &use) const {
  Operation *op = use.getOwner();
  Operation *source = use.get().getDefiningOp();
  if (!isOutside(source) && (reducesRows(source) || !isSliced(use)))
    return false;
  const size_t axes = countRowAxes(use.get());
  if (isSliced(use) && axes == 0)
    return false;
  if (hasReducer(op) && reducesRows(op))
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
  // An op must take its rows from an operand's, or make them all alike. Any
  // other would have to know where its chunk starts, as a pad of rows would.
  auto iota = dyn_cast<IotaOp>(op);
  const bool makesRowsAlike =
      broadcasts(op) ||
      (iota && iota.getAxis() >= static_cast<int64_t>(countRowAxes(iota)));
  if (!makesRowsAlike &&
      llvm::none_of(op->getOpOperands(),
                    [&](OpOperand &use) { return isSliced(use); }))
    return false;
  const auto hasRows = [&](Value result) { return countRowAxes(result) != 0; };
  return (reducesRows(op) || llvm::all_of(op->getResults(), hasRows)) &&
         llvm::all_of(op->getOpOperands(),
                      [&](OpOperand &use) { return canCut(use); });
}

Operation *WideRegion::chooseRows() {
  // Sequences, say, where something is given for each sequence.
  Size batches = tokens;
  for (Operation *op : ops)
    for (const Value result : op->getResults())
      if (!reducesRows(op) && getRank(result) != 0)
        batches = getCommonDivisor(batches, getSize(result, 0));
  Operation *obstacle = nullptr;
  for (const Size &candidate : {tokens, batches}) {
    rows = candidate;
    if (rows == 1 || rows == 0 || !tokens.getStaticRatio(rows))
      continue;
    const auto *found =
        llvm::find_if_not(ops, [&](Operation *op) { return canCut(op); });
    if (found == ops.end())
      return nullptr;
    obstacle = obstacle ? obstacle : *found;
  }
  return obstacle ? obstacle : seed;
}

int64_t WideRegion::align(int64_t step) const {
  const auto visit = [&](Value tensor) {
    while ((getNumElements(tensor) / rows).getFactor() *
               getElementBytes(tensor) * step % 16 !=
           0)
      step *= 2;
  };
  for (Operation *op : ops) {
    for (OpOperand &use : op->getOpOperands())
      if (isSliced(use))
        visit(use.get());
    if (!reducesRows(op))
      llvm::for_each(op->getResults(), visit);
  }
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

/// What `op` gives for all the rows, from what it gave for two runs of them.
static Value combine(GraphBuilder &g, Operation *op, Value lhs, Value rhs) {
  if (isa<LinearOpInterface>(op))
    return g.add(lhs, rhs);
  const Value both = g.concat({g.unsqueeze(lhs, 0), g.unsqueeze(rhs, 0)}, 0);
  return g.reduce(op->getName(), both, {0});
}

void WideRegion::replaceByLoop(int64_t step) {
  chunk = Size(Symbol{StringAttr::get(seed.getContext(), ChunksOp::kSymbol),
                      std::min(step, rows.getHint())});
  OpBuilder outside(ops.back());
  auto *body = new Block();
  OpBuilder inside(outside.getContext());
  inside.setInsertionPointToEnd(body);
  GraphBuilder g(inside, seed);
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
    if (isFree(value) || isUnpacked(value)) {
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
    if (reducesRows(op)) {
      auto reduction = dyn_cast<ReductionOpInterface>(op);
      const Value part =
          reduction ? g.reduce(op->getName(), g.widen(operands[0]),
                               getReducedAxes(op), reduction.getKeepDims())
                    : g.matmul(operands[0], operands[1], {}, true, false);
      const Value before =
          body->insertArgument(carried.size(), part.getType(), op->getLoc());
      nextTotals.push_back(combine(g, op, before, part));
      Value &total = totals.emplace_back(op->getResult(0));
      Value start =
          isa<LinearOpInterface>(op) ? takeAccumulator(total) : Value();
      if (GraphBuilder ahead(outside, op); !start)
        start = ahead.broadcast(
            ahead.scalar(reduction ? reduction.getIdentity() : 0, g.f32()),
            getSizes(part));
      carried.push_back(start);
      continue;
    }
    Operation *copy = inside.clone(*op);
    copy->setOperands(operands);
    // It may have been refused a loop of its own.
    copy->removeDiscardableAttr(NoteAttr::kName);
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
  YieldOp::create(inside, seed.getLoc(), nextTotals);

  SmallVector<Type> types(ValueRange(carried).getTypes());
  llvm::append_range(types, ValueRange(results).getTypes());
  auto loop = ChunksOp::create(outside, seed.getLoc(), types,
                               SizeAttr::get(outside.getContext(), rows), step,
                               carried, sliced, whole, /*places=*/nullptr);
  setOrigin(loop, getOrigin(seed));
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

} // namespace mlir::gf
