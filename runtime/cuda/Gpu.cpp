#include "runtime/cuda/Gpu.h"

#include "runtime/core/Errors.h"
#include "runtime/core/PlanWalk.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>

namespace gradfuse::runtime {
namespace {

struct Architecture {
  int capability = 0;
  /// Whether it has instructions that later GPUs lack, as sm_90a does.
  bool isSpecific = false;
};

std::optional<Architecture> parseTarget(std::string_view target) {
  if (!target.starts_with("sm_"))
    return std::nullopt;
  Architecture parsed{.isSpecific = target.ends_with('a')};
  if (parsed.isSpecific || target.ends_with('f'))
    target.remove_suffix(1);
  const char *end = target.data() + target.size();
  const auto [stop, error] =
      std::from_chars(target.data() + 3, end, parsed.capability);
  if (error != std::errc() || stop != end)
    return std::nullopt;
  return parsed;
}

} // namespace

std::string Gpu::target() const {
  return concatText("sm_", capability, capability == 90 ? "a" : "");
}

Result<BinaryChoice> chooseBinaries(const plan::PlanData &plan,
                                    const Gpu &gpu) {
  const auto refuse = [&](const auto &...reason) {
    return makeError(ErrorCode::Unavailable, "the plan is for ", plan.target,
                     " and cannot run on ", gpu.name, reason...,
                     ": compile it for ", gpu.target());
  };
  const auto built = parseTarget(plan.target);
  if (!built || built->capability > gpu.capability ||
      (built->isSpecific && built->capability != gpu.capability))
    return refuse();
  for (const plan::Phase *phase : {&plan.forward, &plan.backward})
    for (const plan::Launch *launch : plan::launchesOf(*phase))
      if (launch->sharedBytes > gpu.maxSharedBytes)
        return refuse(", where a block has ", gpu.maxSharedBytes,
                      " bytes of shared memory and ",
                      plan.kernels[launch->kernel].name, " needs ",
                      launch->sharedBytes);

  // A cubin also runs on later GPUs of its own major version.
  const bool carried =
      built->capability / 10 == gpu.capability / 10 &&
      std::ranges::none_of(plan.kernels, [](const auto &kernel) {
        return kernel.cubin.empty();
      });
  return BinaryChoice{carried, built->capability == gpu.capability
                                   ? plan.target
                                   : concatText("sm_", gpu.capability)};
}

} // namespace gradfuse::runtime
