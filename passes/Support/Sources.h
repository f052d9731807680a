// Which of the user's ops a derived op came from.
#pragma once

#include "mlir/IR/Location.h"
#include "mlir/IR/Operation.h"

#include <string>

namespace mlir::gf {

struct Source {
  StringRef opName;        ///< "gf.linear"
  FileLineColLoc position; ///< Null if unknown.

  bool operator==(const Source &) const = default;
  /// "moe.mlir:12:8 gf.linear"
  std::string str() const;
};

/// The distinct sources that `loc` names, in the order of the file.
SmallVector<Source> getSources(Location loc);

/// The user's op behind `op`, for a message.
std::string describeSource(Operation *op);

inline bool haveSameSource(Operation *lhs, Operation *rhs) {
  return lhs->getLoc() == rhs->getLoc();
}

} // namespace mlir::gf
