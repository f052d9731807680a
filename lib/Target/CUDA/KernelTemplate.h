#pragma once

#include "runtime/core/PlanData.h"

namespace gradfuse::cuda {

struct Parameter {
  std::string type, name;
  plan::Argument argument;
};

/// The hand-written half of a kernel, which owns threads and pipelines. The
/// emitter prints the other half: `struct Body`, the kernel's own maths.
///
///     #include "<header>"
///     <declarations>
///     struct Body { ... };
///     extern "C" __global__ void __launch_bounds__(<threads>, <blocksPerSm>)
///     name(<parameters>, <Body's fields>) {
///       const Body body{...};
///       <call>
///     }
struct KernelTemplate {
  std::string header, declarations, call;
  std::vector<Parameter> parameters; ///< None is named `body`, `inN` or `outN`.
  plan::SizeExpr blocks;
  int threads = 0;
  int blocksPerSm = 1;
  int sharedBytes = 0;
  bool persistent = false;
  int clusterBlocks = 1;
  bool dependent = false; ///< As `plan::Launch` has it.
};

} // namespace gradfuse::cuda
