#include "dialect/Graph/Builder.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"

namespace mlir::gf {

#define GEN_PASS_DEF_FOLDEMPTYPASS
#include "passes/Passes.h.inc"

static void replaceByZeros(Operation *op) {
  OpBuilder builder(op);
  GraphBuilder g(builder, op);
  for (Value result : op->getResults())
    result.replaceAllUsesWith(
        g.zeros(getSizes(result), getElementType(result)));
  op->erase();
}

namespace {

struct FoldEmptyPass : impl::FoldEmptyPassBase<FoldEmptyPass> {
  void runOnOperation() override {
    if (failed(enterPass(getOperation(), Form::Sized, getArgument())))
      return signalPassFailure();
    for (auto func : getOperation().getOps<func::FuncOp>())
      for (Operation &op : llvm::make_early_inc_range(func.front()))
        if (isVacuous(&op))
          replaceByZeros(&op);
  }
};

} // namespace
} // namespace mlir::gf
