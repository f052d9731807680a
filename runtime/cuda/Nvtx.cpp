#include "runtime/cuda/Nvtx.h"

#include <nvtx3/nvToolsExt.h>

namespace gradfuse::runtime {

NvtxRange::NvtxRange(const char *name) { nvtxRangePushA(name); }

NvtxRange::~NvtxRange() { nvtxRangePop(); }

} // namespace gradfuse::runtime
