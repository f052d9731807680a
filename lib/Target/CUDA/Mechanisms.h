#pragma once

#include "gradfuse/Result.h"

#include <span>
#include <string>
#include <string_view>

namespace gradfuse::cuda {

/// What sm_90a kernels may use. Each has a plainer variant, which `--without`
/// forces, so that a fault or a gain can be traced to one of them.
struct Mechanisms {
  bool tmaStore = true;
  bool multicast = true;
  bool dependentLaunch = true;
  /// The proxy fence between a gather's `cp.async` and `wgmma`. Leave it out
  /// only to measure its cost.
  bool gatherFence = true;
};

/// `mechanisms` less those that `names` lists, as `--without` spells them.
Result<Mechanisms> switchOff(std::span<const std::string> names,
                             std::string_view target,
                             Mechanisms mechanisms = {});

} // namespace gradfuse::cuda
