#include "dialect/Builder.h"
#include "passes/Passes.h"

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

LogicalResult lowerToPrimitives(ModuleOp module) {
  if (failed(prepare(module)))
    return failure();
  module.walk([](GraphOpInterface op) { op->setLoc(getDerivedLoc(op)); });
  for (auto func : module.getOps<func::FuncOp>()) {
    decomposeAll(func);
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
