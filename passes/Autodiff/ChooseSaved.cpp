// Decides which forward values backward is handed and which it computes again.
#include "dialect/Graph/Builder.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/Heads.h"
#include "passes/Support/Notes.h"
#include "passes/Support/TrainingPair.h"
#include "passes/Support/ValueCut.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::gf {

#define GEN_PASS_DEF_CHOOSESAVEDPASS
#include "passes/Passes.h.inc"

namespace {

class Chooser {
public:
  Chooser(const Entry &entry, const ChooseSavedPassOptions &options)
      : pair(entry), options(options) {}

  void run();

private:
  void readChainsAsStored();
  void findForcedRecomputation();
  bool isRecomputable(Operation *op) const;
  int64_t getCost(Value value) const;
  llvm::SetVector<Value> chooseSaved();

  void noteSavedRows(MatmulOp gemm, const DenseSet<Value> &saved);

  TrainingPair pair;
  ChooseSavedPassOptions options;
  /// What gf.recompute asks for: ops to run again, and values not to keep.
  DenseSet<Operation *> forcedOps;
  DenseSet<Value> neverSaved;
  /// The transposes that a chain stores in place of its result.
  DenseSet<Operation *> storedByChains;
  /// From forward's values to backward's.
  IRMapping available;
};

} // namespace

static bool widensItsInput(MatmulOp gemm) {
  Value input = gemm.getLhs();
  if (auto gather = input.getDefiningOp<GatherOp>())
    input = gather.getSource();
  return getTypicalElements(gemm) > getTypicalElements(input);
}

bool Chooser::isRecomputable(Operation *op) const {
  if (forcedOps.contains(op))
    return true;
  if (storedByChains.contains(op))
    return false;
  const auto isElsewhere = [&](Operation *user) {
    return !haveSameOrigin(op, user) &&
           !user->hasTrait<OpTrait::IsTerminator>();
  };
  if (options.eager && op->getNumOperands() != 0 &&
      llvm::any_of(op->getUsers(), isElsewhere))
    return false;
  if (auto gemm = dyn_cast<MatmulOp>(op))
    return !options.eager &&
           (isHead(gemm) || (options.leastMemory && widensItsInput(gemm)));
  // Reductions and picks are small to keep, and read much to compute again.
  return isa<ConstantOp>(op) ||
         (isElemental(op) && !hasReducer(op) && !isa<GatherAlongOp>(op));
}

void Chooser::readChainsAsStored() {
  OpBuilder builder = OpBuilder::atBlockBegin(&pair.getBackward());
  for (Operation &op : pair.getForward()) {
    const TransposeOp transpose =
        isChain(&op) ? findStoredTranspose(op.getResult(0)) : nullptr;
    if (!transpose)
      continue;
    storedByChains.insert(transpose);
    GraphBuilder g(builder, transpose);
    pair.save(op.getResult(0))
        .replaceAllUsesWith(undoTranspose(
            g, transpose, pair.save(transpose->getResult(0)), op.getResult(0)));
  }
}

void Chooser::findForcedRecomputation() {
  for (RecomputeOp mark : pair.getForward().getOps<RecomputeOp>()) {
    // The mark covers the whole of the op that the user wrote.
    Operation *marked = mark.getX().getDefiningOp();
    SmallVector<Operation *> worklist{marked};
    while (marked && !worklist.empty()) {
      Operation *op = worklist.pop_back_val();
      if (!op || !haveSameOrigin(op, marked) || !forcedOps.insert(op).second)
        continue;
      for (Value operand : op->getOperands())
        worklist.push_back(operand.getDefiningOp());
    }
  }
  for (const ScoresOp scores : pair.getForward().getOps<ScoresOp>())
    forcedOps.insert(scores);
  // Keeping what follows cheaply from a marked value would defeat the mark.
  for (Operation &op : pair.getForward()) {
    const bool follows = llvm::any_of(op.getOperands(), [&](Value operand) {
      return neverSaved.contains(operand);
    });
    if (forcedOps.contains(&op) ||
        (follows && isElemental(&op) && isRecomputable(&op)))
      neverSaved.insert_range(op.getResults());
  }
}

static bool isMarkedSaved(Value value) {
  return llvm::any_of(value.getUsers(), llvm::IsaPred<SaveOp>);
}

int64_t Chooser::getCost(Value value) const {
  if (neverSaved.contains(value) && !isMarkedSaved(value))
    return ValueCut::kNever;
  // Between equals, keep what a kernel writes to memory in any case.
  Operation *op = value.getDefiningOp();
  const bool isCopy = isa<TransposeOp>(op) && !storedByChains.contains(op);
  return getTypicalBytes(value) * (op->hasTrait<Sorts>() ? 15
                                   : isCopy              ? 17
                                                         : 16);
}

