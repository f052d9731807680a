#pragma once

namespace gradfuse::runtime {

/// A range on this thread's timeline in Nsight Systems, or in any other tool
/// that listens to NVTX. With no tool, it costs a test of a pointer.
class NvtxRange {
public:
  explicit NvtxRange(const char *name);
  NvtxRange(const NvtxRange &) = delete;
  NvtxRange &operator=(const NvtxRange &) = delete;
  ~NvtxRange();
};

} // namespace gradfuse::runtime
