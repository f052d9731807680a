// The GEMM of sm_90a: a persistent block in which one warpgroup loads and
// two multiply. In a cooperative kernel each of the two takes half of every
// tile's rows. In a ping-pong kernel they take alternate tiles, so that one's
// epilogue runs beside the other's main loop:
//
//     producer     load 0    load 1      load 2
//     consumer 0     multiply 0  epilogue 0  multiply 2
//     consumer 1                 multiply 1  epilogue 1
#pragma once

#include "sm90/gemm_producer.cuh"
#include "sm90/gemm_register_epilogue.cuh"
#include "sm90/gemm_staged_epilogue.cuh"
#include "sm90/ptx_wgmma.cuh"

namespace gf {

template <class Config>
class Consumer {
public:
  /// `warp` counts from the first consumer's.
  __device__ Consumer(const SharedMemory<Config> &memory, unsigned warp)
      : ring{{}, memory}, queue(memory), self(warp / 4),
        firstRow(Config::kPingPong ? 0 : self * kBlocks<Config> * 64),
        firstEmpty(kPaired<Config> ? memory.empty(0).inBlock(threadIdx.x % 2)
                                   : memory.empty(0)) {}

  template <class Body, class Epilogue, class... Terms>
  __device__ void run(const Body &body, Epilogue epilogue, int rows,
                      const Terms &...terms) {
    const unsigned tiles = TileSchedule<Config>(body, rows).countTiles(body);
    bool mine = self == 1;
#pragma unroll 1
    for (unsigned i = blockIdx.x; i < tiles; i += gridDim.x) {
      const Tile tile = queue.take();
      const int steps = (terms.stepsOf(tile) + ...);
      mine = !mine;
      if (Config::kPingPong && !mine) {
        ring.skip(steps);
        continue;
      }
      if ((kPaired<Config> && tile.repeats) ||
          (!Config::kPingPong && firstRow >= tile.rowEnd - tile.row)) {
        discard(steps);
        continue;
      }
      const int row = tile.row + firstRow + uniform(threadIdx.x / 32 % 4) * 16;
      const auto begun = epilogue.begin(body, tile, row);
      awaitOrder();
      int inUse = kNoStage;
      (accumulate(terms, tile, inUse), ...);
      passOrder();
      awaitWgmmas<0>();
      pinAccumulators();
      release(inUse);
      if (steps == 0)
        fill(tile.initialValue());
      epilogue.finish(body, tile, row, begun, acc);
    }
    epilogue.close();
  }

private:
  static constexpr int kNoStage = -1;

  // Without the order barriers, a consumer that is a whole ring ahead would
  // take an earlier phase of a stage's barrier for its own.
  __device__ void awaitOrder() {
    if constexpr (Config::kPingPong)
      ring.memory.orderBarrierOf(self).await(orderPhase);
    orderPhase ^= 1;
  }
  __device__ void passOrder() const {
    if constexpr (Config::kPingPong)
      ring.memory.orderBarrierOf(self ^ 1).arriveIf(isFirstLane());
  }

  /// In a pair, the first two lanes each tell one block.
  __device__ void release(int stage) const {
    const Barrier empty{firstEmpty.address + stage * 8};
    if constexpr (kPaired<Config>)
      empty.arriveInClusterIf(stage != kNoStage && threadIdx.x % 32 < 2);
    else
      empty.arriveIf(stage != kNoStage && isFirstLane());
  }

  /// Keeps step through a tile that has no rows for this warpgroup.
  __device__ void discard(int steps) {
    awaitOrder();
#pragma unroll 1
    for (; steps > 0; --steps) {
      ring.awaitFull();
      __syncwarp();
      release(ring.index);
      ring.advance();
    }
    passOrder();
  }

  /// The low word of a wgmma descriptor: where the matrix starts, and how far
  /// apart its panels of 64 columns are, both in units of 16 bytes.
  template <class Layout>
  __device__ unsigned describe(unsigned outer) const {
    return (ring.memory.stage(0) + Layout::locate(outer, 0)) / 16 % 0x4000 +
           (Layout::kPanelBytes / 16 << 16);
  }

  /// The whole descriptor, further along. Its high word says that groups of 8
  /// rows are 1024 bytes apart, with the 128-byte swizzle.
  template <class Layout>
  __device__ static unsigned long long moved(unsigned low, int outer, int k) {
    constexpr unsigned long long kHigh = 1024 / 16 | 1U << 30;
    return kHigh << 32 | (low + Layout::move(0, outer, k) / 16);
  }