llvm::SetVector<Value> Chooser::chooseSaved() {
  ValueCut cut;
  SmallVector<Value> worklist;
  const auto reach = [&](Value value) {
    if (isa<BlockArgument>(value))
      return false;
    if (!cut.contains(value)) {
      cut.addValue(value, getCost(value));
      worklist.push_back(value);
    }
    return true;
  };
  for (BlockArgument saved : pair.getSavedArguments())
    if (const Value value = pair.getForwardValue(saved); reach(value))
      cut.markNeeded(value);

  llvm::SetVector<Value> saved;
  while (!worklist.empty()) {
    const Value value = worklist.pop_back_val();
    Operation *op = value.getDefiningOp();
    if (isMarkedSaved(value))
      saved.insert(value);
    else if (!isRecomputable(op))
      cut.markSource(value);
    else
      for (Value operand : op->getOperands())
        if (reach(operand))
          cut.addFlow(operand, value);
  }
  saved.insert_range(cut.solve());
  return saved;
}

/// gf-reassociate spares the result of a GEMM whose rows are only scaled and
/// combined. If that is saved all the same, tells the user which op reads it.
void Chooser::noteSavedRows(MatmulOp gemm, const DenseSet<Value> &saved) {
  Size bytes = 0;
  bool isCombined = false;
  Operation *reader = nullptr;
  const auto getNumber = [](Operation *op) {
    return op && getOrigin(op) ? getOrigin(op).getNumber() : INT64_MAX;
  };
  const llvm::SetVector<Value> rows = followRows(gemm);
  for (const Value value : rows) {
    if (saved.contains(value))
      bytes = bytes + getNumElements(value) * getElementBytes(value);
    for (OpOperand &use : value.getUses()) {
      isCombined |= isa<GatherOp>(use.getOwner());
      if (!use.getOwner()->hasTrait<OpTrait::IsTerminator>() ||
          !isSavedResult(cast<func::FuncOp>(gemm->getParentOp()),
                         use.getOperandNumber()))
        continue;
      for (Operation *user : pair.save(value).getUsers())
        if (getNumber(user) < getNumber(reader))
          reader = user;
    }
  }
  if (isCombined && reader)
    noteMissedSaving(gemm, "is saved for backward", bytes,
                     "the gradient of {} reads it", reader);
}

void Chooser::run() {
  readChainsAsStored();
  pair.prune();
  findForcedRecomputation();
  SmallVector<Value> saved = chooseSaved().takeVector();
  llvm::sort(saved, [](Value a, Value b) {
    if (a.getDefiningOp() == b.getDefiningOp())
      return cast<OpResult>(a).getResultNumber() <
             cast<OpResult>(b).getResultNumber();
    return a.getDefiningOp()->isBeforeInBlock(b.getDefiningOp());
  });
  const DenseSet<Value> isSaved(llvm::from_range, saved);
  for (MatmulOp gemm : pair.getForward().getOps<MatmulOp>())
    if (gemm.isRaggedM() && !options.eager)
      noteSavedRows(gemm, isSaved);
  for (Value value : llvm::concat<Value>(
           saved, llvm::to_vector_of<Value>(pair.getForward().getArguments())))
    available.map(value, pair.save(value));

  // Each value is computed again as late as it can be, to live the shortest.
  for (Operation &op : pair.getBackward()) {
    OpBuilder builder(&op);
    for (OpOperand &use : op.getOpOperands())
      if (const Value forwardValue = pair.getForwardValue(use.get()))
        use.set(cloneAncestors(builder, forwardValue, available));
  }
  pair.prune();
}

static LogicalResult checkOverwrittenArguments(Entry entry) {
  for (unsigned result = 0; result < entry.forward.getNumResults(); ++result) {
    const std::optional<unsigned> argument =
        getOverwrittenArgument(entry.forward, result);
    if (!argument || entry.backward.getArgument(*argument).use_empty())
      continue;
    Operation *user = *entry.backward.getArgument(*argument).user_begin();
    return emitError(user->getLoc())
           << "result '" << getResultName(entry.forward, result)
           << "' overwrites argument '"
           << getArgumentName(entry.forward, *argument)
           << "', which backward still needs for "
           << describeOrigin(getOrigin(user), user->getLoc()) << "; remove "
           << kOverwritesAttr << ", or compile without gradients";
  }
  return success();
}

namespace {

struct ChooseSavedPass : impl::ChooseSavedPassBase<ChooseSavedPass> {
  using Base::Base;

  void runOnOperation() override {
    const SmallVector<Entry> entries = getDifferentiatedEntries(getOperation());
    if (!entries.empty() &&
        failed(enterPass(getOperation(), Form::Primitive, getArgument())))
      return signalPassFailure();
    for (const Entry &entry : entries) {
      Chooser(entry, {.leastMemory = leastMemory, .eager = eager}).run();
      for (func::FuncOp func : {entry.forward, entry.backward})
        eraseIdentities(func, llvm::IsaPred<SaveOp, RecomputeOp>);
      if (failed(checkOverwrittenArguments(entry)))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace mlir::gf
