#include "dialect/Graph/Origin.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"

namespace mlir::gf {

#define GEN_PASS_DEF_SIMPLIFYPASS
#include "passes/Passes.h.inc"

/// Ops from different origins merge too. The first keeps its own.
static bool mergeEqualOps(func::FuncOp func) {
  DenseMap<Operation *, OriginAttr> origins;
  func.walk([&](Operation *op) {
    if (const OriginAttr origin = getOrigin(op)) {
      origins[op] = origin;
      op->removeDiscardableAttr(kOriginAttr);
    }
  });
  IRRewriter rewriter(func.getContext());
  DominanceInfo dominance;
  bool merged = false;
  eliminateCommonSubExpressions(rewriter, dominance, func, &merged);
  func.walk([&](Operation *op) { setOrigin(op, origins.lookup(op)); });
  return merged;
}

static LogicalResult simplify(func::FuncOp func) {
  MLIRContext *context = func.getContext();
  RewritePatternSet patterns(context);
  // Not getRegisteredOperationsByDialect, which misses ops in MLIR 22.
  for (RegisteredOperationName name : context->getRegisteredOperations())
    if (isa<GfDialect, GfkDialect>(name.getDialect()))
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
    merged = mergeEqualOps(func);
  }
  return success();
}

namespace {

struct SimplifyPass : impl::SimplifyPassBase<SimplifyPass> {
  void runOnOperation() override {
    resetUseOrder(getOperation());
    for (auto func : getOperation().getOps<func::FuncOp>())
      if (failed(simplify(func)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
