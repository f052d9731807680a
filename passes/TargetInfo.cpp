#include "passes/TargetInfo.h"

MLIR_DEFINE_EXPLICIT_TYPE_ID(mlir::gf::TargetResolver)

namespace mlir::gf {

OptionsAttr getOptions(ModuleOp module) {
  if (auto options = module->getAttrOfType<OptionsAttr>(OptionsAttr::kName))
    return options;
  return OptionsAttr::get(module.getContext(), {}, /*across_ops=*/true, {},
                          /*tf32=*/false, {}, {});
}

std::unique_ptr<TargetInfo> getTargetInfo(ModuleOp module) {
  const auto *resolver = module.getContext()
                             ->getLoadedDialect<GfkDialect>()
                             ->getRegisteredInterface<TargetResolver>();
  if (resolver)
    return resolver->resolve(getOptions(module), module.getLoc());
  emitError(module.getLoc(),
            "this pass needs a target; call registerTargets on the context");
  return nullptr;
}

} // namespace mlir::gf
