// A warp's two GEMMs on a tile of a chain. `score` adds left . right to a
// fragment, and `accumulate` adds weights . value to an output's sums.
#pragma once

#include "common/chain_sums.cuh"

namespace gf {

/// For 16-bit matrices, on mma.sync. A fragment of weights is already laid out
/// as its left operand, so it never leaves the registers.
template <class Config>
struct ChainMma {
  using Element = typename Config::Element;
  static constexpr int kBlocks = Config::kRowBlocks;

  template <int kScore>
  __device__ __forceinline__ static void score(unsigned stage,
                                               ChainFragment<Config> &scores) {
    using Left = ChainMatrix<Config, 2 * kScore>;
    using Right = ChainMatrix<Config, 2 * kScore + 1>;
    const unsigned lane = threadIdx.x % 32;
    const unsigned left =
        Left::locate(threadIdx.x / 32 * 16 * kBlocks + lane % 16, lane / 16);
    const unsigned right =
        Right::locate(lane / 16 * 8 + lane % 8, lane / 8 % 2);
#pragma unroll
    for (int chunk = 0; chunk < Left::kPaddedWidth / 8; chunk += 2) {
      unsigned a[kBlocks][4], b[4];
#pragma unroll
      for (int i = 0; i < kBlocks; ++i)
        loadMatrices<false>(sharedBase() + Left::move(left, 16 * i, chunk),
                            a[i]);
#pragma unroll
      for (int column = 0; column < Config::kTileN; column += 16) {
        loadMatrices<false>(stage + Right::move(right, column, chunk), b);
#pragma unroll
        for (int i = 0; i < kBlocks; ++i)
          multiply(scores[i] + column / 2, a[i], b);
      }
    }
  }

  template <class Value>
  __device__ __forceinline__ static void
  accumulate(unsigned stage, const ChainFragment<Config> &weights,
             float (&sums)[kBlocks][128]) {
    const unsigned lane = threadIdx.x % 32;
    const unsigned value = Value::locate(lane % 16, lane / 16);
#pragma unroll
    for (int column = 0; column < Config::kTileN; column += 16) {
      unsigned a[kBlocks][4], b[4];
#pragma unroll
      for (int i = 0; i < kBlocks; ++i)
        packWeights<Element>(weights[i] + column / 2, a[i]);
#pragma unroll
      for (int chunk = 0; chunk < Value::kPaddedWidth / 8; chunk += 2) {
        loadMatrices<true>(stage + Value::move(value, column, chunk), b);
#pragma unroll
        for (int i = 0; i < kBlocks; ++i)
          multiply(sums[i] + 4 * chunk, a[i], b);
      }
    }
  }

private:
  /// acc[16, 16] += a[16, 16] * b[16, 16]
  __device__ __forceinline__ static void
  multiply(float *acc, const unsigned (&a)[4], const unsigned (&b)[4]) {
    auto *halves = reinterpret_cast<float (*)[4]>(acc);
    multiplyFragments<Element>(halves[0], a, b[0], b[1]);
    multiplyFragments<Element>(halves[1], a, b[2], b[3]);
  }
};

/// For f32 matrices, without tensor cores and exact in f32.
template <class Config>
struct ChainFma {
  static constexpr int kRowsHeld = 2 * Config::kRowBlocks;

  template <int kScore>
  __device__ __forceinline__ static void score(unsigned stage,
                                               ChainFragment<Config> &scores) {
    using Left = ChainMatrix<Config, 2 * kScore>;
    using Right = ChainMatrix<Config, 2 * kScore + 1>;
    const unsigned lane = threadIdx.x % 32;
    const unsigned left =
        Left::locate(threadIdx.x / 32 * 8 * kRowsHeld + lane / 4, 0);
#pragma unroll 1
    for (int chunk = 0; chunk < Left::kWidth / 4; ++chunk) {
      unsigned a[kRowsHeld][4], b[4];
#pragma unroll
      for (int r = 0; r < kRowsHeld; ++r)
        loadShared<4>(sharedBase() + Left::move(left, 8 * r, chunk), a[r]);
#pragma unroll
      for (int j = 0; j < Config::kTileN / 4; ++j) {
        const unsigned right = Right::locate(lane % 4 * 2 + j % 2, 0);
        loadShared<4>(stage + Right::move(right, j / 2 * 8, chunk), b);
#pragma unroll
        for (int k = 0; k < 4; ++k)
#pragma unroll
          for (int r = 0; r < kRowsHeld; ++r)
            add(scores[r / 2][j / 2 * 4 + r % 2 * 2 + j % 2],
                __uint_as_float(a[r][k]), b[k]);
      }
    }
  }

  /// Each of a row's four threads in turn hands its weights to the others.
  template <class Value>
  __device__ __forceinline__ static void
  accumulate(unsigned stage, const ChainFragment<Config> &weights,
             float (&sums)[Config::kRowBlocks][128]) {
    const unsigned lane = threadIdx.x % 32;
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
#pragma unroll
      for (int j = 0; j < Config::kTileN / 4; ++j) {
        float a[kRowsHeld];
#pragma unroll
        for (int r = 0; r < kRowsHeld; ++r)
          a[r] = __shfl_sync(kAllLanes,
                             weights[r / 2][j / 2 * 4 + r % 2 * 2 + j % 2],
                             lane / 4 * 4 + owner);
        const unsigned value =
            Value::locate(2 * owner + j % 2, lane % 4 / 2) + lane % 2 * 8;
#pragma unroll
        for (int chunk = 0; chunk < Value::kWidth / 4; chunk += 2) {
          unsigned b[2];
          loadShared<2>(stage + Value::move(value, j / 2 * 8, chunk), b);
#pragma unroll
          for (int i = 0; i < 2 * kRowsHeld; ++i)
            add(sums[i / 4][2 * chunk + i % 4], a[i / 2], b[i % 2]);
        }
      }
    }
  }

private:
  __device__ static void add(float &sum, float a, unsigned b) {
    sum = __fmaf_rn(a, __uint_as_float(b), sum);
  }
};

} // namespace gf
