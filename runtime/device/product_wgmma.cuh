// The product of sm_90a: a persistent block in which one warpgroup loads and
// two multiply. The two either share each tile, 64 rows apiece, or take whole
// tiles in turn, so that one's epilogue runs beside the other's main loop:
//
//     producer     load 0    load 1      load 2
//     consumer 0     multiply 0  epilogue 0  multiply 2
//     consumer 1                 multiply 1  epilogue 1
#pragma once

#include "product_epilogue.cuh"
#include "product_ring.cuh"

namespace gf {

template <class Config>
class Consumer {
  /// The blocks of 64 rows that a warpgroup multiplies.
  static constexpr int kBlocks =
      Config::kTileM / 64 / (Config::kTakesTurns ? 1 : 2);
  static constexpr int kTeam = (Config::kTakesTurns ? 1 : 2) * kWarpgroup;
  static constexpr int kStagedRows = kWarpStagingBytes / (Config::kTileN * 4);
  static_assert(kStagedRows == 4 || kStagedRows == 8);

public:
  /// `warp` counts from the first consumer's.
  __device__ Consumer(const Ring<Config> &ring, unsigned warp)
      : ring(ring), warp(warp),
        firstRow(Config::kTakesTurns ? 0 : warp / 4 * 64) {}

  template <class Body, class... Terms>
  __device__ void run(const Body &body, int rows, const Terms &...terms) {
    const unsigned self = warp / 4;
    TileSchedule<Config> schedule(rows);
    Tile tile;
    // The first consumer's first wait ends at once.
    unsigned turn = self ^ 1;
    bool mine = self == 1;
#pragma unroll 1
    for (unsigned i = blockIdx.x; schedule.find(body, i, tile);
         i += gridDim.x) {
      mine = !mine;
      if (Config::kTakesTurns && !mine) {
        ring.skip(
            (stepsOver<Config>(depthOf<Config>(tile, terms.depth)) + ...));
        continue;
      }
      Epilogue<Config, kTeam>::prefetch(body, tile, threadIdx.x % kTeam);
      clear(tile.initialSum());
      // Without turns, a consumer a whole lap ahead would take an earlier phase
      // of a stage's barrier for its own.
      if constexpr (Config::kTakesTurns)
        ring.turnOf(self).await(turn);
      turn ^= 1;

      Barrier inUse{};
      (accumulate(terms, tile, inUse), ...);
      if constexpr (Config::kTakesTurns)
        ring.turnOf(self ^ 1).arriveIf(isFirstLane());
      awaitWgmmas<0>();
      pinSums();
      release(inUse);
      finish(body, tile);
    }
  }

private:
  __device__ static bool isFirstLane() { return threadIdx.x % 32 == 0; }

  /// No barrier has the address 0, where the stages start.
  __device__ static void release(Barrier empty) {
    empty.arriveIf(empty.address != 0 && isFirstLane());
  }

  /// The low word of a wgmma descriptor: where the matrix starts, and how far
  /// apart its panels of 64 columns are, both in units of 16 bytes.
  template <class Layout>
  __device__ static unsigned describe(unsigned stage, unsigned outer) {
    return (stage + Layout::locate(outer, 0)) / 16 % 0x4000 +
           (Layout::kPanelBytes / 16 << 16);
  }

  /// The whole descriptor, further along. Its high word says that groups of 8
  /// rows are 1024 bytes apart, with the 128-byte swizzle.
  template <class Layout>
  __device__ static unsigned long long moved(unsigned low, int outer, int k) {
    constexpr unsigned long long kHigh = 1024 / 16 | 1U << 30;
    return kHigh << 32 | (low + Layout::move(0, outer, k) / 16);
  }

  __device__ void clear(float initial) {
#pragma unroll
    for (auto &block : sums)
#pragma unroll
      for (float &sum : block)
        sum = initial;
    pinSums();
  }

  __device__ void pinSums() {
#pragma unroll
    for (auto &block : sums)
#pragma unroll
      for (float &sum : block)
        pinRegister(sum);
  }

