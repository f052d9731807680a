#include "passes/Support/Sources.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::gf {

std::string Source::str() const {
  if (!position)
    return opName.str();
  return llvm::formatv("{0}:{1}:{2} {3}", position.getFilename().getValue(),
                       position.getLine(), position.getColumn(), opName);
}

SmallVector<Source> getSources(Location loc) {
  SmallVector<Source> sources;
  loc->walk([&](Location part) {
    auto named = dyn_cast<NameLoc>(part);
    if (!named)
      return WalkResult::advance();
    const Source source{named.getName(),
                        named.getChildLoc()->findInstanceOf<FileLineColLoc>()};
    if (!llvm::is_contained(sources, source))
      sources.push_back(source);
    return WalkResult::skip();
  });
  const auto line = [](const Source &source) {
    return source.position ? source.position.getLine() : 0;
  };
  llvm::sort(sources, [&](const Source &lhs, const Source &rhs) {
    return std::pair(line(lhs), lhs.opName) < std::pair(line(rhs), rhs.opName);
  });
  return sources;
}

std::string describeSource(Operation *op) {
  const SmallVector<Source> sources = getSources(op->getLoc());
  if (sources.empty() || !sources.front().position)
    return op->getName().getStringRef().str();
  return llvm::formatv("{0} (line {1})", sources.front().opName,
                       sources.front().position.getLine());
}

} // namespace mlir::gf
