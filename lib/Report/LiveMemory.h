// What is alive during each launch of a step. A value lives from the launch
// that first writes it to the last that reads it. The caller keeps the inputs
// throughout, and the results and gradients once they exist.
#pragma once

#include "lib/Report/Costs.h"

#include <array>
#include <string>
#include <vector>

namespace gradfuse {

struct LiveMemory {
  enum Kind : uint8_t { kInput, kSaved, kOutput, kGradient, kScratch, kKinds };

  struct Share {
    std::string label;
    int64_t bytes = 0;
    Kind kind = kKinds; ///< `kKinds` stands for several.
  };

  /// `costs` has at least one launch.
  LiveMemory(const plan::PlanData &plan, const Costs &costs);

  /// By launch of `costs`.
  std::vector<std::array<int64_t, kKinds>> bytes;
  std::vector<int64_t> totals;
  size_t firstBackward = 0, peak = 0;
  /// The peak's size and place, in words.
  std::string headline;
  /// What makes the peak, by falling size. The last may stand for all the rest.
  std::vector<Share> largest;
};

} // namespace gradfuse
