#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/Backend.h"
#include "runtime/core/Frame.h"

#include <deque>
#include <vector>

namespace gradfuse::runtime {

/// Gives each live call of one plan a status record, and a higher number than
/// any call that has used that record. The records are host memory that kernels
/// can write, so a call that meets nothing bad sends nothing to the host.
class StatusPool {
public:
  /// A record, and what the host knows of it.
  struct Slot {
    StatusRecord *record = nullptr;
    /// Of the call that borrowed it last.
    Status status = {};
    /// Whether a graph may write it, at any time and with an old number.
    bool captured = false;
    /// The last whole report, and whether a caller has yet to hear of it.
    StatusRecord found = {};
    bool unheard = false;
  };

  StatusPool(const Backend &backend, const plan::PlanData &plan);
  StatusPool(const StatusPool &) = delete;
  StatusPool &operator=(const StatusPool &) = delete;
  ~StatusPool();

  /// Ensures records for a few thousand more live calls.
  Result<void> reserve();
  Result<Slot *> borrow(const Queue &queue);
  void giveBack(Slot &slot);
  /// Frees every record, and leaves what nobody has heard of on the board. The
  /// device must be idle.
  void clear();

  /// Waits for `stream`, and words what the slot's call has recorded.
  Result<void> check(Slot &slot, Stream stream) const;

private:
  friend StatusBoard;

  Result<void> grow();

  // These need the board's mutex.
  Slot *takeIdle(bool captured);
  /// Moves a report from the record to `found`, if all of it has arrived.
  static void collect(Slot &slot);
  /// Readies the record for the next report.
  static void makeWay(Slot &slot);
  void postUnheard();
  Error word(const StatusRecord &report) const;

  const Backend &backend;
  StatusBoard &board;
  const plan::PlanData &plan;
  std::vector<MappedMemory> chunks;
  /// Only as many as have been live at once, since every poll reads them all.
  std::deque<Slot> slots;
  std::vector<Slot *> idle, idleCaptured;
};

} // namespace gradfuse::runtime
