// gather(f(x, row), i) = f(gather(x, i), row), for a pointwise f and an index
// of one column. take_along(log_softmax(x)) then reads x itself, and nothing as
// wide as x is computed only to be thrown away.

#include "dialect/Graph/Indices.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/OpProperties.h"

namespace mlir::gf {

#define GEN_PASS_DEF_SINKGATHERSPASS
#include "passes/Passes.h.inc"

/// The op that makes `value`, if one gather can stand in for it.
static Operation *getSinkableOp(Value value) {
  Operation *op = value.getDefiningOp();
  // What is said about saving a value is about all of it.
  if (!isa_and_present<PointwiseOpInterface>(op) || !value.hasOneUse() ||
      op->hasTrait<Stored>() ||
      (op->hasTrait<Mark>() && op->hasTrait<MovesElements>()))
    return nullptr;
  bool fits = llvm::all_of(op->getOperands(), [&](Value operand) {
    return isSameAlongRow(operand) ||
           (isFloat(operand) && getSizes(operand) == getSizes(value));
  });
  return fits ? op : nullptr;
}

/// Narrows the ops that make `source` to the column `index`, moving them to the
/// builder's position. Returns that column.
static Value narrow(GraphBuilder &g, Value source, Value index) {
  Operation *op = getSinkableOp(source);
  if (!op)
    return g.gatherAlong(source, index);
  for (OpOperand &operand : op->getOpOperands())
    if (!isSameAlongRow(operand.get()))
      operand.set(narrow(g, operand.get(), index));
  op->remove();
  g.getBuilder().insert(op);
  source.setType(withElementType(index, getElementType(source)));
  return source;
}

static void sinkGathers(func::FuncOp func) {
  for (auto gather : llvm::to_vector(func.getOps<GatherAlongOp>())) {
    Value source = gather.getSource();
    Value index = gather.getIndex();
    if (getSize(index, -1) != 1 || isSameAlongRow(source) || !isFloat(source) ||
        !getSinkableOp(source))
      continue;
    OpBuilder builder(gather);
    GraphBuilder g(builder, gather);
    IndexFacts facts = getIndexFacts(index);
    Value column;
    if (!facts.mayBeDropped && !facts.mayBePoisoned) {
      column = narrow(g, source, index);
    } else {
      // A dropped index reads column 0, which f was applied to before. The 0
      // that a gather gives might overflow f, and put NaN in a row's gradient.
      Value isDropped = g.compare(index, Predicate::eq, kDropped);
      column = narrow(g, source, g.select(isDropped, 0, index));
      Value isLive = g.compare(index, Predicate::ge, 0);
      column = g.select(isLive, column,
                        getMissingElement(g, index, getElementType(column)));
    }
    gather.replaceAllUsesWith(column);
    gather.erase();
  }
}

namespace {

struct SinkGathersPass : impl::SinkGathersPassBase<SinkGathersPass> {
  void runOnOperation() override {
    if (failed(enterPass(getOperation(), Form::Sized, getArgument())))
      return signalPassFailure();
    llvm::for_each(getOperation().getOps<func::FuncOp>(), sinkGathers);
  }
};

} // namespace
} // namespace mlir::gf
