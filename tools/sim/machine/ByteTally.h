// Counts the bytes of global memory that one launch moves.
#pragma once

#include "tools/sim/Control.h"

#include <cstdint>
#include <unordered_map>

namespace gradfuse::sim {

class ByteTally {
public:
  void read(std::uint64_t address, std::uint64_t bytes);
  void write(std::uint64_t address, std::uint64_t bytes);

  ByteCounts counts;

private:
  /// A bit for each byte of an aligned line of 64.
  struct Line {
    std::uint64_t read = 0, written = 0;
  };

  template <class Visit>
  void forEachLine(std::uint64_t address, std::uint64_t bytes, Visit visit);

  std::unordered_map<std::uint64_t, Line> lines;
};

} // namespace gradfuse::sim
