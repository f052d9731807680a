#pragma once

#include "lib/Target/CUDA/BlockPrinter.h"

namespace mlir::gf {

/// The registers that hold what `fetch` loads for one run of a decoded matrix.
int countFetchedWords(GemmOp op, unsigned matrix);

/// Prints `fetch` and `decode`, as Gemm.h describes them, if any matrix needs
/// them.
void printDecoders(GemmOp op, BlockPrinter &printer);

} // namespace mlir::gf
