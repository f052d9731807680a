#include "dialect/Graph/Builder.h"
#include "passes/Passes.h"
#include "passes/Support/OpClasses.h"

namespace mlir::gf {

#define GEN_PASS_DEF_DECOMPOSEPASS
#include "passes/Passes.h.inc"

void decomposeIf(func::FuncOp func, function_ref<bool(Operation *)> filter) {
  Block &block = func.front();
  // In program order, so that a decomposition sees what made its operands.
  for (Operation *op = &block.front(); op;) {
    auto composite = dyn_cast<CompositeOpInterface>(op);
    if (!composite || !filter(op)) {
      op = op->getNextNode();
      continue;
    }
    Operation *previous = op->getPrevNode();
    OpBuilder builder(op);
    GraphBuilder g(builder, getDerivedLoc(op));
    op->replaceAllUsesWith(composite.decompose(g));
    op->erase();
    // What was just built may hold composites too.
    op = previous ? previous->getNextNode() : &block.front();
  }
}

void decomposeAll(func::FuncOp func) {
  decomposeIf(func, [](Operation *) { return true; });
}

/// Replaces by zeros each op whose results are empty, and each product over no
/// terms, so that no later pass has to size its work by an empty axis.
static void replaceEmptyOps(func::FuncOp func) {
  if (!func.getOps<KernelOp>().empty())
    return;
  for (Operation &op : llvm::make_early_inc_range(func.front())) {
    const bool isZero =
        isa<GraphOpInterface>(op) && !isa<ConstantOp>(op) &&
        (llvm::all_of(op.getResults(), isEmpty) ||
         (isa<MatmulOp, ScatterAlongOp>(op) && isEmpty(op.getOperand(0))));
    if (!isZero)
      continue;
    OpBuilder builder(&op);
    GraphBuilder g(builder, op.getLoc());
    for (Value result : op.getResults())
      result.replaceAllUsesWith(
          g.zeros(getSizes(result), getElementType(result)));
    op.erase();
  }
}

LogicalResult lowerToPrimitives(ModuleOp module) {
  if (failed(prepare(module)))
    return failure();
  module.walk([](GraphOpInterface op) { op->setLoc(getDerivedLoc(op)); });
  for (auto func : module.getOps<func::FuncOp>()) {
    decomposeAll(func);
    replaceEmptyOps(func);
    sinkGathers(func);
    if (failed(simplify(func)))
      return failure();
  }
  return success();
}

namespace {

struct DecomposePass : impl::DecomposePassBase<DecomposePass> {
  void runOnOperation() override {
    if (failed(prepare(getOperation())))
      return signalPassFailure();
    llvm::for_each(getOperation().getOps<func::FuncOp>(), decomposeAll);
  }
};

} // namespace
} // namespace mlir::gf
