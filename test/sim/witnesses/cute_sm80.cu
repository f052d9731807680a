// Products on CuTe's sm_80 atoms. Every index here comes from CuTe's layouts.
#include <cute/tensor.hpp>

using namespace cute;

// Fragments go straight from global memory to mma.sync, so a right answer means
// that the simulator places each element where CuTe's thread-value layouts do.
template <class Atom, class T>
__device__ void multiplyFragments(const T *a, const T *b, float *c, int n,
                                  int k) {
  auto mma = make_tiled_mma(Atom{});
  auto thread = mma.get_slice(threadIdx.x);
  auto depth = tile_size<2>(mma);
  auto tileC =
      make_tensor(make_gmem_ptr(c + blockIdx.x * 16 * n + blockIdx.y * 8),
                  Shape<_16, _8>{}, make_stride(n, _1{}));
  auto sums = thread.partition_fragment_C(tileC);
  clear(sums);
#pragma unroll 1
  for (int first = 0; first < k; first += depth) {
    auto tileA = make_tensor(make_gmem_ptr(a + blockIdx.x * 16 * k + first),
                             make_shape(_16{}, depth), make_stride(k, _1{}));
    auto tileB = make_tensor(make_gmem_ptr(b + blockIdx.y * 8 * k + first),
                             make_shape(_8{}, depth), make_stride(k, _1{}));
    auto fragmentA = thread.partition_fragment_A(tileA);
    auto fragmentB = thread.partition_fragment_B(tileB);
    copy(thread.partition_A(tileA), fragmentA);
    copy(thread.partition_B(tileB), fragmentB);
    gemm(mma, fragmentA, fragmentB, sums);
  }
  copy(sums, thread.partition_C(tileC));
}

#define FRAGMENTS(name, Atom, T)                                               \
  extern "C" __global__ void name(const T *a, const T *b, float *c, int m,     \
                                  int n, int k) {                              \
    multiplyFragments<Atom>(a, b, c, n, k);                                    \
  }

// witness: fragmentsBf16 bf16 f32 k k 16 8 16 32 0 pointers
FRAGMENTS(fragmentsBf16, SM80_16x8x16_F32BF16BF16F32_TN, bfloat16_t)
// witness: fragmentsF16 f16 f32 k k 16 8 16 32 0 pointers
FRAGMENTS(fragmentsF16, SM80_16x8x16_F32F16F16F32_TN, half_t)
// witness: fragmentsTf32 tf32 f32 k k 16 8 8 32 0 pointers
FRAGMENTS(fragmentsTf32, SM80_16x8x8_F32TF32TF32F32_TN, tfloat32_t)

// cp.async into swizzled tiles, then ldmatrix for A and ldmatrix.trans for B.
// witness: staged bf16 f32 k mn 64 64 64 128 0 pointers
extern "C" __global__ void staged(const bfloat16_t *a, const bfloat16_t *b,
                                  float *c, int m, int n, int k) {
  using T = bfloat16_t;
  using Tile = Shape<_64, _64>;
  __shared__ alignas(128) T storageA[64 * 64], storageB[64 * 64];
  auto sharedA = make_tensor(
      make_smem_ptr(storageA),
      composition(Swizzle<3, 3, 3>{}, Layout<Tile, Stride<_64, _1>>{}));
  auto sharedB = make_tensor(
      make_smem_ptr(storageB),
      composition(Swizzle<3, 3, 3>{}, Layout<Tile, Stride<_1, _64>>{}));

  using Fetch = Copy_Atom<SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>, T>;
  auto fetchA =
      make_tiled_copy(Fetch{}, Layout<Shape<_16, _8>, Stride<_8, _1>>{},
                      Layout<Shape<_1, _8>>{});
  auto fetchB = make_tiled_copy(Fetch{}, Layout<Shape<_8, _16>>{},
                                Layout<Shape<_8, _1>>{});
  auto mma =
      make_tiled_mma(SM80_16x8x16_F32BF16BF16F32_TN{}, Layout<Shape<_2, _2>>{},
                     cute::Tile<_32, _32, _16>{});
  auto loadA = make_tiled_copy_A(Copy_Atom<SM75_U32x4_LDSM_N, T>{}, mma);
  auto loadB = make_tiled_copy_B(Copy_Atom<SM75_U16x8_LDSM_T, T>{}, mma);

  auto thread = mma.get_slice(threadIdx.x);
  auto tileC =
      make_tensor(make_gmem_ptr(c + blockIdx.x * 64 * n + blockIdx.y * 64),
                  Tile{}, make_stride(n, _1{}));
  auto sums = thread.partition_fragment_C(tileC);
  auto fragmentA = thread.partition_fragment_A(sharedA);
  auto fragmentB = thread.partition_fragment_B(sharedB);
  auto fetch = [](auto tiled, auto from, auto to) {
    auto own = tiled.get_slice(threadIdx.x);
    copy(tiled, own.partition_S(from), own.partition_D(to));
  };
  auto load = [](auto tiled, auto from, auto &to) {
    auto own = tiled.get_slice(threadIdx.x);
    copy(tiled, own.partition_S(from), own.retile_D(to));
  };
  clear(sums);
#pragma unroll 1
  for (int first = 0; first < k; first += 64) {
    fetch(fetchA,
          make_tensor(make_gmem_ptr(a + blockIdx.x * 64 * k + first), Tile{},
                      make_stride(k, _1{})),
          sharedA);
    fetch(fetchB,
          make_tensor(make_gmem_ptr(b + first * n + blockIdx.y * 64), Tile{},
                      make_stride(_1{}, n)),
          sharedB);
    cp_async_fence();
    cp_async_wait<0>();
    __syncthreads();
    load(loadA, sharedA, fragmentA);
    load(loadB, sharedB, fragmentB);
    gemm(mma, fragmentA, fragmentB, sums);
    __syncthreads();
  }
  copy(sums, thread.partition_C(tileC));
}
