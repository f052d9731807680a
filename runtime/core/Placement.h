#pragma once

#include "gradfuse/Executable.h"
#include "gradfuse/Result.h"
#include "runtime/core/Arguments.h"
#include "runtime/core/Frame.h"
#include "runtime/core/Schedule.h"

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace gradfuse::runtime {

/// The part of a plan's device memory that never changes.
struct Constants {
  Address empty = 0; ///< Stands in for whatever has no bytes.
  std::array<Address, allDTypes().size()> one = {}; ///< 1, by `DType`.
  std::vector<Address> buffers;
};

/// By buffer: memory of the caller's, for a saved or workspace buffer that then
/// needs no place in its block. The list may be empty, and an entry null.
using HeldMemory = std::span<const Memory>;

/// Some consecutive launches, by their places among the phase's.
struct LaunchRange {
  size_t begin = 0, end = 0;
};

/// For one call: which launches run, and where what they touch lies.
class Placement {
public:
  /// A tensor that kernels see in the workspace, because the caller's is
  /// strided or misaligned, or is a gradient that was not asked for.
  struct Staged {
    int tensor;
    bool copyIn, copyOut, zero;
  };

  explicit Placement(const Schedule &schedule);

  Result<void> layOutForward(const Arguments &arguments, HeldMemory held = {});
  /// With `allGradients`, one that is not among `arguments` is taken as dense.
  Result<void> layOutBackward(const Arguments &arguments,
                              bool allGradients = false);
  /// For a part of backward.
  Result<void> layOutSegment(const Arguments &arguments, LaunchRange launches,
                             HeldMemory held);
  /// Gives the frame's buffers their addresses.
  void place(Frame &frame, const Constants &constants, Address workspace,
             Address saved) const;

  int64_t workspaceBytes() const { return workspaceEnd; }
  int64_t savedBytes() const { return savedEnd; }
  /// By place among the phase's launches.
  bool runs(size_t launch) const { return isRun[launch]; }
  bool uses(int tensor) const { return isTensorUsed[tensor]; }
  /// Whether a launch that runs touches the block of saved values.
  bool usesSavedBlock() const;
  const std::vector<Staged> &staged() const { return stagedTensors; }
  /// Where a staged tensor lies, from the start of the workspace.
  Region stagingOf(int tensor) const;

private:
  enum class Base : uint8_t { Absolute, Workspace, Saved, Constant, One };
  struct Slot {
    Base base = Base::Absolute;
    Address offset = 0;
    int64_t bytes = 0;
  };

  Result<void> layOut(const std::vector<Schedule::LaunchUse> &launches,
                      const Arguments &arguments, bool allGradients,
                      HeldMemory held);
  Result<void> layOutTensor(int tensor, const Arguments &arguments,
                            bool allGradients);
  Result<Slot> append(Base base, int64_t bytes);

  const Schedule &schedule;
  std::vector<bool> isRun, isBufferUsed, isTensorUsed;
  std::vector<Slot> buffers, tensors;
  std::vector<Staged> stagedTensors;
  int64_t workspaceEnd = 0, savedEnd = 0;
};

} // namespace gradfuse::runtime
