#include "dialect/Graph/Builder.h"
#include "dialect/Graph/Signature.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"

namespace mlir::gf {

#define GEN_PASS_DEF_EXPANDCOMPOSITESPASS
#include "passes/Passes.h.inc"

static void expand(Block &block, bool keepRules) {
  // In program order, so that a decomposition sees what made its operands.
  for (Operation *op = &block.front(); op;) {
    auto composite = dyn_cast<CompositeOpInterface>(op);
    if (!composite || (keepRules && isa<VjpOpInterface>(op))) {
      op = op->getNextNode();
      continue;
    }
    Operation *previous = op->getPrevNode();
    OpBuilder builder(op);
    GraphBuilder g(builder, op);
    op->replaceAllUsesWith(composite.decompose(g));
    op->erase();
    // What was just built may hold composites too.
    op = previous ? previous->getNextNode() : &block.front();
  }
}

namespace {

struct ExpandCompositesPass
    : impl::ExpandCompositesPassBase<ExpandCompositesPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(enterPass(getOperation(), Form::Sized, getArgument())))
      return signalPassFailure();
    for (Entry entry : getEntries(getOperation()))
      if (!keepRules)
        markForwardOnly(entry, [](Operation &op) {
          return isa<CompositeOpInterface>(op) && isa<VjpOpInterface>(op);
        });
    for (auto func : getOperation().getOps<func::FuncOp>())
      expand(func.front(), keepRules);
  }
};

} // namespace
} // namespace mlir::gf
