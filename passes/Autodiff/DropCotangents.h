#pragma once

#include "mlir/Pass/Pass.h"

namespace mlir::gf {

/// Takes the cotangents of `results` out of backward, with all that only they
/// feed. Forward and the saved values stay as they are.
std::unique_ptr<Pass> createDropCotangentsPass(ArrayRef<std::string> results);

} // namespace mlir::gf
