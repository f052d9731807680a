#include "dialect/Graph/Origin.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::gf {

std::string describeOrigin(OriginAttr origin, Location loc) {
  std::string text = origin ? "gf." + origin.getOpName().str() : "an op";
  if (auto position = loc->findInstanceOf<FileLineColLoc>())
    text += llvm::formatv(" at {0}:{1}:{2}", position.getFilename().strref(),
                          position.getLine(), position.getColumn());
  return text;
}

SourceMap::SourceMap(Operation *module) {
  module->walk([&](Operation *op) {
    if (const OriginAttr origin = getOrigin(op))
      positions.try_emplace(origin,
                            op->getLoc()->findInstanceOf<FileLineColLoc>());
  });
}

std::string SourceMap::describe(Attribute origin) const {
  const auto known = dyn_cast<OriginAttr>(origin);
  if (!known)
    return {};
  const FileLineColLoc position = find(known);
  return describeOrigin(known, position ? Location(position)
                                        : UnknownLoc::get(origin.getContext()));
}

} // namespace mlir::gf
