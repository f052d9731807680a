#include "runtime/core/Schedule.h"

#include "runtime/core/PlanWalk.h"

namespace gradfuse::runtime {
namespace {

std::vector<Schedule::LaunchUse> usesOf(const plan::Phase &phase) {
  std::vector<Schedule::LaunchUse> uses;
  for (const plan::Launch *launch : plan::launchesOf(phase))
    uses.push_back({launch, plan::buffersOf(*launch)});
  return uses;
}

} // namespace

Schedule::Schedule(const plan::PlanData &plan)
    : plan(plan), binder(plan), forward(usesOf(plan.forward)),
      backward(usesOf(plan.backward)), isOverwritten(plan.tensors.size()),
      isReadInBackward(plan.tensors.size()) {
  for (size_t i = 0; i < plan.tensors.size(); ++i) {
    const plan::TensorSpec &spec = plan.tensors[i];
    names[static_cast<int>(spec.role)].emplace(spec.name, i);
    if (spec.overwrites >= 0)
      isOverwritten[spec.overwrites] = true;
  }
  for (const LaunchUse &use : backward)
    for (const int buffer : use.buffers)
      if (plan.buffers[buffer].storage == plan::Storage::Caller)
        isReadInBackward[plan.buffers[buffer].tensor] = true;
}

int Schedule::find(plan::Role role, std::string_view name) const {
  const auto &known = names[static_cast<int>(role)];
  const auto found = known.find(name);
  return found == known.end() ? -1 : found->second;
}

} // namespace gradfuse::runtime
