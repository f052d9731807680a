#include "lib/Report/LiveMemory.h"

#include "lib/Report/Units.h"
#include "runtime/core/Errors.h"
#include "runtime/core/ShapeBinder.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

namespace gradfuse {
namespace {

using Share = LiveMemory::Share;

constexpr size_t kMaxShares = 8;

/// A value, and the launches that it lives through.
struct Life {
  int buffer = -1;
  size_t first = 0, last = 0;
  bool wasRead = false;
};

LiveMemory::Kind getKind(const plan::PlanData &plan, int number) {
  const plan::Buffer &buffer = plan.buffers[number];
  if (buffer.storage != plan::Storage::Caller)
    return buffer.storage == plan::Storage::Saved ? LiveMemory::kSaved
                                                  : LiveMemory::kScratch;
  const TensorRole role = plan.tensors[buffer.tensor].role;
  return role == TensorRole::Input      ? LiveMemory::kInput
         : role == TensorRole::Gradient ? LiveMemory::kGradient
                                        : LiveMemory::kOutput;
}

/// From the first launch that touches each value to the last.
std::vector<Life> findUses(const plan::PlanData &plan, const Costs &costs) {
  std::vector<Life> lives;
  std::vector<std::optional<size_t>> held(plan.buffers.size());
  for (size_t at = 0; at < costs.launches.size(); ++at) {
    const auto touch = [&](int buffer, bool writes) {
      const plan::Storage storage = plan.buffers[buffer].storage;
      if (storage == plan::Storage::Constant)
        return;
      std::optional<size_t> &life = held[buffer];
      // A workspace buffer holds values in turn. One may take several writes.
      if (!life || (writes && storage == plan::Storage::Workspace &&
                    lives[*life].wasRead && lives[*life].last != at)) {
        life = lives.size();
        lives.push_back({buffer, at});
      }
      lives[*life].last = at;
      lives[*life].wasRead |= !writes;
    };
    for (const int buffer : costs.launches[at].launch->reads)
      touch(buffer, false);
    for (const int buffer : costs.launches[at].launch->writes)
      touch(buffer, true);
  }
  return lives;
}

std::vector<Life> findLives(const plan::PlanData &plan, const Costs &costs,
                            size_t firstBackward) {
  std::vector<Life> lives = findUses(plan, costs);
  for (Life &life : lives) {
    const plan::Buffer &buffer = plan.buffers[life.buffer];
    if (buffer.storage != plan::Storage::Caller)
      continue;
    const plan::TensorSpec &spec = plan.tensors[buffer.tensor];
    if (spec.role == TensorRole::Input || spec.accumulates)
      life.first = 0;
    if (spec.role == TensorRole::Cotangent)
      life.first = std::min(life.first, firstBackward);
    else
      life.last = costs.launches.size() - 1;
  }
  return lives;
}

std::string describe(const plan::PlanData &plan, const Costs &costs,
                     const Life &life) {
  const plan::Buffer &buffer = plan.buffers[life.buffer];
  if (buffer.storage == plan::Storage::Saved)
    return "saved " + buffer.label;
  if (buffer.storage == plan::Storage::Caller) {
    const plan::TensorSpec &spec = plan.tensors[buffer.tensor];
    return concatText(plan::toString(spec.role), " '", spec.name, "'");
  }
  const plan::Launch &writer = *costs.launches[life.first].launch;
  return concatText(
      "scratch of ", plan.kernels[writer.kernel].name,
      writer.info.sources.empty() ? "" : ", " + writer.info.sources.front());
}

/// Values that read alike, as those of a model's layers do, share an entry.
std::vector<Share> findLargest(const std::vector<Share> &values) {
  std::map<std::string, std::vector<Share>> alike;
  for (const Share &value : values)
    alike[value.label].push_back(value);
  std::vector<Share> shares;
  for (const auto &[label, group] : alike) {
    Share &share = shares.emplace_back(Share{label, 0, group.front().kind});
    for (const Share &value : group)
      share.bytes += value.bytes;
    if (group.size() > 1)
      share.label += concatText(" (", group.size(), " times)");
  }
  std::ranges::sort(shares, {}, [](const Share &share) {
    return std::pair(-share.bytes, std::string_view(share.label));
  });
  if (shares.size() <= kMaxShares)
    return shares;
  Share rest{concatText(shares.size() - kMaxShares + 1, " smaller ones")};
  for (; shares.size() >= kMaxShares; shares.pop_back())
    rest.bytes += shares.back().bytes;
  shares.push_back(rest);
  return shares;
}

} // namespace

LiveMemory::LiveMemory(const plan::PlanData &plan, const Costs &costs)
    : bytes(costs.launches.size()),
      firstBackward(
          std::ranges::count(costs.launches, false, &IssuedLaunch::backward)) {
  const std::vector<Life> lives = findLives(plan, costs, firstBackward);
  for (const Life &life : lives)
    for (size_t at = life.first; at <= life.last; ++at)
      bytes[at][getKind(plan, life.buffer)] += costs.bufferBytes[life.buffer];
  for (const auto &kinds : bytes)
    totals.push_back(std::reduce(kinds.begin(), kinds.end()));
  peak = std::ranges::max_element(totals) - totals.begin();
  headline = concatText(asBytes(totals[peak]), " at most, during ",
                        plan.kernels[costs.launches[peak].launch->kernel].name,
                        peak < firstBackward ? " in forward" : " in backward");

  std::vector<Share> values;
  for (const Life &life : lives)
    if (life.first <= peak && peak <= life.last)
      values.push_back({describe(plan, costs, life),
                        costs.bufferBytes[life.buffer],
                        getKind(plan, life.buffer)});
  largest = findLargest(values);
}

} // namespace gradfuse