  __device__ void fill(float value) {
#pragma unroll
    for (auto &block : acc)
#pragma unroll
      for (float &sum : block)
        sum = value;
    pinAccumulators();
  }

  __device__ void pinAccumulators() {
#pragma unroll
    for (auto &block : acc)
#pragma unroll
      for (float &sum : block)
        pinRegister(sum);
  }

  /// Leaves the last step in flight, and its stage in `inUse`. A tile's first
  /// step, which finds no stage in use, overwrites the accumulators.
  template <class Spec>
  __device__ void accumulate(const MappedTerm<Config, Spec> &term,
                             const Tile &tile, int &inUse) {
    using Term = MappedTerm<Config, Spec>;
    using A = OperandTile<Config, typename Spec::A, Swizzle::Matrices>;
    using B = OperandTile<Config, typename Spec::B, Swizzle::Matrices>;
    using Instruction = Wgmma<typename Config::Element, Config::kTileN>;
    const unsigned firstA = uniform(describe<A>(firstRow));
    const unsigned firstB = uniform(describe<B>(0));
#pragma unroll 1
    for (int steps = term.stepsOf(tile); steps > 0; --steps) {
      const unsigned ahead = ring.index * (kStageBytes<Config> / 16);
      const unsigned a = firstA + ahead, b = firstB + ahead;
      ring.awaitFull();
      // Threads write through the generic proxy. The fence is here because
      // the producer could issue one only by waiting for its copies.
      if constexpr (Spec::B::kDecoded)
        fenceAsyncProxy();
      else if constexpr (Term::kThreadsCopy && Config::kGatherFence)
        if (Term::kGathers || steps == 1)
          fenceAsyncProxy();
      beginWgmmas();
#pragma unroll
      for (int k = 0; k < Config::kTileK; k += 16)
#pragma unroll
        for (int block = 0; block < kBlocks<Config>; ++block)
          Instruction::template start<!A::kKContiguous, !B::kKContiguous>(
              acc[block], moved<A>(a, block * 64, k), moved<B>(b, 0, k),
              k > 0 || inUse != kNoStage);
      commitWgmmas();
      awaitWgmmas<1>();
      release(inUse);
      inUse = ring.index;
      ring.advance();
    }
  }

  Accumulators<Config> acc;
  Ring<Config> ring;
  TileQueue<Config> queue;
  unsigned self;
  int firstRow;
  Barrier firstEmpty;
  /// The first consumer's first wait ends at once.
  unsigned orderPhase = self ^ 1;
};

/// `Outputs` makes a warp's epilogue: `Staged<Config>` or `Boxed<Config, ...>`.
template <class Config, class Body, class Outputs, class... Terms>
__device__ inline void wgmmaGemm(const Body &body, const Outputs &outputs,
                                 int rows, const Terms &...terms) {
  constexpr bool kThreadsCopy = (Terms::kThreadsCopy || ...);
  // The three warpgroups start with 168 registers a thread.
  // A gather along M holds an index for every 16 rows, and little else.
  constexpr bool kCopiesLittle =
      Config::kRagged != Ragged::K && Config::kTileM <= 128 &&
      sizeof...(Terms) == 1 &&
      ((Terms::Spec::A::kKContiguous && !Terms::Spec::B::kGathered) && ...);
  constexpr bool kDecodes = (Terms::Spec::B::kDecoded || ...);
  constexpr int kProducerRegisters = kDecodes                         ? 104
                                     : !kThreadsCopy || kCopiesLittle ? 40
                                                                      : 72;
  constexpr int kConsumerRegisters = (3 * 168 - kProducerRegisters) / 2;

  const SharedMemory<Config> memory;
  if (threadIdx.x == 0)
    memory.initialize(kThreadsCopy ? 4 : 1);
  if (threadIdx.x == 32) {
    (terms.prefetchMaps(), ...);
    outputs.prefetchMaps();
  }
  __syncthreads();
  if constexpr (kPaired<Config>)
    publishBarriersToCluster();
  if constexpr (Config::kDependent)
    awaitEarlierKernels();

  // ptxas may lift a read-only load over the wait, though not out of a branch.
  // So each role counts the tiles for itself.
  const unsigned warp = uniform(threadIdx.x / 32);
  if (warp < 4) {
    shrinkRegistersTo<kProducerRegisters>();
    if (kThreadsCopy || warp == 0)
      Producer<Config, kThreadsCopy>(memory).run(body, rows, terms...);
  } else {
    growRegistersTo<kConsumerRegisters>();
    Consumer<Config>(memory, warp - 4)
        .run(body, outputs.epilogueOf(memory, warp - 4), rows, terms...);
  }
}

} // namespace gf
