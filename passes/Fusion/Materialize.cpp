// Picks the elemental values that are cheaper to keep in memory than to compute
// wherever they are needed. Any choice made here is legal.
#include "passes/Fusion/Fusion.h"

namespace mlir::gf {

/// The most ops that one element may take, which bounds a kernel's code.
static constexpr int64_t kMaxOps = 400;
/// What an element may cost if a consumer reads it several times over.
static constexpr int64_t kMaxRepeatedOps = 24;
static constexpr int64_t kManyRepeats = 4;
/// A shared value is kept if computing it reads this many times its size, and
/// then as much more as a GPU reads in the time of a launch.
static constexpr int64_t kMaxReadRatio = 3;
static constexpr int64_t kLaunchBytes = 4 << 20;

namespace {

/// What computing one element takes: how often each value behind it is
/// computed or loaded. A value reached through different index maps is a
/// different entry, told apart by a hash of the ops on the way.
using Cone = llvm::SmallDenseMap<std::pair<Value, size_t>, int64_t, 8>;

class Materializer {
public:
  explicit Materializer(Fusion &fusion) : fusion(fusion) {}
  void run();

private:
  void findShared();
  Cone getCone(Value value) const;
  Cone buildCone(Operation *op) const;
  int64_t getCost(Value value) const;
  int64_t getBytesRead(Value value) const;
  void keep(Value value, StringRef reason);
  void keepIfRepeated(OpOperand &use);
  void visit(Operation *op);

  Fusion &fusion;
  DenseMap<Value, Cone> cones;
  /// The values that more than one stored value or leading op needs.
  DenseSet<Value> shared;
};

} // namespace

/// How many elements of `use` one element of its owner's result reads.
static int64_t countReads(OpOperand &use) {
  Operation *op = use.getOwner();
  if (isa<SumOp, MaxOp>(op))
    return getReducedSize(op).factor;
  if (isa<GroupOfRowOp>(op))
    return 2 + llvm::Log2_64(getNumColumns(use.get()));
  return 1;
}

Cone Materializer::getCone(Value value) const {
  return fusion.isInMemory(value) ? Cone{{{value, 0}, 1}} : cones.lookup(value);
}

Cone Materializer::buildCone(Operation *op) const {
  Cone cone;
  if (!isa<ConstantOp, ReshapeOp, BroadcastOp>(op))
    cone[{op->getResult(0), 0}] = 1;
  const bool keepsIndex = isa<PointwiseOpInterface, ReshapeOp, BroadcastOp>(op);
  for (OpOperand &use : op->getOpOperands()) {
    for (auto [entry, count] : getCone(use.get())) {
      const size_t path = keepsIndex
                              ? entry.second
                              : size_t{llvm::hash_combine(entry.second, &use)};
      cone[{entry.first, path}] = count * countReads(use);
    }
  }
  return cone;
}

int64_t Materializer::getCost(Value value) const {
  return llvm::sum_of(llvm::make_second_range(getCone(value)), int64_t{0});
}

int64_t Materializer::getBytesRead(Value value) const {
  DenseMap<Value, int64_t> loads;
  for (auto [entry, count] : getCone(value))
    if (fusion.isInMemory(entry.first))
      loads[entry.first] += count;
  int64_t bytes = 0;
  for (auto [tensor, count] : loads)
    bytes += std::min(count * getTypicalElements(value),
                      getTypicalElements(tensor)) *
             getElementBytes(tensor);
  return bytes;
}

void Materializer::keep(Value value, StringRef reason) {
  const Value narrowest = stripReshapes(stripWidening(stripReshapes(value)));
  if (fusion.isInMemory(narrowest) || fusion.tileOnly.contains(narrowest))
    return;
  fusion.kept.insert(narrowest);
  if (!reason.empty())
    fusion.reasons[narrowest] = reason;
  if (narrowest != value)
    cones[value] = getCone(narrowest);
}

void Materializer::findShared() {
  DenseMap<Value, Operation *> consumers;
  for (Operation &op : llvm::reverse(fusion.block)) {
    const bool isInlined =
        op.getNumResults() == 1 && !fusion.isInMemory(op.getResult(0));
    Operation *consumer = isInlined ? consumers.lookup(op.getResult(0)) : &op;
    for (const Value operand : op.getOperands())
      if (consumers.insert({operand, consumer}).first->second != consumer ||
          (isInlined && shared.contains(op.getResult(0))))
        shared.insert(operand);
  }
}

void Materializer::keepIfRepeated(OpOperand &use) {
  Operation *op = use.getOwner();
  const Value value = use.get();
  if (op->getNumResults() == 0 || fusion.isInMemory(value))
    return;
  // A skeleton asks for offsets and for a gathered row's index over and over.
  const bool repeats = isElemental(op)
                           ? getTypicalElements(op->getResult(0)) >=
                                 kManyRepeats * getTypicalElements(value)
                           : !isFloat(value) && !isa<SortByKeyOp>(op);
  if (repeats && getCost(value) > kMaxRepeatedOps)
    return keep(value, "its consumer reads each element many times");
  if (isElemental(op) && countReads(use) * getCost(value) > kMaxOps)
    return keep(value, "computing it for each term would take too much code");

  // A reduction to one value runs in one block. Its terms are better computed
  // by the row kernel that they follow from.
  const auto isRowTotal = [&](const auto &entry) {
    Operation *source = entry.first.first.getDefiningOp();
    return source && getReducer(source) && !isElemental(source) &&
           getNaturalRows(source) == getNumElements(value);
  };
  if (getReducer(op) && !isElemental(op) && getNaturalRows(op) == 1 &&
      getCost(value) > 2 && llvm::any_of(getCone(value), isRowTotal))
    keep(value, "");
}

void Materializer::visit(Operation *op) {
  for (OpOperand &use : op->getOpOperands())
    keepIfRepeated(use);
  if (!isElemental(op) || fusion.isInMemory(op->getResult(0)))
    return;
  const Value value = op->getResult(0);
  cones[value] = buildCone(op);

  const bool isView = op->hasTrait<MovesElements>() &&
                      op->getNumOperands() == 1 && !isa<PadOp>(op);
  const auto isElsewhere = [&](Operation *user) {
    return !fusion.mayMix(op, user);
  };
  if (!isView && op->getNumOperands() != 0 &&
      llvm::any_of(op->getUsers(), isElsewhere) &&
      !fusion.tileOnly.contains(value))
    fusion.kept.insert(value);
  else if (getCost(value) > kMaxOps)
    keep(value, "computing it in each consumer would take too much code");
  else if (shared.contains(value) && !value.hasOneUse() &&
           getBytesRead(value) >
               kMaxReadRatio * getTypicalBytes(stripWidening(value)) +
                   kLaunchBytes)
    keep(value, "each of its consumers would read more than it takes");
}

void Materializer::run() {
  findShared();
  for (Operation &op : fusion.block)
    visit(&op);
}

void chooseMaterialized(Fusion &fusion) { Materializer(fusion).run(); }

} // namespace mlir::gf
