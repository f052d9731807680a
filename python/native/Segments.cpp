#include "python/native/Segments.h"

#include "runtime/core/Frame.h"
#include "runtime/core/PlanWalk.h"

#include <algorithm>
#include <map>

namespace gradfuse::python {
namespace {

using plan::Role;
using plan::Storage;

/// More would add to the host's work, and gain under 2% of the memory.
constexpr int64_t kMaxSegments = 64;

/// Launches that no cut may part: a loop, or those that together write a value.
struct Step {
  runtime::LaunchRange launches;
  /// For each slot that it touches, whether it needs what the slot held.
  std::map<int, bool> touches;
};

bool contains(const std::vector<int> &list, int item) {
  return std::ranges::find(list, item) != list.end();
}

std::vector<Step> findSteps(const plan::Phase &phase, const Slots &slots) {
  std::vector<Step> steps;
  size_t next = 0;
  const auto add = [&](const plan::Launch &launch, bool surelyRuns) {
    steps.back().launches.end = ++next;
    for (const int buffer : plan::buffersOf(launch))
      if (const int slot = slots.ofBuffers[buffer]; slot >= 0)
        steps.back().touches.emplace(
            slot, !surelyRuns || contains(launch.reads, buffer) ||
                      !contains(launch.writes, buffer));
  };
  const plan::Launch *before = nullptr;
  for (const plan::Command &command : phase.commands) {
    const auto *launch = std::get_if<plan::Launch>(&command);
    // The launches of one kernel all list its results.
    if (!launch || !before || launch->writes != before->writes)
      steps.push_back({{next, next}});
    before = launch;
    if (launch)
      add(*launch, true);
    else
      for (const plan::Launch &each : std::get<plan::Repeat>(command).body)
        add(each, false);
  }
  if (steps.empty())
    steps.emplace_back();
  return steps;
}

/// For each step, the bytes of the saved values and the gradients that it is
/// the last to touch. A gradient that none touches goes to the last one.
Result<std::vector<int64_t>> weighSteps(const plan::PlanData &plan,
                                        const Slots &slots,
                                        std::span<const int64_t> symbols,
                                        std::vector<Step> &steps) {
  std::map<int, size_t> lastSteps;
  for (size_t i = 0; i < steps.size(); ++i)
    for (const auto &[slot, needsValue] : steps[i].touches)
      lastSteps[slot] = i;
  for (int slot = slots.firstGradient; slot < slots.firstCotangent; ++slot)
    if (lastSteps.emplace(slot, steps.size() - 1).second)
      steps.back().touches.emplace(slot, false);

  std::vector<int64_t> weights(steps.size());
  for (size_t buffer = 0; buffer < plan.buffers.size(); ++buffer) {
    const int slot = slots.ofBuffers[buffer];
    if (slot < slots.firstSaved || slot >= slots.firstCotangent ||
        !lastSteps.contains(slot))
      continue;
    const auto bytes =
        runtime::evaluateSize(plan.buffers[buffer].bytes, symbols);
    GRADFUSE_TRY(bytes);
    weights[lastSteps[slot]] += *bytes;
  }
  return weights;
}

/// Fills in the segments' lists, from what each touches.
void traceSlots(const plan::PlanData &plan, const Slots &slots,
                std::span<const std::map<int, bool>> touches,
                std::span<Segment> segments) {
  // By segment: the slots that it touches and that a later one needs.
  std::vector<std::vector<int>> outliving(segments.size());
  std::vector<bool> isNeeded(slots.places.size());
  for (size_t i = segments.size(); i-- > 0;)
    for (const auto [slot, needsValue] : touches[i]) {
      if (isNeeded[slot])
        outliving[i].push_back(slot);
      isNeeded[slot] = needsValue || slot < slots.firstWorkspace;
    }

  std::vector<bool> exists(slots.places.size());
  for (int slot = 0; slot < slots.firstWorkspace; ++slot)
    exists[slot] =
        !slots.isGradient(slot) || plan.tensors[slots.places[slot]].accumulates;
  for (size_t i = 0; i < segments.size(); ++i)
    for (const auto [slot, needsValue] : touches[i]) {
      const bool outlives = contains(outliving[i], slot);
      if (!exists[slot] && !outlives && !slots.isGradient(slot))
        continue;
      (exists[slot] ? segments[i].takes : segments[i].makes).push_back(slot);
      if (!outlives)
        segments[i].ends.push_back(slot);
      exists[slot] = outlives;
    }
}

/// The buffer of each argument that is one, in order.
std::vector<int> listArguments(const plan::Launch &launch) {
  std::vector<int> buffers;
  for (const plan::Argument &argument : launch.arguments)
    if (const auto *view = std::get_if<plan::View>(&argument))
      buffers.push_back(view->buffer);
  return buffers;
}

} // namespace

Slots::Slots(const plan::PlanData &plan) : ofBuffers(plan.buffers.size(), -1) {
  std::vector<int> ofTensors(plan.tensors.size(), -1);
  const auto add = [&](std::vector<int> &slots, const auto &isAdded) {
    for (int i = 0; i < std::ssize(slots); ++i)
      if (isAdded(i)) {
        slots[i] = static_cast<int>(places.size());
        places.push_back(i);
      }
    return static_cast<int>(places.size());
  };
  const auto addTensors = [&](Role role) {
    return add(ofTensors, [&](int i) { return plan.tensors[i].role == role; });
  };
  const auto addBuffers = [&](Storage storage) {
    return add(ofBuffers,
               [&](int i) { return plan.buffers[i].storage == storage; });
  };
  firstSaved = addTensors(Role::Input);
  firstGradient = addBuffers(Storage::Saved);
  firstCotangent = addTensors(Role::Gradient);
  firstWorkspace = addTensors(Role::Cotangent);
  addBuffers(Storage::Workspace);
  for (size_t i = 0; i < plan.buffers.size(); ++i)
    if (plan.buffers[i].storage == Storage::Caller)
      ofBuffers[i] = ofTensors[plan.buffers[i].tensor];
}

Result<std::vector<Segment>> cutBackward(const plan::PlanData &plan,
                                         const Slots &slots,
                                         std::span<const int64_t> symbols,
                                         int64_t leastBytes) {
  std::vector<Step> steps = findSteps(plan.backward, slots);
  const auto weights = weighSteps(plan, slots, symbols, steps);
  GRADFUSE_TRY(weights);
  int64_t share = 0;
  for (const int64_t bytes : *weights)
    share += bytes / kMaxSegments;
  leastBytes = std::max(leastBytes, share);

  std::vector<Segment> segments;
  std::vector<std::map<int, bool>> touches;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (segments.empty() || segments.back().bytes >= leastBytes) {
      segments.push_back({steps[i].launches});
      touches.emplace_back();
    }
    segments.back().launches.end = steps[i].launches.end;
    segments.back().bytes += (*weights)[i];
    // A slot's first step says whether the segment needs what it held.
    touches.back().merge(steps[i].touches);
  }
  traceSlots(plan, slots, touches, segments);
  return segments;
}

bool haveSameForward(const plan::PlanData &lhs, const plan::PlanData &rhs) {
  return std::ranges::equal(
      plan::launchesOf(lhs.forward), plan::launchesOf(rhs.forward),
      [&](const plan::Launch *left, const plan::Launch *right) {
        return lhs.kernels[left->kernel].source ==
                   rhs.kernels[right->kernel].source &&
               left->reads == right->reads && left->writes == right->writes &&
               listArguments(*left) == listArguments(*right);
      });
}

} // namespace gradfuse::python
