// A GEMM with one block for each tile, fed by a ring of cp.async stages.
//
// A `Multiplier` holds a thread's accumulators. It has
// `swizzleFor(kContiguous)`, a main loop `accumulate(pipeline)`, and
// `stage<kRows>(address, firstRow)`, which writes those of its accumulators
// that lie in the given rows for the epilogue.
#pragma once

#include "common/gemm_decoder.cuh"
#include "common/gemm_epilogue.cuh"

namespace gf {

/// Streams one term's tiles through shared memory. Stages past the end of K
/// are filled with zeros, so the main loop has no special last step.
template <class Config, class Multiplier, class Spec, class Body>
class Pipeline {
  template <class Operand>
  static constexpr Swizzle kSwizzle =
      Multiplier::swizzleFor(Operand::kKContiguous);
  template <class Operand>
  using Loader =
      OperandFiller<Config, Spec, Operand, kSwizzle<Operand>, Config::kThreads>;
  using A = typename Spec::A;
  using B = typename Spec::B;
  static constexpr unsigned kStage = kStageBytes<Config>;
  static constexpr unsigned kLastStage = (Config::kStages - 1) * kStage;

public:
  using TileA = OperandTile<Config, A, kSwizzle<A>>;
  using TileB = OperandTile<Config, B, kSwizzle<B>>;

  /// Starts to fill every stage but the last.
  __device__ Pipeline(const Body &body, const Term<Config, Spec> &term,
                      const Tile &tile, Interval alongK)
      : body(body), a(body, term, tile, alongK, threadIdx.x),
        b(body, term, tile, alongK, threadIdx.x),
        lengthOfK(alongK.end - alongK.begin) {
#pragma unroll 1
    for (freed = 0; freed < kLastStage; freed += kStage)
      refill();
  }

  __device__ int tiles() const { return (lengthOfK - 1) / Config::kTileK + 1; }

  /// Waits for the next stage and gives its address. The caller has done
  /// reading the one before, which is now free.
  __device__ unsigned nextStage() {
    awaitCopies<Config::kStages - 2>();
    __syncthreads();
    freed = current;
    current = current == kLastStage ? 0 : current + kStage;
    return sharedBase() + current;
  }

  /// Starts to fill the free stage. Called once after each `nextStage`.
  __device__ void refill() {
    a.copy(body, sharedBase() + freed);
    b.copy(body, sharedBase() + freed);
    commitCopies();
    a.advance(body);
    b.advance(body);
  }

private:
  const Body &body;
  Loader<A> a;
  Loader<B> b;
  int lengthOfK;
  unsigned current = kLastStage, freed;
};

template <class Config, class Multiplier, class Spec, class Body>
__device__ inline void addTerm(Multiplier &multiplier, const Body &body,
                               const Term<Config, Spec> &term,
                               const Tile &tile) {
  const Interval alongK = rangeOfK<Config>(tile, term.k);
  if (alongK.begin >= alongK.end)
    return;
  Pipeline<Config, Multiplier, Spec, Body> pipeline(body, term, tile, alongK);
  multiplier.accumulate(pipeline);
  // The next term, or the epilogue, takes over the stages.
  awaitCopies<0>();
  __syncthreads();
}

template <class Config, class Multiplier, class Body, class... Terms>
__device__ inline void pipelinedGemm(const Body &body, int rows,
                                     const Terms &...terms) {
  using Finisher = Epilogue<Config, Config::kThreads>;
  Tile tile;
  if (!TileSchedule<Config>(body, rows).find(body, blockIdx.x, tile))
    return;
  Finisher::prefetch(body, tile, threadIdx.x);
  Multiplier multiplier(tile.initialValue());
  (addTerm(multiplier, body, terms, tile), ...);

  constexpr int kCapacity =
      Config::kStages * kStageBytes<Config> / (Config::kTileN * 4);
  constexpr int kRows =
      kCapacity < Config::kTileM ? Config::kTileM / 2 : Config::kTileM;
  static_assert(kRows <= kCapacity);
#pragma unroll 1
  for (int row = 0; row < Config::kTileM; row += kRows) {
    if (row > 0)
      __syncthreads();
    multiplier.template stage<kRows>(sharedBase(), row);
    __syncthreads();
    Finisher::template finish<kRows>(body, tile, row, sharedBase(),
                                     threadIdx.x);
  }
}

} // namespace gf
