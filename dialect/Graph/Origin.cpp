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

std::string SourceMap::describe(Attribute attribute) const {
  const auto origin = dyn_cast<OriginAttr>(attribute);
  if (!origin)
    return {};
  const FileLineColLoc position = find(origin);
  return describeOrigin(origin, position
                                    ? Location(position)
                                    : UnknownLoc::get(origin.getContext()));
}

} // namespace mlir::gf
