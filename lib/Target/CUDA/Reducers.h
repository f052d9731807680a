// Prints the uses of runtime/cuda/device/common/reducers.cuh.
#pragma once

#include "lib/Target/CUDA/BlockPrinter.h"

namespace mlir::gf {

std::string getReducerType(Attribute attribute);

/// Defines the identity and the combiner of each reducer that `kernel` uses.
std::string printCombiners(KernelOp kernel);

/// Names `totals` after the fields of the reducers called `variables`.
void nameTotals(BlockPrinter &printer, ArrayAttr reducers,
                ArrayRef<std::string> variables, ValueRange totals);

/// Prints `block` for a run of columns, and adds what it yields to `reducers`.
void printReducingLanes(BlockPrinter &printer, Block &block, Value column,
                        const RunAnalysis &analysis, int64_t lanes,
                        ArrayRef<std::string> reducers);

} // namespace mlir::gf
