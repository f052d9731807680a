// The chain of sm_90a. One warpgroup finds the tiles and copies them into a
// ring of stages. The other two have 64 rows each, and take turns at the tensor
// cores, so that one's weights are computed beside the other's GEMMs:
//
//     consumer 0   scores 0  weights 0  sums 0, scores 1  weights 1
//     consumer 1             scores 0   weights 0         sums 0, scores 1
//
// The left matrices are the same in every repeat.
#pragma once

#include "common/chain_sums.cuh"
#include "sm90/ptx.cuh"
#include "sm90/ptx_wgmma.cuh"

namespace gf {

/// A place in the ring. A stage holds a tile, or `kNoTile` to end a repeat.
template <class Config>
struct ChainRing {
  static constexpr unsigned kControl =
      Config::kLeftBytes + Config::kStages * Config::kStageBytes;
  int stage = 0;
  unsigned phase = 0;

  __device__ unsigned address() const {
    return sharedBase() + Config::kLeftBytes + stage * Config::kStageBytes;
  }
  __device__ Barrier full() const {
    return {sharedBase() + kControl + 32 * stage};
  }
  __device__ Barrier empty() const { return {full().address + 8}; }
  /// Where the stage's first column is noted.
  __device__ unsigned note() const { return full().address + 16; }
  __device__ void advance() {
    if (++stage == Config::kStages) {
      stage = 0;
      phase ^= 1;
    }
  }
};

template <class Config, class Body>
__device__ __forceinline__ void
produceChain(const Body &body, const ChainArguments<Config> &chain,
             const ChainBlock<Config> &block) {
  ChainRing<Config> ring;
  bool hasLeft = false;
#pragma unroll 1
  for (int repeat = 0; repeat < chain.repeats; ++repeat) {
    TileWalk<Config, Body> walk(body, chain, block, repeat);
    ChainSources<Config> sources;
    body.start(block.batch, repeat, sources.starts);
    int tile;
#pragma unroll 1
    do {
      tile = walk.next();
      ring.empty().await(ring.phase ^ 1);
      if (tile != kNoTile) {
        if (!hasLeft)
          sources.template copy<true>(chain, sharedBase(), block.row,
                                      threadIdx.x);
        hasLeft = true;
        sources.template copy<false>(chain, ring.address(), tile, threadIdx.x);
        StagedColumns<Config, Body> columns;
        columns.load(body, block.batch, repeat, tile, chain.n);
        columns.publish(ring.stage);
      }
      if (threadIdx.x == 0)
        storeShared(ring.note(), {unsigned(tile), 0, 0, 0});
      ring.full().arriveAfterCopies();
      ring.full().arriveIf(true);
      ring.advance();
    } while (tile != kNoTile);
  }
  commitCopies();
  awaitCopies<0>();
}

template <class Config, class Body, int kPart>
class ChainConsumer {
  using Element = typename Config::Element;
  using Sums = ChainSums<Config, Body, kPart>;
  static_assert(Config::kRowBlocks == 1 && Config::kTileM == 128);

public:
  __device__ __forceinline__ void run(const Body &body,
                                      const ChainArguments<Config> &chain,
                                      const ChainBlock<Config> &block) {
    Sums sums(body, chain, block, threadIdx.x / 32 - 4);
    if (self == 1)
      passTurn();
    awaitTurn();
#pragma unroll 1
    for (int repeat = 0; repeat < chain.repeats; ++repeat) {
      sums.beginRepeat(repeat);
#pragma unroll 1
      for (int tile = take(); tile != kNoTile; tile = take()) {
        fenceAsyncProxy();
        typename Sums::Scores scores;
        score(scores);
        typename Sums::Weights weights;
        sums.weigh(tile, ring.stage, scores, weights);
        accumulate(weights, sums);
        release();
      }
      release();
    }
    if (self == 0)
      passTurn();
    sums.store();
  }

private:
  // Barrier 0 is the block's, and barrier 1 the producer's.
  __device__ void awaitTurn() const {
    asm volatile("bar.sync %0, 256;" ::"r"(2 + self) : "memory");
  }
  __device__ void passTurn() const {
    asm volatile("bar.arrive %0, 256;" ::"r"(3 - self) : "memory");
  }

