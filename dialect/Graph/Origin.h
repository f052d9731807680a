// Which of the user's ops an op comes from. gf-prepare numbers those, and all
// that is derived from one carries its origin. Passes read that, and never a
// location, which a pipe or --strip-debuginfo would lose.
#pragma once

#include "dialect/Ops.h"

namespace mlir::gf {

constexpr StringLiteral kOriginAttr = "gf.origin";

/// Null for an op that one of MLIR's own passes has made.
inline OriginAttr getOrigin(Operation *op) {
  return dyn_cast_if_present<OriginAttr>(op->getDiscardableAttr(kOriginAttr));
}

inline void setOrigin(Operation *op, OriginAttr origin) {
  if (origin)
    op->setDiscardableAttr(kOriginAttr, origin);
}

inline bool haveSameOrigin(Operation *lhs, Operation *rhs) {
  return getOrigin(lhs) == getOrigin(rhs);
}

/// "gf.div at model.mlir:3:8", for a message.
std::string describeOrigin(OriginAttr origin, Location loc);

/// Where each origin was written, for reports and messages.
class SourceMap {
public:
  /// From the locations in a module that has just been prepared.
  explicit SourceMap(Operation *module);

  /// Null if that is not known.
  FileLineColLoc find(OriginAttr origin) const {
    return positions.lookup(origin);
  }
  /// As describeOrigin. Empty for anything but an origin.
  std::string describe(Attribute origin) const;

private:
  DenseMap<Attribute, FileLineColLoc> positions;
};

} // namespace mlir::gf
