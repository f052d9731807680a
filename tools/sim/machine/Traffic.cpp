#include "tools/sim/machine/Traffic.h"

#include <algorithm>

namespace gradfuse::sim {

constexpr unsigned kBankBytes = 4, kBanks = 32, kSectorBytes = 32;

/// The passes that one phase takes: the most distinct units in any one bank.
static unsigned passes(const Addresses &addresses, Mask lanes, unsigned shift) {
  const unsigned banks = kBanks * kBankBytes >> shift;
  std::uint32_t units[kBanks][kLanes];
  std::uint8_t depth[kBanks] = {};
  unsigned most = 1;
  for (unsigned lane : EachLane{lanes}) {
    std::uint32_t unit = static_cast<std::uint32_t>(addresses[lane]) >> shift;
    unsigned bank = unit & (banks - 1), seen = 0;
    while (seen < depth[bank] && units[bank][seen] != unit)
      ++seen;
    if (seen == depth[bank]) {
      units[bank][seen] = unit;
      most = std::max<unsigned>(most, ++depth[bank]);
    }
  }
  return most;
}

void countSharedRequest(Counters &counters, const Addresses &addresses,
                        Mask lanes, unsigned bytes) {
  ++counters.sharedRequests;
  // Wide accesses are served a half or a quarter of a warp at a time.
  unsigned unitBytes = std::max(bytes, kBankBytes);
  unsigned phaseLanes = kBanks * kBankBytes / unitBytes;
  Mask phase = kAllLanes >> (kLanes - phaseLanes);
  for (unsigned first = 0; first < kLanes; first += phaseLanes)
    counters.bankConflicts +=
        passes(addresses, lanes & phase << first, std::countr_zero(unitBytes)) -
        1;
}

void countGlobalRequest(Counters &counters, const Addresses &addresses,
                        Mask lanes, unsigned bytes) {
  if (!lanes)
    return;
  Addresses sorted;
  unsigned count = 0;
  for (unsigned lane : EachLane{lanes})
    sorted[count++] = addresses[lane];
  if (!std::is_sorted(sorted.begin(), sorted.begin() + count))
    std::sort(sorted.begin(), sorted.begin() + count);
  unsigned distinct = 1, sectors = 1;
  for (unsigned i = 1; i < count; ++i) {
    distinct += sorted[i] != sorted[i - 1];
    sectors += sorted[i] / kSectorBytes != sorted[i - 1] / kSectorBytes;
  }
  ++counters.globalRequests;
  counters.sectors += sectors;
  counters.fewestSectors +=
      (distinct * bytes + kSectorBytes - 1) / kSectorBytes;
}

} // namespace gradfuse::sim