  __device__ int take() const {
    ring.full().await(ring.phase);
    unsigned tile;
    loadShared<1>(ring.note(), &tile);
    return uniform(tile);
  }
  __device__ void release() {
    __syncwarp();
    ring.empty().arriveIf(threadIdx.x % 32 == 0);
    ring.advance();
  }

  /// A wgmma descriptor: where the matrix starts, how far apart its panels are,
  /// and that groups of 8 rows are 1024 bytes apart, with the 128-byte swizzle.
  template <class Matrix>
  __device__ static uint64 describe(unsigned base, int row, int chunk) {
    constexpr uint64 kHigh = 1024 / 16 | 1U << 30;
    return kHigh << 32 |
           (base / 16 % 0x4000 + (Matrix::kPanelBytes / 16 << 16) +
            Matrix::move(0, row, chunk) / 16);
  }

  template <int kCount>
  __device__ __forceinline__ static void pin(float *values) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      pinRegister(values[i]);
  }

  __device__ __forceinline__ void score(typename Sums::Scores &scores) const {
    beginWgmmas();
    forEachConstant<0, Config::kScores>([&]<int kScore>() {
      using Left = ChainMatrix<Config, 2 * kScore>;
      using Right = ChainMatrix<Config, 2 * kScore + 1>;
#pragma unroll
      for (int chunk = 0; chunk < Left::kWidth / 8; chunk += 2)
        Wgmma<Element, Config::kTileN>::template start<0, 0>(
            scores[kScore][0],
            describe<Left>(sharedBase() + self * 64 * 128, 0, chunk),
            describe<Right>(ring.address(), 0, chunk), chunk > 0);
    });
    commitWgmmas();
    passTurn();
    awaitWgmmas<0>();
#pragma unroll
    for (int t = 0; t < Config::kScores; ++t)
      pin<Config::kTileN / 2>(scores[t][0]);
  }

  __device__ __forceinline__ void
  accumulate(const typename Sums::Weights &weights, Sums &sums) const {
    constexpr int kSteps = Config::kTileN / 16;
    unsigned a[Sums::kCount][kSteps][4];
#pragma unroll
    for (int u = 0; u < Sums::kCount; ++u)
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        packWeights<Element>(weights[kPart + u][0] + 8 * step, a[u][step]);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          pinRegister(a[u][step][i]);
      }
    pinSums(sums);
    awaitTurn();
    beginWgmmas();
    forEachConstant<0, Sums::kCount>([&]<int kOutput>() {
      using Value = typename Sums::template Value<kOutput>;
      constexpr int kColumns = Value::kPaddedWidth % 128 == 0 ? 128 : 64;
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
#pragma unroll
        for (int j = 0; j < Value::kPaddedWidth; j += kColumns)
          Wgmma<Element, kColumns>::addFromRegisters(
              reinterpret_cast<float (&)[kColumns / 2]>(
                  sums.sums[kOutput][0][j / 2]),
              a[kOutput][step],
              describe<Value>(ring.address(), 16 * step, j / 8));
    });
    commitWgmmas();
    awaitWgmmas<0>();
    pinSums(sums);
  }

  __device__ __forceinline__ static void pinSums(Sums &sums) {
    forEachConstant<0, Sums::kCount>([&]<int kOutput>() {
      pin<Sums::template Value<kOutput>::kPaddedWidth / 2>(
          sums.sums[kOutput][0]);
    });
  }

  ChainRing<Config> ring;
  const unsigned self = uniform(threadIdx.x / 128 - 1);
};

template <class Config, class Body>
__device__ __forceinline__ void
wgmmaChain(const Body &body, const ChainArguments<Config> &chain) {
  if (threadIdx.x < Config::kStages) {
    const ChainRing<Config> ring{int(threadIdx.x)};
    // Each producer arrives for its copies, and again for its stores.
    ring.full().initialize(2 * Config::kCopiers);
    ring.empty().initialize(8);
  }
  __syncthreads();
  const ChainBlock<Config> block(chain);
  if (uniform(threadIdx.x / 128) == 0) {
    shrinkRegistersTo<56>();
    produceChain(body, chain, block);
    return;
  }
  growRegistersTo<224>();
  forEachConstant<0, Config::kParts>([&]<int kPart>() {
    if (block.part == kPart)
      ChainConsumer<Config, Body, kPart>().run(body, chain, block);
  });
}

} // namespace gf
