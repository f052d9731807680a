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

/// A place in the ring.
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
  /// Holds the tile's first column or, at the end, `kNoTile`; its repeat; and
  /// whether cp.async had a part in it.
  __device__ unsigned note() const { return full().address + 16; }
  __device__ void advance() {
    if (++stage == Config::kStages) {
      stage = 0;
      phase ^= 1;
    }
  }
};

/// With `kHasMaps`, each matrix's tensor as rows of the matrix's stride.
template <class Config>
struct ChainMaps {
  const TensorMap *of[Config::kMatrices];
};

/// TMA moves whole tiles. It would not stop at a matrix's edge, so cp.async
/// moves the others.
template <class Config, class Body>
class ChainProducer {
public:
  __device__ __forceinline__ void run(const Body &body,
                                      const ChainArguments<Config> &chain,
                                      const ChainMaps<Config> &maps,
                                      const ChainBlock<Config> &block) {
    bool hasLeft = false;
#pragma unroll 1
    for (int repeat = 0; repeat < chain.repeats; ++repeat) {
      TileWalk<Config, Body> walk(body, chain, block, repeat);

#pragma unroll 1
      for (int tile; (tile = walk.next()) != kNoTile; hasLeft = true) {
        StagedColumns<Config, Body> columns;
        columns.load(body, block.batch, repeat, tile, chain.n);
        // The shuffle keeps these from being hoisted, to where they would take
        // registers from the walk.
        body.start(block.batch, uniform(repeat), sources.starts);
        bool isMapped = false;
        if constexpr (Config::kHasMaps)
          isMapped = rowsLieInMaps();
        ring.empty().await(ring.phase ^ 1);
        const bool byTma = isMapped && chain.n - tile >= Config::kTileN &&
                           (hasLeft || block.rows == Config::kTileM);
        if (!byTma) {
          if (!hasLeft)
            sources.template copy<true>(chain, sharedBase(), block.row);
          sources.template copy<false>(chain, ring.address(), tile);
        }
        columns.publish(ring.stage);
        note(tile, repeat, !byTma);
        if (byTma && threadIdx.x < 32 && electOneLane()) {
          ring.full().arriveAndExpect(Config::kStageBytes +
                                      (hasLeft ? 0 : Config::kLeftBytes));
          if (!hasLeft)
            load<true>(maps, sharedBase(), block.row);
          load<false>(maps, ring.address(), tile);
        } else {
          ring.full().arriveIf(true);
        }
        ring.advance();
      }
    }
    ring.empty().await(ring.phase ^ 1);
    note(kNoTile, 0, false);
    ring.full().arriveIf(true);
    commitCopies();
    awaitCopies<0>();
  }

private:
  /// Also makes the first of this thread's two arrivals.
  __device__ void note(int tile, int repeat, bool isCopied) const {
    if (threadIdx.x == 0)
      storeShared(ring.note(), {unsigned(tile), unsigned(repeat), isCopied, 0});
    ring.full().arriveAfterCopies();
  }

  template <int kIndex = 0>
  __device__ __forceinline__ bool rowsLieInMaps() const {
    using Matrix = ChainMatrix<Config, kIndex>;
    const bool lies =
        uint64(sources.starts[kIndex]) % Matrix::kStride + Matrix::kWidth <=
        Matrix::kStride;
    if constexpr (kIndex + 1 < Config::kMatrices)
      return lies && rowsLieInMaps<kIndex + 1>();
    else
      return lies;
  }

  template <bool kLeft, int kIndex = 0>
  __device__ __forceinline__ void load(const ChainMaps<Config> &maps,
                                       unsigned base, int first) const {
    using Matrix = ChainMatrix<Config, kIndex>;
    if constexpr (Config::kHasMaps && Matrix::kIsLeft == kLeft &&
                  Matrix::kIsCopied) {
      const uint64 start = sources.starts[kIndex];
      const int column = start % Matrix::kStride;
      const int row = start / Matrix::kStride + first;
#pragma unroll
      for (int i = 0; i < Matrix::kRows; i += Config::kBoxRows)
#pragma unroll
        for (int j = 0; j < Matrix::kWidth; j += 64)
          Box<2>{maps.of[kIndex], column + j, row + i}.load(
              base + Matrix::move(0, i, j / 8), ring.full());
    }
    if constexpr (kIndex + 1 < Config::kMatrices)
      load<kLeft, kIndex + 1>(maps, base, first);
  }

  ChainRing<Config> ring;
  ChainSources<Config> sources;
};

