// Fusions and kernels. FusionOps.td and KernelOps.td describe each op.
#pragma once

#include "dialect/Ops.h"

// clang-format off
#define GET_OP_CLASSES
#include "dialect/Kernel/FusionOps.h.inc"
#define GET_OP_CLASSES
#include "dialect/Kernel/KernelOps.h.inc"
// clang-format on
