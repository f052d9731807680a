// Gives each kernel's results a place: one of the block's results, or a
// workspace buffer that values take in turn.
#include "dialect/Graph/Signature.h"
#include "passes/Fusion/Kernels/KernelBuilder.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/OpProperties.h"

namespace mlir::gf {

#define GEN_PASS_DEF_PLANMEMORYPASS
#include "passes/Passes.h.inc"

namespace {

class Workspace {
public:
  int64_t take(int64_t bytes);
  void release(int64_t buffer) { buffers[buffer].isFree = true; }

private:
  struct Buffer {
    int64_t bytes = 0;
    bool isFree = false;
  };
  SmallVector<Buffer> buffers;
};

class BlockPlanner {
public:
  /// `overwritten` has, for each result, the argument that it replaces or null.
  BlockPlanner(Block &block, SmallVector<Value> overwritten,
               Workspace &workspace)
      : block(block), overwritten(std::move(overwritten)),
        workspace(workspace) {}

  void run();

private:
  void isolateCarried(ChunksOp loop);
  void placeResults();
  int64_t takeBuffer(OpResult result, SmallVector<int64_t> &dying);
  void placeRest();

  Block &block;
  SmallVector<Value> overwritten;
  Workspace &workspace;
  DenseMap<Value, PlaceAttr> places;
};

} // namespace

/// The smallest free buffer that holds `bytes`, or else the largest, grown.
int64_t Workspace::take(int64_t bytes) {
  const auto unfitness = [&](const Buffer &buffer) {
    return std::tuple(!buffer.isFree, buffer.bytes < bytes,
                      std::abs(buffer.bytes - bytes));
  };
  Buffer *best =
      llvm::min_element(buffers, [&](const Buffer &a, const Buffer &b) {
        return unfitness(a) < unfitness(b);
      });
  // A small value in a large buffer would force the next large one to be new.
  constexpr int64_t kMaxSlack = 16;
  if (best == buffers.end() || !best->isFree || best->bytes / kMaxSlack > bytes)
    best = &buffers.emplace_back();
  *best = {std::max(best->bytes, bytes), false};
  return best - buffers.begin();
}

/// The uses of `value`'s memory, through any reshapes.
static SmallVector<OpOperand *> getReads(Value value) {
  SmallVector<OpOperand *> reads;
  for (OpOperand &use : value.getUses()) {
    if (auto reshape = dyn_cast<ReshapeOp>(use.getOwner()))
      reads.append(getReads(reshape));
    else
      reads.push_back(&use);
  }
  return reads;
}

/// The reads of `input`, but for those of an element in whose place the same
/// block is about to store one of `result`.
static SmallVector<Operation *> getReadsElsewhere(OpOperand &input,
                                                  OpResult result) {
  auto kernel = cast<KernelOp>(input.getOwner());
  const Value output = kernel.getOutputArgument(result.getResultNumber());
  const Value tensor = kernel.getBody()->getArgument(input.getOperandNumber());
  return llvm::filter_to_vector(tensor.getUsers(), [&](Operation *user) {
    auto load = dyn_cast<LoadOp>(user);
    return !load || llvm::none_of(output.getUsers(), [&](Operation *other) {
      auto store = dyn_cast<StoreOp>(other);
      return store && store->getBlock() == load->getBlock() &&
             store.getMap() == load.getMap() &&
             store.getIndices() == load.getIndices();
    });
  });
}

/// Lets a row kernel write `result` over `input`, if each row can be done with
/// an element before it replaces it. The row may have to wait for that.
static bool tryWritingOver(OpOperand &input, OpResult result) {
  auto kernel = cast<KernelOp>(input.getOwner());
  auto rows = dyn_cast<RowsOp>(kernel.getTemplate());
  if (!rows || getNumElements(input.get()) != getNumElements(result) ||
      getElementBytes(input.get()) != getElementBytes(result))
    return false;
  const SmallVector<Operation *> elsewhere = getReadsElsewhere(input, result);
  if (elsewhere.empty())
    return true;

  Block &row = rows.getRegion().front();
  Operation *writer = row.getTerminator();
  for (Operation *access :
       kernel.getOutputArgument(result.getResultNumber()).getUsers())
    if (Operation *step = row.findAncestorOpInBlock(*access);
        step->isBeforeInBlock(writer))
      writer = step;
  if (!llvm::is_contained(kernel.getByRow(),
                          static_cast<int32_t>(input.getOperandNumber())) ||
      !llvm::all_of(elsewhere, [&](Operation *read) {
        return row.findAncestorOpInBlock(*read)->isBeforeInBlock(writer);
      }))
    return false;
  OpBuilder builder(writer);
  if (!isa<SyncOp>(writer->getPrevNode()))
    SyncOp::create(builder, kernel.getLoc());
  return true;
}

static bool canOverwrite(OpResult result, Value argument) {
  Operation *writer = result.getOwner();
  return llvm::all_of(getReads(argument), [&](OpOperand *read) {
    if (read->getOwner() != writer)
      return read->getOwner()->isBeforeInBlock(writer);
    if (auto loop = dyn_cast<ChunksOp>(writer))
      return read->getOperandNumber() == result.getResultNumber() &&
             result.getResultNumber() < loop.getCarried().size();
    return getReadsElsewhere(*read, result).empty();
  });
}

static OpResult insertCopy(OpOperand &use, Operation *before, StringRef why) {
  const OpResult copy = buildCopyKernel(before, use.get(), why)->getResult(0);
  use.set(copy);
  return copy;
}

/// A loop updates what it carries in place, so nothing else may see that.
void BlockPlanner::isolateCarried(ChunksOp loop) {
  for (auto [use, result] :
       llvm::zip(loop.getCarriedMutable(), loop.getResults())) {
    const Value initial = stripReshapes(use.get());
    const bool isOwned =
        isa_and_present<LaunchOpInterface>(initial.getDefiningOp()) ||
        llvm::any_of(getReads(result), [&](OpOperand *read) {
          return read->getOwner() == block.getTerminator() &&
                 overwritten[read->getOperandNumber()] == initial;
        });
    if (!isOwned || getReads(initial).size() != 1)
      insertCopy(use, loop, "a loop changes its own copy");
  }
}

void BlockPlanner::placeResults() {
  Operation *terminator = block.getTerminator();
  MLIRContext *context = terminator->getContext();
  // Whatever is returned as it came in is copied before it can be overwritten.
  for (OpOperand &use : terminator->getOpOperands()) {
    const Value value = stripReshapes(use.get());
    if (!isa<BlockArgument>(value) ||
        value == overwritten[use.getOperandNumber()])
      continue;
    Operation *view = use.get().getDefiningOp();
    insertCopy(view ? view->getOpOperand(0) : use, &block.front(),
               "the result is an argument");
  }
  for (OpOperand &use : terminator->getOpOperands()) {
    const Value argument = overwritten[use.getOperandNumber()];
    auto result = dyn_cast<OpResult>(stripReshapes(use.get()));
    if (!result)
      continue;
    if (isa<ConstantOp>(result.getOwner()) || places.contains(result))
      result = insertCopy(use, terminator, "the result has another place too");
    else if (argument && !canOverwrite(result, argument))
      result =
          insertCopy(use, terminator,
                     "the argument that the result overwrites is still read "
                     "while the result is computed");
    places[result] =
        PlaceAttr::get(context, Storage::Result, use.getOperandNumber());
  }
}

/// The last result that takes over `value`'s memory, as loops carry it.
static Value getCarriedResult(Value value) {
  for (OpOperand *read : getReads(value))
    if (auto loop = dyn_cast<ChunksOp>(read->getOwner());
        loop && read->getOperandNumber() < loop.getCarried().size())
      return getCarriedResult(loop.getResult(read->getOperandNumber()));
  return value;
}

/// A buffer for `result`: that of an input which dies as it is written, or else
/// a free one.
int64_t BlockPlanner::takeBuffer(OpResult result, SmallVector<int64_t> &dying) {
  Operation *op = result.getOwner();
  for (OpOperand &input : op->getOpOperands()) {
    const Value value = stripReshapes(input.get());
    const PlaceAttr place = places.lookup(value);
    if (!isa<KernelOp>(op) || !place ||
        place.getStorage() != Storage::Workspace)
      continue;
    const auto *buffer = llvm::find(dying, place.getNumber());
    const auto isOwn = [&](OpOperand *read) { return read->getOwner() == op; };
    if (buffer != dying.end() && llvm::count_if(getReads(value), isOwn) == 1 &&
        tryWritingOver(input, result)) {
      dying.erase(buffer);
      // No other result may take it, even if this one dies here too.
      places.erase(value);
      return place.getNumber();
    }
  }
  return workspace.take(getTypicalBytes(result));
}

void BlockPlanner::placeRest() {
  DenseMap<Operation *, SmallVector<int64_t>> releasedAfter;
  for (Operation &op : block) {
    auto launch = dyn_cast<LaunchOpInterface>(op);
    if (!launch)
      continue;
    SmallVector<Attribute> ownPlaces;
    for (const OpResult result : op.getResults()) {
      const Value value = getCarriedResult(result);
      if (!places.contains(value)) {
        const int64_t buffer = takeBuffer(result, releasedAfter[&op]);
        places[value] =
            PlaceAttr::get(op.getContext(), Storage::Workspace, buffer);
        Operation *last = value.getDefiningOp();
        for (OpOperand *read : getReads(value))
          if (last->isBeforeInBlock(read->getOwner()))
            last = read->getOwner();
        releasedAfter[last].push_back(buffer);
      }
      ownPlaces.push_back(places.at(value));
    }
    launch.setPlacesAttr(ArrayAttr::get(op.getContext(), ownPlaces));

    if (auto loop = dyn_cast<ChunksOp>(op)) {
      SmallVector<Value> carried(
          loop.getBody()->getArguments().take_front(loop.getCarried().size()));
      carried.resize(loop.getNumResults());
      BlockPlanner(*loop.getBody(), carried, workspace).run();
    }
    for (const int64_t buffer : releasedAfter.lookup(&op))
      workspace.release(buffer);
  }
}

void BlockPlanner::run() {
  for (ChunksOp loop : block.getOps<ChunksOp>())
    isolateCarried(loop);
  placeResults();
  placeRest();
}

static void planFunction(func::FuncOp func) {
  SmallVector<Value> overwritten(func.getNumResults());
  for (auto [result, argument] : llvm::enumerate(overwritten))
    if (const std::optional<unsigned> number =
            getOverwrittenArgument(func, result))
      argument = func.getArgument(*number);
  Workspace workspace;
  BlockPlanner(func.front(), overwritten, workspace).run();
}

namespace {

struct PlanMemoryPass : impl::PlanMemoryPassBase<PlanMemoryPass> {
  void runOnOperation() override {
    if (failed(enterPass(getOperation(), Form::Outlined, getArgument())))
      return signalPassFailure();
    llvm::for_each(getOperation().getOps<func::FuncOp>(), planFunction);
  }
};

} // namespace
} // namespace mlir::gf