template <class Config, class Body, int kPart>
class ChainConsumer {
  using Element = typename Config::Element;
  using Sums = ChainSums<Config, Body, kPart>;
  template <int kOutput>
  using Value = typename Sums::template Value<kOutput>;
  static constexpr int kSteps = Config::kTileN / 16;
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
    for (int repeat = -1;; release()) {
      ring.full().await(ring.phase);
      unsigned note[4];
      loadShared<4>(ring.note(), note);
      const int tile = uniform(note[0]);
      if (tile == kNoTile)
        break;
      if (note[2] != 0)
        fenceAsyncProxy();
      if (repeat != int(note[1]))
        sums.beginRepeat(repeat = note[1]);
      typename Sums::Scores scores;
      score(scores);
      typename Sums::Weights weights;
      sums.weigh(tile, ring.stage, scores, weights);
      accumulate(weights, sums);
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

  template <int kScore>
  __device__ __forceinline__ void
  startScore(ChainFragment<Config> &scores) const {
    using Left = ChainMatrix<Config, 2 * kScore>;
    using Right = ChainMatrix<Config, 2 * kScore + 1>;
#pragma unroll
    for (int chunk = 0; chunk < Left::kWidth / 8; chunk += 2)
      Wgmma<Element, Config::kTileN>::template start<0, 0>(
          scores[0], describe<Left>(sharedBase() + self * 64 * 128, 0, chunk),
          describe<Right>(ring.address(), 0, chunk), chunk > 0);
  }

  template <class Value>
  __device__ __forceinline__ void
  startSums(const unsigned (&weights)[kSteps][4], float *sums) const {
    constexpr int kColumns = Value::kPaddedWidth % 128 == 0 ? 128 : 64;
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
#pragma unroll
      for (int j = 0; j < Value::kPaddedWidth; j += kColumns)
        Wgmma<Element, kColumns>::addFromRegisters(
            reinterpret_cast<float (&)[kColumns / 2]>(sums[j / 2]),
            weights[step], describe<Value>(ring.address(), 16 * step, j / 8));
  }

  __device__ __forceinline__ void score(typename Sums::Scores &scores) const {
    beginWgmmas();
    startScore<0>(scores[0]);
    if constexpr (Config::kScores == 2)
      startScore<1>(scores[1]);
    commitWgmmas();
    passTurn();
    awaitWgmmas<0>();
#pragma unroll
    for (int t = 0; t < Config::kScores; ++t)
      pin<Config::kTileN / 2>(scores[t][0]);
  }

  __device__ __forceinline__ void
  accumulate(const typename Sums::Weights &weights, Sums &sums) const {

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
    startSums<Value<0>>(a[0], sums.sums[0][0]);
    if constexpr (Sums::kCount == 2)
      startSums<Value<1>>(a[1], sums.sums[1][0]);
    commitWgmmas();
    awaitWgmmas<0>();
    pinSums(sums);
  }

  __device__ __forceinline__ static void pinSums(Sums &sums) {
    pin<Value<0>::kPaddedWidth / 2>(sums.sums[0][0]);
    if constexpr (Sums::kCount == 2)
      pin<Value<1>::kPaddedWidth / 2>(sums.sums[1][0]);
  }

  ChainRing<Config> ring;
  const unsigned self = uniform(threadIdx.x / 128 - 1);
};

template <class Config, class Body>
__device__ __forceinline__ void wgmmaChain(const Body &body,
                                           const ChainArguments<Config> &chain,
                                           const ChainMaps<Config> &maps) {
  if (threadIdx.x < Config::kStages) {
    const ChainRing<Config> ring{int(threadIdx.x)};
    // Each producer arrives for its copies, and again for its stores.
    ring.full().initialize(2 * Config::kCopiers);
    ring.empty().initialize(8);
    fenceAsyncProxy();
  }
  __syncthreads();
  // A thread starts with 168 registers.
  constexpr int kForProducer = 56;
  if (uniform(threadIdx.x / 128) == 0) {
    shrinkRegistersTo<kForProducer>();
    ChainProducer<Config, Body>().run(body, chain, maps,
                                      ChainBlock<Config>(chain));
    return;
  }
  growRegistersTo<(3 * 168 - kForProducer) / 2>();
  const ChainBlock<Config> block(chain);
  if (block.part == 0)
    ChainConsumer<Config, Body, 0>().run(body, chain, block);
  else if constexpr (Config::kParts == 2)
    ChainConsumer<Config, Body, 1>().run(body, chain, block);
}

} // namespace gf
