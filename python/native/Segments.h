// Cuts a plan's backward into segments, between which the framework frees the
// saved values that have been read and passes on the gradients that are done.
// The cuts fall between launches, so they change no kernel.
#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/Placement.h"
#include "runtime/core/PlanData.h"

#include <cstdint>
#include <span>
#include <vector>

namespace gradfuse::python {

/// Numbers what backward may touch: the inputs, then the saved values, the
/// gradients, the cotangents and the workspace buffers. Plans of one program
/// that differ only in their backward agree up to the cotangents.
struct Slots {
  explicit Slots(const plan::PlanData &plan);

  /// Whether it is a tensor of the signature, and not a bare buffer.
  bool isTensor(int slot) const {
    return slot < firstSaved ||
           (firstGradient <= slot && slot < firstWorkspace);
  }
  bool isGradient(int slot) const {
    return firstGradient <= slot && slot < firstCotangent;
  }
  bool isWritten(int slot) const {
    return isGradient(slot) || slot >= firstWorkspace;
  }

  int firstSaved = 0, firstGradient = 0, firstCotangent = 0, firstWorkspace = 0;
  /// By slot: its place among the plan's tensors, or among its buffers.
  std::vector<int> places;
  /// By buffer, and -1 for a constant or a result.
  std::vector<int> ofBuffers;
};

/// All its lists hold slots. A workspace buffer is in none of them unless a
/// value in it crosses a cut.
struct Segment {
  runtime::LaunchRange launches;
  /// What exists before it. That includes a gradient that backward adds to.
  std::vector<int> takes;
  /// What it is the first to write.
  std::vector<int> makes;
  /// Those of both that the later segments do not need.
  std::vector<int> ends;
  /// Of the saved values and the gradients that it ends.
  int64_t bytes = 0;
};

/// Each segment but the last has `leastBytes` or more. There is at least one.
Result<std::vector<Segment>> cutBackward(const plan::PlanData &plan,
                                         const Slots &slots,
                                         std::span<const int64_t> symbols,
                                         int64_t leastBytes);

/// Whether forward makes the same launches in both plans, so that the backward
/// of one can follow the forward of the other.
bool haveSameForward(const plan::PlanData &lhs, const plan::PlanData &rhs);

} // namespace gradfuse::python
