#include "lib/Target/CPU/CpuTarget.h"

#include "runtime/cpu/Abi.h"

namespace mlir::gf::native {
namespace {

class CpuTarget : public TargetInfo {
public:
  explicit CpuTarget(bool demandsTensorCores)
      : demandsTensorCores(demandsTensorCores) {
    // Hundreds of rows fill a CPU.
    chunkBytes = 128 << 20;
    blocksToFill = 256;
    hasCheapLaunches = true;
    hasAmpleMemory = true;
    chainsCrosswise = true;
  }

  /// There is one tile, which is blocked for the caches as it runs.
  GemmTile chooseTile(const GemmRequest &request) const override {
    if (demandsTensorCores)
      return {.note = "the cpu target has no tensor cores; use --matmul=auto"};
    return {
        .name = "strip",
        .columns = gradfuse::cpu::kStripColumns / request.gemm.parts.getInt(),
        .note =
            "tile strip: 64 columns of f32 accumulators, in vector registers"};
  }

  Size countSortScratch(const Size &) const override { return 0; }

private:
  bool demandsTensorCores;
};

} // namespace

std::unique_ptr<TargetInfo> createTargetInfo(bool demandsTensorCores) {
  return std::make_unique<CpuTarget>(demandsTensorCores);
}

} // namespace mlir::gf::native
