// The epilogue of sm_90a for a Body whose accesses TMA cannot make. Each warp
// passes its rows through shared memory to the loop of
// common/gemm_epilogue.cuh.
#pragma once

#include "common/gemm_epilogue.cuh"
#include "sm90/gemm_ring.cuh"

namespace gf {

template <class Config>
class StagedEpilogue {
  static constexpr int kStagedRows = Config::kTileN > 128 ? 4 : 8;
  static_assert(kStagedRows * Config::kTileN * 4 <= Config::kStagingBytes);
  static constexpr int kTeam = (Config::kPingPong ? 1 : 2) * kWarpgroup;

public:
  struct Begun {};

  __device__ explicit StagedEpilogue(unsigned staging) : staging(staging) {}

  template <class Body>
  __device__ Begun begin(const Body &body, const Tile &tile, int) const {
    Epilogue<Config, kTeam>::prefetch(body, tile, threadIdx.x % kTeam);
    return {};
  }

  /// `first` is the warp's first row.
  template <class Body>
  __device__ void finish(const Body &body, const Tile &tile, int first, Begun,
                         const Accumulators<Config> &acc) const {
    const unsigned lane = threadIdx.x % 32;
#pragma unroll 1
    for (unsigned held = 0; held < kBlocks<Config> * 16; held += kStagedRows) {
      const int row = first - tile.row + held / 16 * 64 + held % 16;
      if (row >= tile.rowEnd - tile.row)
        break;
      stage(acc, held, lane);
      __syncwarp();
      Epilogue<Config, 32>::template finish<kStagedRows>(body, tile, row,
                                                         staging, lane);
      __syncwarp();
    }
  }

  __device__ void close() const {}

private:
  /// Stages `kStagedRows` of the warp's rows. Lanes 4r to 4r + 3 hold row r of
  /// each slab of 8.
  __device__ void stage(const Accumulators<Config> &acc, unsigned firstHeld,
                        unsigned lane) const {
    const unsigned offset =
        stagedOffset<Config>(lane / 4 % kStagedRows, lane % 4 * 2);
#pragma unroll
    for (int slab = 0; slab < kBlocks<Config> * 2; ++slab) {
      if (slab * 8 + lane / 4 / kStagedRows * kStagedRows != firstHeld)
        continue;
#pragma unroll
      for (int j = 0; j < Config::kTileN / 8; ++j) {
        const float *pair = acc[slab / 2] + j * 4 + slab % 2 * 2;
        storeShared(staging + moveStaged<Config>(offset, 0, j * 8), pair[0],
                    pair[1]);
      }
    }
  }

  unsigned staging;
};

template <class Config>
struct Staged {
  __device__ void prefetchMaps() const {}
  __device__ StagedEpilogue<Config>
  epilogueOf(const SharedMemory<Config> &memory, unsigned warp) const {
    return StagedEpilogue<Config>(memory.stagingOf(warp));
  }
};

} // namespace gf
