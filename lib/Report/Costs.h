// What a plan issues, and at what cost, for one size of each `?`.
#pragma once

#include "gradfuse/Result.h"
#include "lib/Report/Tokens.h"
#include "runtime/core/PlanData.h"
#include "runtime/cuda/jit/Jit.h"

#include <span>
#include <string>
#include <vector>

namespace gradfuse {

/// One launch as the driver sees it. A launch in a `Repeat` gives several.
struct IssuedLaunch {
  const plan::Launch *launch = nullptr;
  bool backward = false;
  int64_t blocks = 0, bytesRead = 0, bytesWritten = 0, matmulFlops = 0;
  bool dependent = false; ///< A phase's first launch never is.
};

struct Costs {
  /// The value of each free symbol. Empty if every shape is static.
  std::vector<int64_t> tokens;
  int64_t savedBytes = 0;
  int64_t forwardWorkspaceBytes = 0, backwardWorkspaceBytes = 0;
  std::vector<int64_t> bufferBytes; ///< By buffer.
  /// In order, and without those of no blocks. They point into the plan.
  std::vector<IssuedLaunch> launches;
};

Result<Costs> computeCosts(const plan::PlanData &plan, const Tokens &tokens);

/// What ptxas says of the variant of a kernel that the JIT takes.
struct KernelResources : jit::Resources {
  bool isLean = false;
};

/// One for each of the plan's kernels. This compiles them.
Result<std::vector<KernelResources>> findResources(const plan::PlanData &plan);

/// The text of `--report`.
std::string reportAsJson(const plan::PlanData &plan, const Costs &costs,
                         std::span<const KernelResources> resources);
/// The text of `--explain`. This compiles the kernels that have a lean variant,
/// if there is an NVRTC to do so.
Result<std::string> explain(const plan::PlanData &plan, const Costs &costs);
/// The text of `--memory-picture`.
std::string drawLiveMemory(const plan::PlanData &plan, const Costs &costs);
/// The text of `--graphviz`.
std::string drawKernelGraph(const plan::PlanData &plan, const Costs &costs);

} // namespace gradfuse
