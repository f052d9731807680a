// A cotangent of zeros is not the same as none: 0 * inf is NaN. So each value
// that only missing cotangents feed becomes a constant zero.

#include "dialect/Graph/Builder.h"
#include "dialect/Graph/Signature.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/OpProperties.h"
#include "passes/Support/TrainingPair.h"

namespace mlir::gf {

#define GEN_PASS_DEF_DROPCOTANGENTSPASS
#include "passes/Passes.h.inc"

/// `seeds`, and all that is computed from them.
static DenseSet<Value> findDependents(Block &block, DenseSet<Value> seeds) {
  for (Operation &op : block)
    if (llvm::any_of(op.getOperands(),
                     [&](Value operand) { return seeds.contains(operand); }))
      seeds.insert_range(op.getResults());
  return seeds;
}

static LogicalResult dropCotangents(func::FuncOp backward,
                                    ArrayRef<std::string> results) {
  DenseSet<Value> given, missing;
  BitVector dropped(backward.getNumArguments());
  for (auto [number, argument] : llvm::enumerate(backward.getArguments())) {
    if (backward.getArgAttr(number, kAccumulatorAttr))
      given.insert(argument);
    if (!backward.getArgAttr(number, kCotangentAttr))
      continue;
    const std::string name = getArgumentName(backward, number);
    dropped[number] = llvm::any_of(results, [&](const std::string &result) {
      return getGradientName(result) == name;
    });
    (dropped[number] ? missing : given).insert(argument);
  }
  if (missing.size() != results.size())
    return emitError(backward.getLoc(), "expected each result without a "
                                        "cotangent to be a differentiated one");

  Block &block = backward.front();
  given = findDependents(block, std::move(given));
  missing = findDependents(block, std::move(missing));
  for (Operation &op : block) {
    OpBuilder builder(&op);
    GraphBuilder g(builder, &op);
    for (OpOperand &use : op.getOpOperands())
      if (const Value value = use.get();
          isFloat(value) && missing.contains(value) && !given.contains(value))
        use.set(g.zeros(getSizes(value), getElementType(value)));
  }
  eraseDeadOps(block);
  return backward.eraseArguments(dropped);
}

namespace {

struct DropCotangentsPass : impl::DropCotangentsPassBase<DropCotangentsPass> {
  using Base::Base;

  void runOnOperation() override {
    const SmallVector<Entry> entries = getDifferentiatedEntries(getOperation());
    if (!entries.empty() &&
        failed(enterPass(getOperation(), Form::Primitive, getArgument())))
      return signalPassFailure();
    for (const Entry &entry : entries)
      if (failed(dropCotangents(entry.backward, results)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
