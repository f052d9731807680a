// The records that Control.h hands out, and their copy in a file.
#pragma once

#include "tools/sim/Control.h"
#include "tools/sim/machine/Kernel.h"

#include <deque>
#include <string>
#include <unordered_set>
#include <vector>

namespace gradfuse::sim {

class Log {
public:
  /// `counters` has one entry for each instruction, or none if nothing ran.
  void addKernel(LaunchRecord record, const Kernel &kernel,
                 const std::vector<Counters> &counters);
  void addTransfer(LaunchKind kind, int device, const void *stream,
                   std::uint64_t bytes);
  void addAllocation(const AllocationRecord &record);
  void noteFreed(std::uint64_t address);
  void clear();

  /// Where to append lines of JSON, if anywhere.
  std::string path;
  Totals totals;
  std::deque<LaunchRecord> launches;
  std::deque<AllocationRecord> allocations;

private:
  void addLaunch(const LaunchRecord &record);
  void append(const std::string &line) const;
  const char *keep(const std::string &text);

  std::deque<std::vector<InstructionRecord>> instructions;
  /// Names outlive the modules that they came from.
  std::unordered_set<std::string> names;
};

} // namespace gradfuse::sim
