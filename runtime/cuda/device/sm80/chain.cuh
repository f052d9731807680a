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
      sources.template copy<false>(chain, addressOf(stage), first);
      commitCopies();
      columns.load(body, block.batch, repeat, first, chain.n);
    };
    sources.template copy<true>(chain, sharedBase(), block.row);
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
      Multiplier::template score<0>(addressOf(stage), scores[0]);
      if constexpr (Config::kScores == 2)
        Multiplier::template score<1>(addressOf(stage), scores[1]);
      typename Sums::Weights weights;
      sums.weigh(tile, stage, scores, weights);
      Multiplier::template accumulate<typename Sums::template Value<0>>(
          addressOf(stage), weights[kPart], sums.sums[0]);
      if constexpr (Sums::kCount == 2)
        Multiplier::template accumulate<typename Sums::template Value<1>>(
            addressOf(stage), weights[1], sums.sums[1]);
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
  if (block.part == 0)
    runChainPart<Config, Multiplier<Config>, Body, 0>(body, chain, block);
  else if constexpr (Config::kParts == 2)
    runChainPart<Config, Multiplier<Config>, Body, 1>(body, chain, block);
}

} // namespace gf
