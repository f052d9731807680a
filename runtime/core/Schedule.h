#pragma once

#include "runtime/core/PlanData.h"
#include "runtime/core/ShapeBinder.h"

#include <array>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace gradfuse::runtime {

/// What every call needs to know of a valid plan, worked out once.
struct Schedule {
  struct LaunchUse {
    const plan::Launch *launch;
    std::vector<int> buffers;
  };

  explicit Schedule(const plan::PlanData &plan);

  /// A tensor's place in the signature, or -1.
  int find(plan::Role role, std::string_view name) const;

  const plan::PlanData &plan;
  /// With nothing bound, for each call to copy.
  plan::ShapeBinder binder;
  std::vector<LaunchUse> forward, backward;
  /// By tensor.
  std::vector<bool> isOverwritten, isReadInBackward;
  /// By role.
  std::array<std::unordered_map<std::string_view, int>, 4> names;
};

} // namespace gradfuse::runtime
