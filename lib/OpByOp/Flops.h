#pragma once

#include "gradfuse/Tensor.h"
#include "lib/Driver/CompileHooks.h"

namespace gradfuse {

struct Flops {
  int64_t forward = 0, backward = 0;
};

/// The model's FLOPs: 2 M N K for each product as it is written, and for those
/// of its derivative. What the compiler skips, regroups or computes again
/// changes nothing. Only the shapes of `inputs` are read.
Result<Flops> countFlops(const Source &source, const CompileOptions &options,
                         const NamedTensors &inputs);

} // namespace gradfuse
