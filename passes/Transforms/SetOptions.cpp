#include "passes/Passes.h"
#include "passes/TargetInfo.h"

namespace mlir::gf {

#define GEN_PASS_DEF_SETOPTIONSPASS
#include "passes/Passes.h.inc"

namespace {

struct SetOptionsPass : impl::SetOptionsPassBase<SetOptionsPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    Builder builder(module);
    const OptionsAttr old = getOptions(module);
    const auto pick = [&](const std::string &given, StringAttr before) {
      return given.empty() ? before : builder.getStringAttr(given);
    };
    const SmallVector<StringRef> mechanisms(without.begin(), without.end());
    const auto options = OptionsAttr::get(
        module.getContext(), pick(target, old.getTarget()),
        acrossOps && old.getAcrossOps(), pick(matmul, old.getMatmul()),
        tf32 || old.getTf32(), pick(tile, old.getTile()),
        mechanisms.empty() ? old.getWithout()
                           : builder.getStrArrayAttr(mechanisms));
    const auto hasTile = [](Operation *op) {
      auto fusion = dyn_cast<FusionOp>(op);
      return isa<KernelOp>(op) || (fusion && fusion.getTile())
                 ? WalkResult::interrupt()
                 : WalkResult::advance();
    };
    if (options != old && module.walk(hasTile).wasInterrupted()) {
      emitError(module.getLoc(), "gf-set-options must run before the passes "
                                 "that choose tiles and make kernels");
      return signalPassFailure();
    }
    if (options != old)
      module->setAttr(OptionsAttr::kName, options);
    if (!getTargetInfo(module))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
