// Replaces each fusion, and each sort, by a kernel.
#include "passes/Fusion/Kernels/Templates.h"

namespace mlir::gf {

#define GEN_PASS_DEF_OUTLINEPASS
#include "passes/Passes.h.inc"

static FailureOr<BuiltKernel> buildKernel(Operation *op, const Pitches &pitches,
                                          const FusionOptions &options) {
  auto fusion = dyn_cast<FusionOp>(op);
  if (!fusion)
    return buildSortKernel(cast<SortByKeyOp>(op), pitches, options);
  if (isChain(fusion))
    return buildChainKernel(fusion, pitches);
  return fusion.getRows() ? buildRowKernel(fusion, pitches)
                          : buildTiledKernel(fusion, pitches, options);
}

static LogicalResult outline(Block &block, const FusionOptions &options) {
  Pitches pitches;
  block.walk([&](Operation *op) {
    for (const Value result : op->getResults())
      if (isa<MaterializeOp, FusionOp>(op))
        if (const std::optional<int64_t> pitch = getPitch(result))
          pitches[result] = *pitch;
  });

  // A kernel is built from the graph, so that stays whole until the last is.
  SmallVector<std::pair<Value, Value>> replacements;
  for (Operation &op : block) {
    if (!isa<FusionOp, SortByKeyOp>(op))
      continue;
    const std::optional<BuiltKernel> built = buildKernel(&op, pitches, options);
    if (!built)
      return failure();
    auto fusion = dyn_cast<FusionOp>(op);
    for (const OpResult result : op.getResults()) {
      const Value output = fusion
                               ? fusion.getYielded()[result.getResultNumber()]
                               : Value(result);
      replacements.emplace_back(
          result, built->kernel->getResult(llvm::find(built->outputs, output) -
                                           built->outputs.begin()));
    }
  }
  for (auto [value, result] : replacements)
    value.replaceAllUsesWith(result);
  eraseDeadOps(block);
  return success();
}

namespace {

struct OutlinePass : impl::OutlinePassBase<OutlinePass> {
  void runOnOperation() override {
    if (failed(forEachGraph(getOperation(), Form::RowsGrouped, getArgument(),
                            outline)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