  /// Leaves the last step in flight, and its stage's barrier in `inUse`.
  template <class Spec>
  __device__ void accumulate(const MappedTerm<Config, Spec> &term,
                             const Tile &tile, Barrier &inUse) {
    using A = OperandTile<Config, typename Spec::A, Swizzle::Matrices>;
    using B = OperandTile<Config, typename Spec::B, Swizzle::Matrices>;
    using Instruction = Wgmma<typename Config::Element, Config::kTileN>;
    const unsigned firstA = uniform(describe<A>(ring.firstStage(), firstRow));
    const unsigned firstB = uniform(describe<B>(ring.firstStage(), 0));
#pragma unroll 1
    for (int steps = stepsOver<Config>(depthOf<Config>(tile, term.depth));
         steps > 0; --steps) {
      const unsigned ahead = ring.stageIndex() * (kStageBytes<Config> / 16);
      const unsigned a = firstA + ahead, b = firstB + ahead;
      ring.awaitFull();
      // cp.async writes through the generic proxy. The fence is here because
      // the producer could issue one only by waiting for its copies.
      if constexpr (MappedTerm<Config, Spec>::kThreadsCopy)
        fenceAsyncProxy();
      beginWgmmas();
#pragma unroll
      for (int k = 0; k < Config::kTileK; k += 16)
#pragma unroll
        for (int block = 0; block < kBlocks; ++block)
          Instruction::template start<!A::kKContiguous, !B::kKContiguous>(
              sums[block], moved<A>(a, block * 64, k), moved<B>(b, 0, k));
      commitWgmmas();
      awaitWgmmas<1>();
      release(inUse);
      inUse = ring.empty();
      ring.advance();
    }
  }

  /// A warp holds 16 whole rows of each block, so it needs no other warp.
  template <class Body>
  __device__ void finish(const Body &body, const Tile &tile) const {
    const unsigned lane = threadIdx.x % 32;
    const unsigned staging = ring.stagingOf(warp);
#pragma unroll 1
    for (unsigned held = 0; held < kBlocks * 16; held += kStagedRows) {
      const int row = firstRow + held / 16 * 64 + warp % 4 * 16 + held % 16;
      if (row >= tile.rowEnd - tile.row)
        break;
      stage(staging, held, lane);
      __syncwarp();
      Epilogue<Config, 32>::template finish<kStagedRows>(body, tile, row,
                                                         staging, lane);
      __syncwarp();
    }
  }

  /// Stages `kStagedRows` of the warp's rows. Lanes 4r to 4r + 3 hold row r of
  /// each slab of 8.
  __device__ void stage(unsigned staging, unsigned firstHeld,
                        unsigned lane) const {
    const unsigned offset =
        stagedOffset<Config>(lane / 4 % kStagedRows, lane % 4 * 2);
#pragma unroll
    for (int slab = 0; slab < kBlocks * 2; ++slab) {
      if (slab * 8 + lane / 4 / kStagedRows * kStagedRows != firstHeld)
        continue;
#pragma unroll
      for (int j = 0; j < Config::kTileN / 8; ++j) {
        const float *pair = sums[slab / 2] + j * 4 + slab % 2 * 2;
        storeShared(staging + moveStaged<Config>(offset, 0, j * 8), pair[0],
                    pair[1]);
      }
    }
  }

  float sums[kBlocks][Config::kTileN / 2];
  Ring<Config> ring;
  unsigned warp, firstRow;
};

template <class Config, class Body, class... Terms>
__device__ inline void wgmmaProduct(const Body &body, int rows,
                                    const Terms &...terms) {
  constexpr bool kThreadsCopy = (Terms::kThreadsCopy || ...);
  // The three warpgroups start with 168 registers a thread.
  constexpr int kProducerRegisters = kThreadsCopy ? 72 : 40;
  constexpr int kConsumerRegisters = (3 * 168 - kProducerRegisters) / 2;

  const Ring<Config> ring;
  if (threadIdx.x == 0)
    ring.initialize(Producer<Config, kThreadsCopy>::kArrivals);
  __syncthreads();
  const unsigned warp = uniform(threadIdx.x / 32);
  if (warp < 4) {
    shrinkRegistersTo<kProducerRegisters>();
    if (kThreadsCopy || warp == 0)
      Producer<Config, kThreadsCopy>(ring).run(body, rows, terms...);
  } else {
    growRegistersTo<kConsumerRegisters>();
    Consumer<Config>(ring, warp - 4).run(body, rows, terms...);
  }
}

} // namespace gf
