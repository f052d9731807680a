// The GEMM without tensor cores, exact in f32. The block's 16 x 16 threads
// each hold 4 x 4 accumulators in every 64 x 64 square of the tile.
#pragma once

#include "sm80/gemm_pipeline.cuh"

namespace gf {

template <class Config>
class FmaMultiplier {
  using Element = typename Config::Element;
  static constexpr int kRowsHeld = Config::kTileM / 16;
  static constexpr int kColumnsHeld = Config::kTileN / 16;
  static_assert(Config::kThreads == 256);

public:
  __device__ static constexpr Swizzle swizzleFor(bool kContiguous) {
    return kContiguous ? Swizzle::Quads : Swizzle::None;
  }

  __device__ explicit FmaMultiplier(float initial) {
#pragma unroll
    for (auto &row : acc)
#pragma unroll
      for (float &sum : row)
        sum = initial;
  }

  template <class Source>
  __device__ void accumulate(Source &pipeline) {
#pragma unroll 1
    for (int tilesLeft = pipeline.tiles(); tilesLeft > 0; --tilesLeft) {
      const unsigned stage = pipeline.nextStage();
      pipeline.refill();
#pragma unroll 1
      for (int k = 0; k < Config::kTileK; k += 4) {
        float a[kRowsHeld][4], b[kColumnsHeld][4];
        read<typename Source::TileA>(stage, threadRow(), k, a);
        read<typename Source::TileB>(stage, threadColumn(), k, b);
        multiply(a, b);
      }
    }
  }

  template <int kRows>
  __device__ void stage(unsigned address, int /*firstRow*/) const {
    static_assert(kRows == Config::kTileM);
#pragma unroll
    for (int i = 0; i < kRowsHeld; ++i) {
      const unsigned offset =
          stagedOffset<Config>(threadRow() + i % 4, threadColumn());
#pragma unroll
      for (int j = 0; j < kColumnsHeld; j += 4)
        storeShared(
            address + moveStaged<Config>(offset, i / 4 * 64, j / 4 * 64),
            {__float_as_uint(acc[i][j]), __float_as_uint(acc[i][j + 1]),
             __float_as_uint(acc[i][j + 2]), __float_as_uint(acc[i][j + 3])});
    }
  }

private:
  // A warp is 4 threads tall and 8 wide.
  __device__ static unsigned threadRow() {
    return (threadIdx.x / 64 * 4 + threadIdx.x / 8 % 4) * 4;
  }
  __device__ static unsigned threadColumn() {
    return (threadIdx.x / 32 % 2 * 8 + threadIdx.x % 8) * 4;
  }

  __device__ static void readFour(unsigned address, float (&values)[4]) {
    unsigned words[sizeof(Element)];
    loadShared<sizeof(Element)>(address, words);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (sizeof(Element) == 4)
        values[i] = __uint_as_float(words[i]);
      else
        values[i] = widen(
            Element{static_cast<unsigned short>(words[i / 2] >> i % 2 * 16)});
    }
  }

  /// Reads 4 of K for each row or column held, along the contiguous axis.
  template <class Layout, int kHeld>
  __device__ static void read(unsigned stage, unsigned outer, unsigned k,
                              float (&values)[kHeld][4]) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const unsigned square =
          Layout::move(Layout::locate(outer + i / 4 * 64, 0), 0, k);
      float four[4];
      readFour(stage + square + i % 4 * Layout::kPitch, four);
#pragma unroll
      for (int j = 0; j < 4; ++j)
        (Layout::kKContiguous ? values[i][j] : values[i / 4 * 4 + j][i % 4]) =
            four[j];
    }
  }

  __device__ void multiply(const float (&a)[kRowsHeld][4],
                           const float (&b)[kColumnsHeld][4]) {
#pragma unroll
    for (int k = 0; k < 4; ++k)
#pragma unroll
      for (int i = 0; i < kRowsHeld; ++i)
#pragma unroll
        for (int j = 0; j < kColumnsHeld; ++j)
          acc[i][j] = __fmaf_rn(a[i][k], b[j][k], acc[i][j]);
  }

  float acc[kRowsHeld][kColumnsHeld];
};

template <class Config, class Body, class... Terms>
__device__ inline void fmaGemm(const Body &body, int rows,
                               const Terms &...terms) {
  pipelinedGemm<Config, FmaMultiplier<Config>>(body, rows, terms...);
}

} // namespace gf
