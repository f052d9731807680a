// Counts what a warp's request costs the memory system.
#pragma once

#include "tools/sim/Control.h"
#include "tools/sim/machine/Lanes.h"

namespace gradfuse::sim {

using Addresses = PerLane<std::uint64_t>;

/// Each of `lanes` accesses `bytes` aligned bytes.
void countSharedRequest(Counters &counters, const Addresses &addresses,
                        Mask lanes, unsigned bytes);
void countGlobalRequest(Counters &counters, const Addresses &addresses,
                        Mask lanes, unsigned bytes);

} // namespace gradfuse::sim
