// Σ c f(z) = c Σ f(z) along a row of logits z, where only c depends on the
// cotangents. Forward can compute the last sum. Backward then knows all that a
// row needs before it has the row, so its GEMM's epilogue writes the gradient
// and the logits are not stored.
#include "passes/Autodiff/Factors.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/Heads.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::gf {

#define GEN_PASS_DEF_HOISTROWSUMSPASS
#include "passes/Passes.h.inc"

namespace {

class RowSumHoister {
public:
  explicit RowSumHoister(const Entry &entry);
  void run();

private:
  Value copyToForward(Value value);
  void hoist(SumOp sum);

  TrainingPair pair;
  /// The values of backward that forward cannot know.
  DenseSet<Value> late;
  IRMapping copies;
};

} // namespace

RowSumHoister::RowSumHoister(const Entry &entry) : pair(entry) {
  for (const Value argument : pair.getBackward().getArguments()) {
    if (const Value known = pair.getForwardValue(argument))
      copies.map(argument, known);
    else
      late.insert(argument);
  }
  for (Operation &op : pair.getBackward())
    if (llvm::any_of(op.getOperands(),
                     [&](Value each) { return late.contains(each); }))
      late.insert_range(op.getResults());
}

Value RowSumHoister::copyToForward(Value value) {
  OpBuilder builder(pair.getForward().getTerminator());
  return cloneAncestors(builder, value, copies);
}

void RowSumHoister::hoist(SumOp sum) {
  const SmallVector<Term> terms = findTerms(sum.getX(), [&](Value value) {
    return late.contains(value) && isSameAlongRow(value);
  });
  for (const Term &term : terms)
    for (const Factor &factor : term.rest.factors)
      if (late.contains(factor.value))
        return;
  OpBuilder early(pair.getForward().getTerminator()), builder(sum);
  GraphBuilder forward(early, sum), g(builder, sum);
  const auto same = [](Value value) { return value; };
  Value total;
  for (const auto &[main, rest] : terms) {
    const Value known = multiply(
        forward, {}, rest, [&](Value value) { return copyToForward(value); });
    const Value sums =
        forward.sum(forward.broadcast(known, getSizes(sum.getX())), {1},
                    /*keepDims=*/true);
    Value own = pair.save(sums);
    if (main)
      own = multiply(g, g.mul(own, g.widen(main)), rest.getRowMasks(), same);
    total = total ? g.add(total, own) : own;
  }
  total = g.convert(g.reshape(total, getSizes(sum.getResult())),
                    getElementType(sum));
  late.insert(total);
  sum.replaceAllUsesWith(total);
}

void RowSumHoister::run() {
  SmallVector<SumOp> sums;
  for (MatmulOp head : pair.getForward().getOps<MatmulOp>()) {
    if (!isHead(head))
      continue;
    for (MatmulOp copy : pair.getBackward().getOps<MatmulOp>()) {
      if (!isCopyOf(copy, head))
        continue;
      for (const Value value : followRows(copy))
        for (OpOperand &use : value.getUses())
          if (auto sum = dyn_cast<SumOp>(use.getOwner());
              sum && late.contains(value) && getRank(value) == 2 &&
              !getElementType(value).isF16() && isReducedAlongColumns(use))
            sums.push_back(sum);
    }
  }
  for (SumOp sum : sums)
    if (!sum->use_empty())
      hoist(sum);
  pair.prune();
}

namespace {

struct HoistRowSumsPass : impl::HoistRowSumsPassBase<HoistRowSumsPass> {
  void runOnOperation() override {
    const SmallVector<Entry> entries = getDifferentiatedEntries(getOperation());
    if (!entries.empty() &&
        failed(enterPass(getOperation(), Form::Primitive, getArgument())))
      return signalPassFailure();
    for (const Entry &entry : entries)
      RowSumHoister(entry).run();
  }
};

} // namespace
} // namespace mlir::gf
