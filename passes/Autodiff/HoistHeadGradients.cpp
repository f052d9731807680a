// Computes a head's gradients in forward, while each chunk of logits is at
// hand. They are linear in the loss's cotangent, so backward only has to scale
// them.
#include "dialect/Graph/Builder.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/Heads.h"
#include "passes/Support/TrainingPair.h"
#include "passes/TargetInfo.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::gf {

#define GEN_PASS_DEF_HOISTHEADGRADIENTSPASS
#include "passes/Passes.h.inc"

/// The GEMMs and sums in which the rows of `logits` end.
static llvm::SetVector<Operation *> findConsumers(MatmulOp logits) {
  llvm::SetVector<Operation *> consumers;
  for (const Value value : followRows(logits))
    for (OpOperand &use : value.getUses())
      if (!isSamePosition(use) &&
          !isRowLocal(use, getSize(logits.getResult(), 0)))
        consumers.insert(use.getOwner());
  return consumers;
}

static bool isZeroAtAnyScale(Value value, const DenseSet<Value> &scaled) {
  Operation *op = value.getDefiningOp();
  if (auto select = dyn_cast_if_present<SelectOp>(op);
      select && !scaled.contains(value))
    return isZeroAtAnyScale(select.getOnTrue(), scaled) &&
           isZeroAtAnyScale(select.getOnFalse(), scaled);
  auto constant = dyn_cast_if_present<ConstantOp>(op);
  if (!constant || !isFloat(value) || !constant.getValue().isSplat())
    return false;
  const auto number = constant.getValue().getSplatValue<APFloat>();
  return number.isZero() || number.isNaN();
}

/// Whether scaling the `scaled` operands of `op` scales its result alike. A
/// user's own rule, one that clips say, need not.
static bool isLinear(Operation *op, const DenseSet<Value> &scaled) {
  const auto isScaled = [&](Value value) { return scaled.contains(value); };
  // In f16 the cotangent is there to keep gradients from vanishing.
  if (getElementType(op->getResult(0)).isF16())
    return false;
  auto linear = dyn_cast<LinearOpInterface>(op);
  if (!linear)
    return false;
  if (linear.getLinearity() == Linearity::Separately)
    return llvm::count_if(op->getOperands(), isScaled) == 1;
  if (linear.getLinearity() == Linearity::InFirst)
    return llvm::none_of(op->getOperands().drop_front(), isScaled);
  return llvm::all_of(op->getOperands(), [&](Value operand) {
    return !isFloat(operand) || isScaled(operand) ||
           isZeroAtAnyScale(operand, scaled);
  });
}

namespace {

class Hoister {
public:
  Hoister(const Entry &entry, Value cotangent, bool policies)
      : pair(entry), cotangent(cotangent), policies(policies) {}

  void hoist(MatmulOp forwardLogits, MatmulOp backwardLogits);
  void mergeTerms(AccumulateOp sum);

private:
  Value acrossPhases(Value value) {
    const Value forwardValue = pair.getForwardValue(value);
    return forwardValue ? forwardValue : value;
  }
  bool canHoist(ArrayRef<Operation *> consumers, DenseSet<Value> fromLogits);
  Value saveAndScale(GraphBuilder &g, Value unscaled);

  TrainingPair pair;
  Value cotangent;
  bool policies;
  /// What the consumers need, in both functions.
  llvm::SetVector<Operation *> ancestors;
  /// For each gradient that backward only scales, its value in forward.
  DenseMap<Value, Value> hoisted;
};

} // namespace

bool Hoister::canHoist(ArrayRef<Operation *> consumers,
                       DenseSet<Value> fromLogits) {
  DenseSet<Value> scaled{cotangent};
  for (Operation &op :
       llvm::concat<Operation>(pair.getForward(), pair.getBackward())) {
    if (!ancestors.contains(&op))
      continue;
    for (OpOperand &use : op.getOpOperands()) {
      const Value operand = acrossPhases(use.get());
      // Forward has no other cotangent to go on.
      if (isa<BlockArgument>(operand) && operand != cotangent &&
          cast<BlockArgument>(operand).getOwner() == &pair.getBackward())
        return false;
      if (scaled.contains(operand))
        scaled.insert_range(op.getResults());
      if (!fromLogits.contains(operand))
        continue;
      if (!policies && isa<GatherAlongOp>(op))
        return false;
      // A chunk's gradient must not wait for another chunk's logits.
      if (getSharedRows(use) == 1 && !llvm::is_contained(consumers, &op))
        return false;
      fromLogits.insert_range(op.getResults());
    }
    if (scaled.contains(op.getResult(0)) && !isLinear(&op, scaled))
      return false;
  }
  return llvm::all_of(consumers, [&](Operation *op) {
    return isContraction(op) && (isa<MatmulOp>(op) || hasReducer(op)) &&
           scaled.contains(op->getResult(0));
  });
}

