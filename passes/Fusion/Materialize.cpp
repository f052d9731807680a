// Marks the elemental values that must be in memory, and those that are cheaper
// to store than to compute wherever they are needed.
#include "dialect/Graph/Builder.h"
#include "passes/Fusion/Chains/Chain.h"
#include "passes/Fusion/Epilogue.h"
#include "passes/Fusion/Rows.h"

namespace mlir::gf {

#define GEN_PASS_DEF_MATERIALIZEPASS
#include "passes/Passes.h.inc"

/// The most ops that one element may take, which bounds a kernel's code.
static constexpr int64_t kMaxElementOps = 400;
/// What an element may cost if a consumer reads it several times over.
static constexpr int64_t kMaxRepeatedOps = 24;
static constexpr int64_t kManyRepeats = 4;
/// A shared value is stored if computing it reads this many times its size, and
/// then as much more as a device reads in the time of a launch.
static constexpr int64_t kMaxReadRatio = 3;
static constexpr int64_t kLaunchBytes = 4 << 20;

namespace {

/// What computing one element takes: how often each value behind it is
/// computed or loaded. A value reached through different index maps is a
/// different entry, told apart by a hash of the ops on the way.
using Slice = llvm::SmallDenseMap<std::pair<Value, size_t>, int64_t, 8>;

class Materializer {
public:
  Materializer(Block &block, const FusionOptions &options)
      : block(block), options(options) {}

  LogicalResult run();

private:
  bool isStored(Value value) const {
    return isInMemory(value) || reasons.contains(value);
  }
  LogicalResult storeRequired();
  void findShared();
  Slice getSlice(Value value) const;
  Slice buildSlice(Operation *op) const;
  int64_t getCost(Value value) const;
  int64_t getBytesRead(Value value) const;
  void store(Value value, StringRef reason);
  void storeIfRepeated(OpOperand &use);
  void limitLoads(Operation *op);
  void visit(Operation *op);

