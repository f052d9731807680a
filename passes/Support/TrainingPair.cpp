#include "passes/Support/TrainingPair.h"

#include "passes/Support/OpProperties.h"

namespace mlir::gf {

TrainingPair::TrainingPair(const Entry &entry)
    : forward(entry.forward), backward(entry.backward) {
  while (numResults < forward.getNumResults() &&
         !isSavedResult(forward, numResults))
    ++numResults;
  firstSavedArgument =
      backward.getNumArguments() - (forward.getNumResults() - numResults);
}

SmallVector<BlockArgument> TrainingPair::getSavedArguments() {
  return SmallVector<BlockArgument>(
      backward.getArguments().drop_front(firstSavedArgument));
}

Value TrainingPair::getForwardValue(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument || argument.getOwner() != &getBackward())
    return {};
  const unsigned number = argument.getArgNumber();
  if (number < forward.getNumArguments())
    return forward.getArgument(number);
  if (number < firstSavedArgument)
    return {};
  return getForward().getTerminator()->getOperand(number - firstSavedArgument +
                                                  numResults);
}

Value TrainingPair::save(Value forwardValue) {
  if (auto argument = dyn_cast<BlockArgument>(forwardValue))
    return backward.getArgument(argument.getArgNumber());
  Operation *terminator = getForward().getTerminator();
  for (OpOperand &use : forwardValue.getUses())
    if (use.getOwner() == terminator && use.getOperandNumber() >= numResults)
      return backward.getArgument(firstSavedArgument + use.getOperandNumber() -
                                  numResults);

  Builder builder(forward.getContext());
  const DictionaryAttr saved = builder.getDictionaryAttr(
      builder.getNamedAttr(kSavedAttr, builder.getUnitAttr()));
  const Type type = forwardValue.getType();
  terminator->insertOperands(terminator->getNumOperands(), forwardValue);
  (void)forward.insertResult(forward.getNumResults(), type, saved);
  (void)backward.insertArgument(backward.getNumArguments(), type, saved,
                                forwardValue.getLoc());
  return backward.getArguments().back();
}

void TrainingPair::prune() {
  eraseDeadOps(getBackward());
  BitVector arguments(backward.getNumArguments());
  BitVector results(forward.getNumResults());
  for (BlockArgument saved : getSavedArguments()) {
    if (!saved.use_empty())
      continue;
    arguments.set(saved.getArgNumber());
    results.set(saved.getArgNumber() - firstSavedArgument + numResults);
  }
  getForward().getTerminator()->eraseOperands(results);
  (void)forward.eraseResults(results);
  (void)backward.eraseArguments(arguments);
  eraseDeadOps(getForward());
}

Value cloneAncestors(OpBuilder &builder, Value wanted, IRMapping &available) {
  llvm::SetVector<Operation *> missing;
  const auto require = [&](Value value) {
    if (!available.contains(value))
      missing.insert(value.getDefiningOp());
  };
  require(wanted);
  // NOLINTNEXTLINE(modernize-loop-convert): the loop adds to `missing`.
  for (size_t i = 0; i < missing.size(); ++i)
    llvm::for_each(missing[i]->getOperands(), require);
  SmallVector<Operation *> ops = missing.takeVector();
  llvm::sort(ops,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *op : ops)
    builder.clone(*op, available);
  return available.lookup(wanted);
}

SmallVector<Entry> getDifferentiatedEntries(ModuleOp module) {
  return llvm::filter_to_vector(getEntries(module), [](Entry entry) {
    return entry.backward != nullptr;
  });
}

} // namespace mlir::gf
