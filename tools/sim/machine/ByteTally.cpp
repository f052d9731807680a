#include "tools/sim/machine/ByteTally.h"

#include <algorithm>
#include <bit>

namespace gradfuse::sim {

template <class Visit>
void ByteTally::forEachLine(std::uint64_t address, std::uint64_t bytes,
                            Visit visit) {
  constexpr std::uint64_t kLineBytes = 64;
  for (const std::uint64_t end = address + bytes; address < end;) {
    const std::uint64_t first = address % kLineBytes;
    const std::uint64_t count = std::min(kLineBytes - first, end - address);
    visit(lines[address / kLineBytes], ~std::uint64_t{0} >> (kLineBytes - count)
                                                                << first);
    address += count;
  }
}

void ByteTally::read(std::uint64_t address, std::uint64_t bytes) {
  counts.read += bytes;
  forEachLine(address, bytes, [&](Line &line, std::uint64_t mask) {
    counts.distinctRead += std::popcount(mask & ~(line.read | line.written));
    line.read |= mask;
  });
}

void ByteTally::write(std::uint64_t address, std::uint64_t bytes) {
  counts.written += bytes;
  forEachLine(address, bytes, [&](Line &line, std::uint64_t mask) {
    counts.distinctWritten += std::popcount(mask & ~line.written);
    line.written |= mask;
  });
}

} // namespace gradfuse::sim