  Block &block;
  const FusionOptions &options;
  /// What is to be stored, and why if that is a judgement of cost.
  llvm::MapVector<Value, StringRef> reasons;
  DenseMap<Value, Slice> slices;
  /// The values that more than one stored value or kernel needs.
  DenseSet<Value> shared;
};

} // namespace

/// How many elements of `use` one element of its owner's result reads.
static int64_t countReads(OpOperand &use) {
  Operation *op = use.getOwner();
  if (isa<ReductionOpInterface>(op))
    return getReducedSize(op).getStatic();
  if (isa<GroupOfRowOp>(op))
    return 2 + llvm::Log2_64(getSize(use.get(), 0).getHint());
  return 1;
}

Slice Materializer::getSlice(Value value) const {
  return isStored(value) ? Slice{{{value, 0}, 1}} : slices.lookup(value);
}

Slice Materializer::buildSlice(Operation *op) const {
  Slice slice;
  const bool keepsIndex = broadcasts(op) || isa<ReshapeOp>(op);
  if (!isa<ConstantOp>(op) && !(keepsIndex && op->hasTrait<View>()))
    slice[{op->getResult(0), 0}] = 1;
  for (OpOperand &use : op->getOpOperands()) {
    const int64_t reads = countReads(use);
    for (auto [entry, count] : getSlice(use.get())) {
      const size_t path = keepsIndex
                              ? entry.second
                              : size_t{llvm::hash_combine(entry.second, &use)};
      slice[{entry.first, path}] = count * reads;
    }
  }
  return slice;
}

int64_t Materializer::getCost(Value value) const {
  return llvm::sum_of(llvm::make_second_range(getSlice(value)), int64_t{0});
}

int64_t Materializer::getBytesRead(Value value) const {
  DenseMap<Value, int64_t> loads;
  for (auto [entry, count] : getSlice(value))
    if (isStored(entry.first))
      loads[entry.first] += count;
  int64_t bytes = 0;
  for (auto [tensor, count] : loads)
    bytes += std::min(count * getTypicalElements(value),
                      getTypicalElements(tensor)) *
             getElementBytes(tensor);
  return bytes;
}

void Materializer::store(Value value, StringRef reason) {
  const Value narrowest = stripReshapes(stripWidening(stripReshapes(value)));
  if (!isStored(narrowest))
    reasons[narrowest] = reason;
  if (narrowest != value)
    slices[value] = getSlice(narrowest);
}

LogicalResult Materializer::storeRequired() {
  const auto require = [&](Value value) {
    // A reshape is only another name for the memory of its operand.
    if (!isInMemory(stripReshapes(value)))
      reasons[stripReshapes(value)] = "";
  };
  for (Operation &op : block) {
    if (needsOperandsInMemory(&op))
      llvm::for_each(op.getOperands(), require);
    auto fusion = dyn_cast<FusionOp>(op);
    if (!fusion)
      continue;
    if (isChain(fusion)) {
      llvm::for_each(getMatrixBases(fusion), require);
      continue;
    }
    const std::optional<TiledFusion> tiled = TiledFusion::analyse(fusion);
    if (!tiled)
      return failure();
    if (tiled->isGemm())
      for (const Matrix &matrix :
           analyseGemm(tiled->roots, tiled->rootPieces, options).matrices)
        if (!matrix.isDecoded())
          require(matrix.base);
  }
  return success();
}

void Materializer::findShared() {
  DenseMap<Value, Operation *> consumers;
  for (Operation &op : llvm::reverse(block)) {
    const bool isInlined =
        op.getNumResults() == 1 && !isStored(op.getResult(0));
    Operation *consumer = isInlined ? consumers.lookup(op.getResult(0)) : &op;
    for (const Value input : getInputs(&op))
      if (consumers.insert({input, consumer}).first->second != consumer ||
          (isInlined && shared.contains(op.getResult(0))))
        shared.insert(input);
  }
}

/// Whether `use` has a float for each row, or for each column, of its owner.
static bool isOfRowOrColumn(OpOperand &use) {
  const Value value = use.get();
  return isa<PointwiseOpInterface>(use.getOwner()) && isFloat(value) &&
         getRank(value) >= 2 && !isSameMatrixPosition(use) &&
         (getSize(value, -1) == 1) != (getSize(value, -2) == 1);
}

void Materializer::storeIfRepeated(OpOperand &use) {
  Operation *op = use.getOwner();
  Value value = use.get();
  if (op->getNumResults() == 0 || isa<MaterializeOp>(op) || isStored(value) ||
      value.getParentBlock() != &block)
    return;
  if (auto topK = dyn_cast<TopKOp>(op);
      topK && topK.getK() > kMaxRepeatedOps && getCost(value) > 1)
    return store(value, "its consumer reads each element many times");
  // Between a chain's products, each op takes time from the tensor cores.
  if (isChain(op->getParentOp()) && isOfRowOrColumn(use) &&
      getCost(stripWidening(value)) > 1 && getBytesRead(value) > 0)
    return store(value, "its consumer reads each element many times");
  // A GEMM asks for offsets and for a gathered row's index over and over.
  const bool repeats = isElemental(op)
                           ? getTypicalElements(op->getResult(0)) >=
                                 kManyRepeats * getTypicalElements(value)
                           : !isFloat(value) && !op->hasTrait<Sorts>();
  if (repeats && getCost(value) > kMaxRepeatedOps)
    return store(value, "its consumer reads each element many times");
  if (isElemental(op) && countReads(use) * getCost(value) > kMaxElementOps)
    return store(value, "computing it for each term would take too much code");

  // A reduction to one value runs in one block. Its terms are better computed
  // by the row kernel that they follow from.
  const auto isRowTotal = [&](const auto &entry) {
    Operation *source = entry.first.first.getDefiningOp();
    return source && hasReducer(source) && !isElemental(source) &&
           getNaturalRows(source) == getNumElements(value);
  };
  if (hasReducer(op) && !isElemental(op) && getNaturalRows(op) == 1 &&
      getCost(value) > 2 && llvm::any_of(getSlice(value), isRowTotal))
    store(value, "");
}

/// Stores the inputs that load the most, until a kernel can take what is left.
void Materializer::limitLoads(Operation *op) {
  const size_t limit =
      options.target.maxKernelTensors / (isa<FusionOp>(op) ? 2 : 1) -
      std::min<size_t>(op->getNumResults(),
                       options.target.maxKernelTensors / 4);
  const llvm::SetVector<Value> inputs = getInputs(op);
  // Each input's number, after the size of its slice.
  SmallVector<std::pair<size_t, size_t>> bySize;
  for (auto [number, input] : llvm::enumerate(inputs))
    bySize.emplace_back(isStored(input) ? 1 : slices[input].size(), number);
  if (llvm::sum_of(llvm::make_first_range(bySize), size_t{0}) <= limit)
    return;
  llvm::sort(bySize, std::greater<>());
  for (const size_t largest : llvm::make_second_range(bySize)) {
    DenseSet<Value> loads;
    for (const Value input : inputs)
      for (const auto &[entry, count] : getSlice(input))
        if (isStored(entry.first))
          loads.insert(entry.first);
    if (loads.size() <= limit)
      return;
    store(inputs[largest],
          "one kernel cannot take all that its consumer would read");
  }
}

void Materializer::visit(Operation *op) {
  if (needsOperandsInMemory(op))
    return;
  op->walk([&](Operation *each) {
    for (OpOperand &use : each->getOpOperands())
      storeIfRepeated(use);
  });
  limitLoads(op);
  if (!isElemental(op) || isStored(op->getResult(0)))
    return;
  const Value value = op->getResult(0);
  slices[value] = buildSlice(op);
  if (llvm::any_of(value.getUsers(), llvm::IsaPred<MaterializeOp>) &&
      value.hasOneUse())
    return;

  const auto isElsewhere = [&](Operation *user) {
    return !options.mayMix(op, user);
  };
  if (!op->hasTrait<View>() && op->getNumOperands() != 0 &&
      llvm::any_of(op->getUsers(), isElsewhere))
    reasons[value] = "";
  else if (getCost(value) > kMaxElementOps)
    store(value, "computing it in each consumer would take too much code");
  else if (shared.contains(value) && !value.hasOneUse() &&
           getBytesRead(value) >
               kMaxReadRatio * getTypicalBytes(stripWidening(value)) +
                   kLaunchBytes)
    store(value, "each of its consumers would read more than it takes");
}

LogicalResult Materializer::run() {
  if (failed(storeRequired()))
    return failure();
  findShared();
  for (Operation &op : block)
    visit(&op);
  for (auto [value, reason] : reasons) {
    OpBuilder builder(value.getContext());
    builder.setInsertionPointAfterValue(value);
    auto mark = GraphBuilder(builder, value.getDefiningOp())
                    .create<MaterializeOp>(value.getType(), value);
    if (!reason.empty())
      mark.setReason(reason);
    value.replaceAllUsesExcept(mark, mark);
  }
  return success();
}

static LogicalResult materialize(Block &block, const FusionOptions &options) {
  return Materializer(block, options).run();
}

namespace {

struct MaterializePass : impl::MaterializePassBase<MaterializePass> {
  void runOnOperation() override {
    if (failed(forEachGraph(getOperation(), Form::Configured, getArgument(),
                            materialize)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
