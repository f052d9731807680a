#pragma once

#include "lib/Target/CUDA/BlockPrinter.h"
#include "lib/Target/CUDA/Boxes.h"

namespace mlir::gf {

/// Prints `atColumn` and `atRow`, the Body that runs on accumulators in
/// registers.
void printRegisterBody(GemmOp op, const Boxes &boxes, BlockPrinter &printer);

} // namespace mlir::gf
