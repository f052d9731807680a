// Checks on kernel-level IR that comes from a file, which anyone may have
// edited.
#pragma once

#include "mlir/IR/Operation.h"

namespace mlir::gf {

/// Whether `op` is one of KernelOps.td, which only passes are meant to build.
bool isKernelLevel(Operation *op);

/// Checks what the interpreter assumes of a kernel-level op in a graph, beyond
/// what its verifier does. Offsets are left to be checked as they are used.
LogicalResult checkKernelRules(Operation *op);

} // namespace mlir::gf
