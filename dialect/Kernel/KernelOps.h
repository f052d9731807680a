// The kernel-level ops. KernelOps.td describes each.
#pragma once

#include "dialect/Ops.h"

#define GET_OP_CLASSES
#include "dialect/Kernel/KernelOps.h.inc"

namespace mlir::gf {

/// What one of `tensor`'s elements takes in memory.
int64_t getElementBytes(Value tensor);

/// The type in which a kernel computes with elements of `elementType`.
Type getScalarType(Type elementType);

/// How many totals `reducer` gives.
inline unsigned getNumTotals(Reducer reducer) {
  return reducer == Reducer::Softmax ? 2 : 1;
}

/// `size` with a usual token count for its symbol. It guides choices of speed
/// and memory, never of meaning.
inline int64_t getTypicalValue(Size size) {
  return size.isStatic() ? size.factor : size.factor * 16384;
}

} // namespace mlir::gf
