// The chain of sm_80 and every later GPU. All of a block's threads copy the
// next tile with cp.async, into one of two stages, while they work on the
// other.
#pragma once

#include "sm80/chain_multipliers.cuh"

namespace gf {

template <class Config, class Multiplier, class Body, int kPart>
__device__ __forceinline__ void
runChainPart(const Body &body, const ChainArguments<Config> &chain,
             const ChainBlock<Config> &block) {
  using Sums = ChainSums<Config, Body, kPart>;
  static_assert(Config::kStages == 2);
  const auto addressOf = [](int stage) {
    return sharedBase() + Config::kLeftBytes + stage * Config::kStageBytes;
  };
  Sums sums(body, chain, block, threadIdx.x / 32);
#pragma unroll 1
  for (int repeat = 0; repeat < chain.repeats; ++repeat) {
    TileWalk<Config, Body> walk(body, chain, block, repeat);
    int tile = walk.next();
    if (tile == kNoTile)
      continue;
    ChainSources<Config> sources;
    body.start(block.batch, repeat, sources.starts);
    StagedColumns<Config, Body> columns;
    const auto fetch = [&](int first, int stage) {
      sources.template copy<false>(chain, addressOf(stage), first, threadIdx.x);
      commitCopies();
      columns.load(body, block.batch, repeat, first, chain.n);
    };
    sources.template copy<true>(chain, sharedBase(), block.row, threadIdx.x);
    fetch(tile, 0);
    sums.beginRepeat(repeat);

#pragma unroll 1
    for (int stage = 0; tile != kNoTile; stage ^= 1) {
      columns.publish(stage);
      const int next = walk.next();
      awaitCopies<0>();
      __syncthreads();
      if (next != kNoTile)
        fetch(next, stage ^ 1);

      typename Sums::Scores scores = {};
      forEachConstant<0, Config::kScores>([&]<int kScore>() {
        Multiplier::template score<ChainMatrix<Config, 2 * kScore>,
                                   ChainMatrix<Config, 2 * kScore + 1>>(
            addressOf(stage), scores[kScore]);
      });
      typename Sums::Weights weights;
      sums.weigh(tile, stage, scores, weights);
      forEachConstant<0, Sums::kCount>([&]<int kOutput>() {
        Multiplier::template accumulate<typename Sums::template Value<kOutput>>(
            addressOf(stage), weights[kPart + kOutput], sums.sums[kOutput]);
      });
      tile = next;
    }
    // The next repeat takes over the shared memory.
    __syncthreads();
  }
  sums.store();
}

template <class Config, template <class> class Multiplier, class Body>
__device__ __forceinline__ void
pipelinedChain(const Body &body, const ChainArguments<Config> &chain) {
  const ChainBlock<Config> block(chain);
  forEachConstant<0, Config::kParts>([&]<int kPart>() {
    if (block.part == kPart)
      runChainPart<Config, Multiplier<Config>, Body, kPart>(body, chain, block);
  });
}

} // namespace gf