Value Hoister::saveAndScale(GraphBuilder &g, Value unscaled) {
  const Value gradient = g.mul(g.widen(pair.save(unscaled)), cotangent);
  hoisted[gradient] = unscaled;
  return gradient;
}

void Hoister::hoist(MatmulOp forwardLogits, MatmulOp backwardLogits) {
  const llvm::SetVector<Operation *> consumers = findConsumers(backwardLogits);
  if (llvm::any_of(consumers, llvm::IsaPred<func::ReturnOp>))
    return;
  ancestors = consumers;
  for (size_t i = 0; i < ancestors.size(); ++i)
    for (const Value operand : ancestors[i]->getOperands())
      if (Operation *op = acrossPhases(operand).getDefiningOp())
        ancestors.insert(op);
  if (!canHoist(consumers.getArrayRef(), {forwardLogits, backwardLogits}))
    return;

  OpBuilder forward(pair.getForward().getTerminator());
  IRMapping copies;
  for (const Value argument : pair.getBackward().getArguments())
    copies.map(argument, acrossPhases(argument));
  copies.map(cotangent,
             GraphBuilder(forward, forwardLogits).scalarLike(1, cotangent));
  for (Operation &op : pair.getBackward())
    if (ancestors.contains(&op))
      forward.clone(op, copies);
  for (Operation *consumer : consumers) {
    OpBuilder builder(consumer);
    GraphBuilder g(builder, consumer);
    Value gradient = consumer->getResult(0);
    gradient.replaceAllUsesWith(g.convert(
        saveAndScale(g, copies.lookup(gradient)), getElementType(gradient)));
  }
}

/// Heads that share a weight save one sum of its gradients.
void Hoister::mergeTerms(AccumulateOp sum) {
  SmallVector<Value> terms, unscaled;
  for (const Value term : sum.getTerms())
    if (const Value gradient = hoisted.lookup(stripConverts(term)))
      unscaled.push_back(gradient);
    else
      terms.push_back(term);
  if (unscaled.size() < 2)
    return;
  OpBuilder builder(pair.getForward().getTerminator());
  GraphBuilder g(builder, sum);
  Value total = g.widen(unscaled.front());
  for (const Value gradient : llvm::drop_begin(unscaled))
    total = g.add(total, g.widen(gradient));
  builder.setInsertionPoint(sum);
  terms.push_back(saveAndScale(g, total));
  sum.replaceAllUsesWith(g.accumulate(terms, getElementType(sum)));
}

static void hoistHeads(Entry entry, Value cotangent, bool policies) {
  Hoister hoister(entry, cotangent, policies);
  for (MatmulOp head : llvm::to_vector(entry.forward.getOps<MatmulOp>()))
    for (MatmulOp copy : llvm::to_vector(entry.backward.getOps<MatmulOp>()))
      if (isCopyOf(copy, head) && isHead(head))
        hoister.hoist(head, copy);
  for (AccumulateOp sum :
       llvm::to_vector(entry.backward.getOps<AccumulateOp>()))
    hoister.mergeTerms(sum);
}

static void hoistEntry(Entry entry, bool policies) {
  SmallVector<Value> losses;
  for (const BlockArgument argument : entry.backward.getArguments())
    if (entry.backward.getArgAttr(argument.getArgNumber(), kCotangentAttr) &&
        getRank(argument) == 0 && getElementType(argument).isF32())
      losses.push_back(argument);
  if (losses.empty())
    return;
  for (const Value cotangent : losses)
    hoistHeads(entry, cotangent, policies);
  TrainingPair(entry).prune();
}

namespace {

struct HoistHeadGradientsPass
    : impl::HoistHeadGradientsPassBase<HoistHeadGradientsPass> {
  void runOnOperation() override {
    const SmallVector<Entry> entries = getDifferentiatedEntries(getOperation());
    if (!entries.empty() &&
        failed(enterPass(getOperation(), Form::Primitive, getArgument())))
      return signalPassFailure();
    const std::unique_ptr<TargetInfo> target = getTargetInfo(getOperation());
    if (!target)
      return signalPassFailure();
    for (const Entry &entry : entries)
      hoistEntry(entry, target->hasAmpleMemory);
  }
};

} // namespace
} // namespace mlir::gf
