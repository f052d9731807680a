// The host's processors as a device. Link `gradfuse::cpu`, which needs LLVM.
#pragma once

#include "gradfuse/Device.h"
#include "gradfuse/Result.h"

#include <cstdint>

namespace gradfuse {

/// The instructions that kernels may use. Results differ between sets in their
/// last bits, so name one to get the same bits on different machines.
enum class InstructionSet : uint8_t {
  Host,     ///< The best that this processor has.
  Baseline, ///< What every processor of its architecture has.
  Avx2,     ///< x86-64-v3.
  Avx512,   ///< x86-64-v4.
  /// x86-64-v4 with AVX512_BF16, whose GEMMs take subnormals for zero.
  Avx512Bf16,
};

struct CpuOptions {
  /// Counting the caller's. 0 is one for each core that the process may use.
  /// Results have the same bits at any count.
  int threads = 0;
  InstructionSet instructions = InstructionSet::Host;
};

/// A device that runs plans compiled for the target "cpu" on tensors in host
/// memory. Each call has finished when it returns, and streams are ignored.
Result<Device> openCpu(const CpuOptions &options = {});

} // namespace gradfuse
