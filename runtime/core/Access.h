// The way between the public handles and what they hold.
#pragma once

#include "gradfuse/Plan.h"
#include "gradfuse/Result.h"
#include "runtime/core/PlanData.h"

#include <utility>

namespace gradfuse {

struct detail::Access {
  template <typename Handle>
  static Handle wrap(auto contents) {
    return Handle(std::move(contents));
  }
  static Plan wrapValid(plan::PlanData data);
  static const auto &impl(const auto &handle) { return handle.impl; }
  static const auto &state(const auto &call) { return call.state; }
  static const auto &backend(const auto &device) { return device.backend; }
};

namespace plan {

/// Validates `data`, and gives it the device headers that its kernels include.
Result<Plan> makePlan(PlanData data);
const PlanData &dataOf(const Plan &plan);

} // namespace plan
} // namespace gradfuse
