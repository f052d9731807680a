#include "dialect/Ops.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "passes/Passes.h"

namespace mlir::gf {

#define GEN_PASS_DEF_SIMPLIFYPASS
#include "passes/Passes.h.inc"

LogicalResult simplify(func::FuncOp func) {
  MLIRContext *context = func.getContext();
  RewritePatternSet patterns(context);
  // Not getRegisteredOperationsByDialect, which misses ops in MLIR 22.
  for (RegisteredOperationName name : context->getRegisteredOperations())
    if (isa<GfDialect>(name.getDialect()))
      name.getCanonicalizationPatterns(patterns, context);
  FrozenRewritePatternSet frozen(std::move(patterns));
  GreedyRewriteConfig config;
  config.setUseTopDownTraversal().enableConstantCSE(false);
  config.setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);

  // Merging ops can make a pattern match, and the other way round.
  for (bool merged = true; merged;) {
    if (failed(applyPatternsGreedily(func, frozen, config)))
      return emitError(func.getLoc(), "simplifying @")
             << func.getSymName() << " did not come to an end";
    IRRewriter rewriter(context);
    DominanceInfo dominance;
    merged = false;
    eliminateCommonSubExpressions(rewriter, dominance, func, &merged);
  }
  return success();
}

namespace {

struct SimplifyPass : impl::SimplifyPassBase<SimplifyPass> {
  void runOnOperation() override {
    if (failed(prepare(getOperation())))
      return signalPassFailure();
    for (auto func : getOperation().getOps<func::FuncOp>())
      if (failed(simplify(func)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
