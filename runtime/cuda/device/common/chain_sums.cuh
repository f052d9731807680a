// A chain's arithmetic between its GEMMs and after them.
//
// A warp holds `kRowBlocks` blocks of 16 rows, as the tensor cores lay them
// out: a thread's element 4j + 2h + c of a block is in row 8h + lane / 4, and
// in column 8j + 2 (lane % 4) + c.
#pragma once

#include "common/access.cuh"
#include "common/chain_tiles.cuh"

namespace gf {

/// A thread's share of a tile of scores or weights.
template <class Config>
using ChainFragment = float[Config::kRowBlocks][Config::kTileN / 2];

/// Rounds 16 columns of a block of weights to the left operand of a GEMM.
template <class Element>
__device__ __forceinline__ void packWeights(const float *weights,
                                            unsigned (&words)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    words[i] = packPair<Element>(weights[2 * i], weights[2 * i + 1]);
}

/// The running sums of the outputs that part `kPart` of the blocks computes.
template <class Config, class Body, int kPart>
class ChainSums {
  static constexpr int kRowsHeld = 2 * Config::kRowBlocks;
  static constexpr int kHeld = Config::kTileN / 2;
  static constexpr int kResults = Config::kSoftmax ? 2 : Config::kOutputs;

public:
  static constexpr int kCount = Config::kOutputs / Config::kParts;
  template <int kOutput>
  using Value = ChainMatrix<Config, 2 * Config::kScores + kPart + kOutput>;
  using Scores = ChainFragment<Config>[Config::kScores];
  using Weights = ChainFragment<Config>[kResults];

  /// Room for the widest output. What is never used takes no register.
  float sums[kCount][Config::kRowBlocks][128];

  __device__ __forceinline__ ChainSums(const Body &body,
                                       const ChainArguments<Config> &chain,
                                       const ChainBlock<Config> &block,
                                       unsigned warp)
      : body(body), chain(chain), block(block),
        firstRow(warp * 16 * Config::kRowBlocks + threadIdx.x % 32 / 4) {
#pragma unroll
    for (int r = 0; r < kRowsHeld; ++r) {
      largest[r] = -kLargestFloat;
      total[r] = 0.0F;
      updateRow(r, [](float) { return 0.0F; });
    }
  }

  __device__ __forceinline__ void beginRepeat(int next) {
    repeat = next;
#pragma unroll
    for (int r = 0; r < kRowsHeld; ++r)
      rows[r] =
          body.loadRow(block.batch, repeat, block.clampRow(firstRow + 8 * r));
  }

  /// Leaves output u's weights in `weights[kPart + u]`, for the tile that
  /// starts at column `first`.
  __device__ __forceinline__ void
  weigh(int first, int stage, const Scores &scores, Weights &weights) {
    const int columns = int(chain.n) - first;
#pragma unroll
    for (int j = 0; j < Config::kTileN / 4; ++j) {
      const int inTile = columnOf(j / 2 * 4 + j % 2);
      const auto loaded = StagedColumns<Config, Body>::read(stage, inTile);
#pragma unroll
      for (int r = 0; r < kRowsHeld; ++r) {
        const int i = j / 2 * 4 + r % 2 * 2 + j % 2, row = firstRow + 8 * r;
        float given[Config::kScores], results[kResults] = {};
#pragma unroll
        for (int t = 0; t < Config::kScores; ++t)
          given[t] = scores[t][r / 2][i];
        // Past an edge the Body computes the last element again, from a score
        // of 0. Only a check could tell.
        if (!Config::kChecksScores || (inTile < columns && row < block.rows))
          body.weights(block.batch, repeat, block.clampRow(row),
                       first + min(inTile, columns - 1), rows[r], loaded, given,
                       results);
#pragma unroll
        for (int u = 0; u < kResults; ++u)
          weights[u][r / 2][i] =
              Config::kSoftmax || inTile < columns ? results[u] : 0.0F;
      }
    }
    if constexpr (Config::kSoftmax) {
      if (columns < Config::kTileN)
        dropColumnsFrom(columns, weights[0]);
      exponentiate(weights[0], weights[1], columns);
    }
  }

