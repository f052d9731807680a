// The tensor-core GEMM of sm_80 and every later GPU: mma.sync on fragments
// that are loaded one step ahead of their use. f32 operands round to tf32.
#pragma once

#include "sm80/gemm_pipeline.cuh"

namespace gf {

template <class Config>
class MmaMultiplier {
  using Element = typename Config::Element;
  static constexpr bool kTf32 = sizeof(Element) == 4;
  static constexpr int kWarpsN = Config::kThreads / 64;
  static constexpr int kWarpRows = Config::kTileM / 2;
  static constexpr int kWarpColumns = Config::kTileN / kWarpsN;
  static constexpr int kStepK = 32 / sizeof(Element);
  static constexpr int kSteps = Config::kTileK / kStepK;
  static_assert(kSteps % 2 == 0, "the two sets of fragments alternate");

  /// One step's operands, in blocks of 16 along M or N.
  struct Fragments {
    unsigned a[kWarpRows / 16][4], b[kWarpColumns / 16][4];
  };

  /// Reads blocks of 2 x 2 matrices, each 8 along the outer axis and half a
  /// step along K. mma.sync wants A's listed outer first and B's K first.
  template <class Layout, bool kOuterFirst>
  class BlockReader {
    /// ldmatrix cannot transpose 32-bit elements.
    static constexpr bool kByWords = kTf32 && !Layout::kKContiguous;

  public:
    __device__ explicit BlockReader(unsigned outer) {
      const unsigned lane = threadIdx.x % 32;
      if constexpr (kByWords)
        offset = Layout::locate(outer + lane / 4, lane % 4);
      else if constexpr (Layout::kKContiguous)
        offset = Layout::locate(outer + outerOf(lane / 8) + lane % 8,
                                offsetInK(lane / 8));
      else
        offset = Layout::locate(outer + outerOf(lane / 8),
                                offsetInK(lane / 8) + lane % 8);
    }

    template <int kBlocks>
    __device__ void read(unsigned stage, int step,
                         unsigned (&blocks)[kBlocks][4]) const {
#pragma unroll
      for (int i = 0; i < kBlocks; ++i)
        readBlock(stage, i * 16, step * kStepK, blocks[i]);
    }

  private:
    __device__ static unsigned outerOf(unsigned matrix) {
      return (kOuterFirst ? matrix % 2 : matrix / 2) * 8;
    }
    __device__ static unsigned offsetInK(unsigned matrix) {
      return (kOuterFirst ? matrix / 2 : matrix % 2) * (kStepK / 2);
    }

    __device__ void readBlock(unsigned stage, int outer, int k,
                              unsigned (&words)[4]) const {
      if constexpr (!kByWords)
        loadMatrices<!Layout::kKContiguous>(
            stage + Layout::move(offset, outer, k), words);
      if constexpr (kTf32) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if constexpr (kByWords)
            loadShared<1>(stage + Layout::move(offset, outer + outerOf(i),
                                               k + offsetInK(i)),
                          words + i);
          words[i] = roundToTf32(words[i]);
        }
      }
    }

    unsigned offset;
  };

public:
  __device__ static constexpr Swizzle swizzleFor(bool kContiguous) {
    return kTf32 && !kContiguous ? Swizzle::Pairs : Swizzle::Matrices;
  }

  __device__ explicit MmaMultiplier(float initial) {
#pragma unroll
    for (auto &row : acc)
#pragma unroll
      for (auto &block : row)
        block[0] = block[1] = block[2] = block[3] = initial;
  }

  template <class Source>
  __device__ void accumulate(Source &pipeline) {
    const BlockReader<typename Source::TileA, true> a(warpRow());
    const BlockReader<typename Source::TileB, false> b(warpColumn());
    Fragments fragments[2];
    unsigned stage = pipeline.nextStage();
    a.read(stage, 0, fragments[0].a);
    b.read(stage, 0, fragments[0].b);
    int tilesLeft = pipeline.tiles();
#pragma unroll 1
    do {
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int next = (step + 1) % kSteps;
        if (next == 0)
          stage = pipeline.nextStage();
        a.read(stage, next, fragments[next % 2].a);
        b.read(stage, next, fragments[next % 2].b);
        if (step == 0)
          pipeline.refill();
        multiply(fragments[step % 2]);
      }
    } while (--tilesLeft > 0);
  }

  template <int kRows>
  __device__ void stage(unsigned address, int firstRow) const {
    if (warpRow() / kRows * kRows != firstRow)
      return;
    const unsigned lane = threadIdx.x % 32;
    const unsigned offset = stagedOffset<Config>(warpRow() % kRows + lane / 4,
                                                 warpColumn() + lane % 4 * 2);
#pragma unroll
    for (int i = 0; i < kWarpRows / 8; ++i)
#pragma unroll
      for (int j = 0; j < kWarpColumns / 8; ++j)
        storeShared(address + moveStaged<Config>(offset, i * 8, j * 8),
                    acc[i / 2][j][i % 2 * 2], acc[i / 2][j][i % 2 * 2 + 1]);
  }

private:
  __device__ static unsigned warpRow() {
    return threadIdx.x / 32 / kWarpsN * kWarpRows;
  }
  __device__ static unsigned warpColumn() {
    return threadIdx.x / 32 % kWarpsN * kWarpColumns;
  }

  __device__ void multiply(const Fragments &fragments) {
    constexpr int kBlocksM = kWarpRows / 16;
#pragma unroll
    for (int j = 0; j < kWarpColumns / 8; ++j) {
      const unsigned *b = fragments.b[j / 2] + j % 2 * 2;
#pragma unroll
      for (int n = 0; n < kBlocksM; ++n) {
        // Back and forth, so each instruction reuses an operand of the last.
        const int i = j % 2 == 0 ? n : kBlocksM - 1 - n;
        multiplyFragments<Element>(acc[i][j], fragments.a[i], b[0], b[1]);
      }
    }
  }

  float acc[kWarpRows / 16][kWarpColumns / 8][4];
};

template <class Config, class Body, class... Terms>
__device__ inline void mmaGemm(const Body &body, int rows,
                               const Terms &...terms) {
  pipelinedGemm<Config, MmaMultiplier<Config>>(body, rows, terms...);
}

} // namespace gf
