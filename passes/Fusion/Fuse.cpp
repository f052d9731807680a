// Turns graphs of primitives into kernels. fusion/Fusion.h lists the steps.
#include "passes/Fusion/Fusion.h"
#include "passes/Passes.h"
#include "passes/Support/Sources.h"
#include "passes/Support/TrainingPair.h"

namespace mlir::gf {

#define GEN_PASS_DEF_FUSEPASS
#include "passes/Passes.h.inc"

bool Fusion::mayMix(Operation *lhs, Operation *rhs) const {
  return options.acrossOps || haveSameSource(lhs, rhs);
}

/// The gathers whose index no failed check can reach.
static DenseSet<Operation *> findCleanGathers(Entry entry) {
  DenseSet<Value> suspect;
  DenseSet<Operation *> clean;
  const auto scan = [&](func::FuncOp func) {
    for (Operation &op : func.getOps()) {
      if (auto gather = dyn_cast<GatherOp>(op);
          gather && !suspect.contains(gather.getIndex()))
        clean.insert(gather);
      const bool inherits = llvm::any_of(op.getOperands(), [&](Value operand) {
        return !isFloat(operand) && suspect.contains(operand);
      });
      // A sort gives no place to a poisoned key, so only its ranks show one.
      if (auto sort = dyn_cast<SortByKeyOp>(op); sort && inherits)
        suspect.insert(sort.getRank());
      else if (inherits || isa<CheckOp, ChunksOp>(op))
        suspect.insert_range(op.getResults());
    }
  };
  scan(entry.forward);
  if (entry.backward) {
    TrainingPair pair(entry);
    for (const BlockArgument saved : pair.getSavedArguments())
      if (suspect.contains(pair.getForwardValue(saved)))
        suspect.insert(saved);
    scan(entry.backward);
  }
  return clean;
}

static LogicalResult fuseBlock(Block &block, const FusionOptions &options,
                               const DenseSet<Operation *> &cleanGathers) {
  if (!block.getOps<KernelOp>().empty())
    return success();
  for (ChunksOp loop : block.getOps<ChunksOp>())
    if (failed(fuseBlock(*loop.getBody(), options, {})))
      return failure();
  Fusion fusion{block, options, cleanGathers};
  // A GPU would pay for the slices in launches and in partial waves.
  if (options.acrossOps && options.products.target == "cpu")
    cutColumns(fusion);
  legalize(fusion);
  choosePitches(fusion);
  if (failed(formEpilogues(fusion)))
    return failure();
  chooseMaterialized(fusion);
  buildKernels(fusion, schedule(fusion));
  return success();
}

namespace {

struct FusePass : impl::FusePassBase<FusePass> {
  using Base::Base;
  /// What `products` has beyond the pass's options.
  decltype(gradfuse::cuda::GemmOptions::pick) pick;
  gradfuse::cuda::Mechanisms mechanisms;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    const auto left =
        gradfuse::cuda::switchOff(*without, target.getValue(), mechanisms);
    if (!left) {
      emitError(module.getLoc(), left.error().message);
      return signalPassFailure();
    }
    const FusionOptions options{acrossOps,
                                {target, matmul, tf32, tile, *left, pick}};
    if (failed(lowerToPrimitives(module)))
      return signalPassFailure();
    eraseIdentities<SaveOp, RecomputeOp, StopGradientOp>(module);
    for (Entry entry : getEntries(module)) {
      // Each function has a set of its own: fusing one erases its ops.
      DenseSet<Operation *> clean = findCleanGathers(entry);
      DenseSet<Operation *> cleanBackward;
      for (Operation *gather : clean)
        if (gather->getParentOp() == entry.backward)
          cleanBackward.insert(gather);
      if (failed(fuseBlock(entry.forward.front(), options, clean)) ||
          (entry.backward &&
           failed(fuseBlock(entry.backward.front(), options, cleanBackward))))
        return signalPassFailure();
    }
  }
};

} // namespace

std::unique_ptr<Pass> createFusePass(bool acrossOps,
                                     gradfuse::cuda::GemmOptions products) {
  auto pass =
      std::make_unique<FusePass>(FusePassOptions{.acrossOps = acrossOps,
                                                 .target = products.target,
                                                 .matmul = products.mode,
                                                 .tf32 = products.tf32,
                                                 .tile = products.forcedTile});
  pass->pick = std::move(products.pick);
  pass->mechanisms = products.mechanisms;
  return pass;
}

} // namespace mlir::gf