  __device__ __forceinline__ void store() {
    ChainSources<Config> sources;
    body.start(block.batch, 0, sources.starts);
#pragma unroll
    for (int r = 0; r < kRowsHeld; ++r) {
      const int64 row = block.batch * chain.m + block.row + firstRow + 8 * r;
      const bool exists = firstRow + 8 * r < block.rows;
      if constexpr (Config::kSoftmax) {
        total[r] += __shfl_xor_sync(kAllLanes, total[r], 1);
        total[r] += __shfl_xor_sync(kAllLanes, total[r], 2);
        const float scale = chain.n == 0 ? 1.0F : divide(1.0F, total[r]);
        updateRow(r, [&](float sum) { return mul(sum, scale); });
        if (exists && threadIdx.x % 4 == 0) {
          chain.largest[row] = largest[r];
          chain.total[row] = total[r];
        }
      }
      if (exists)
        storeRow(r, sources.starts + Config::kMatrices + 2 * kPart);
    }
  }

private:
  __device__ static int columnOf(int i) {
    return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
  }

  template <int kOutput = 0, class Update>
  __device__ __forceinline__ void updateRow(int r, const Update &update) {
#pragma unroll
    for (int j = 0; j < Value<kOutput>::kPaddedWidth / 4; ++j) {
      float &sum = sums[kOutput][r / 2][j / 2 * 4 + r % 2 * 2 + j % 2];
      sum = update(sum);
    }
    if constexpr (kOutput + 1 < kCount)
      updateRow<kOutput + 1>(r, update);
  }

  __device__ __forceinline__ static void
  dropColumnsFrom(int columns, ChainFragment<Config> &logits) {
#pragma unroll
    for (int b = 0; b < Config::kRowBlocks; ++b)
#pragma unroll
      for (int i = 0; i < kHeld; ++i)
        if (columnOf(i) >= columns)
          logits[b][i] = -infinity();
  }

  /// One step of the online softmax. As in `Softmax`, the maximum stays finite.
  /// Each of a row's four threads keeps its own share of the total.
  __device__ __forceinline__ void
  exponentiate(ChainFragment<Config> &logits,
               const ChainFragment<Config> &factors, int columns) {
#pragma unroll
    for (int r = 0; r < kRowsHeld; ++r) {
      float next = largest[r];
#pragma unroll
      for (int j = 0; j < kHeld / 2; ++j)
        next = fmaxf(next, logits[r / 2][j / 2 * 4 + r % 2 * 2 + j % 2]);
      next = fmaxf(next, __shfl_xor_sync(kAllLanes, next, 1));
      next = fmaxf(next, __shfl_xor_sync(kAllLanes, next, 2));
      next = fminf(next, kLargestFloat);
      const float scale = fastExp(largest[r] - next);
      largest[r] = next;
      total[r] = mul(total[r], scale);
      updateRow(r, [&](float sum) { return mul(sum, scale); });
#pragma unroll
      for (int j = 0; j < kHeld / 2; ++j) {
        const int i = j / 2 * 4 + r % 2 * 2 + j % 2;
        float &weight = logits[r / 2][i];
        weight = fastExp(weight - next);
        total[r] += weight;
        if constexpr (Config::kHasFactor)
          weight = columnOf(i) < columns ? mul(weight, factors[r / 2][i]) : 0;
      }
    }
  }

  template <int kOutput = 0>
  __device__ __forceinline__ void storeRow(int r,
                                           const long long *layout) const {
    constexpr int kWidth = Value<kOutput>::kWidth;
    const int64 first = layout[0] + (block.row + firstRow + 8 * r) * layout[1];
    void *output = chain.outputs[kPart + kOutput];
#pragma unroll
    for (int j = 0; j < kWidth / 8; ++j) {
      const float *pair = sums[kOutput][r / 2] + 4 * j + r % 2 * 2;
      const int64 offset = first + columnOf(0) + 8 * j;
      if constexpr (Config::kIsWide[kPart + kOutput])
        storeRun<2>(static_cast<float *>(output) + offset, {pair[0], pair[1]});
      else
        storeRun<2>(static_cast<typename Config::Element *>(output) + offset,
                    {pair[0], pair[1]});
    }
    if constexpr (kOutput + 1 < kCount)
      storeRow<kOutput + 1>(r, layout + 2);
  }

  const Body &body;
  const ChainArguments<Config> &chain;
  const ChainBlock<Config> &block;
  int firstRow, repeat = 0;
  typename Body::Row rows[kRowsHeld];
  float largest[kRowsHeld], total[kRowsHeld];
};

} // namespace gf
