// Products on CuTe's wgmma atoms, one for each layout that a descriptor can
// name. CuTe places the elements in shared memory and builds the descriptors.
#include <cute/tensor.hpp>

#include <cutlass/arch/barrier.h>

using namespace cute;
using T = bfloat16_t;
using GMMA::Major;

template <class From, class To>
__device__ void stage(From from, To to) {
#pragma unroll 1
  for (int i = threadIdx.x; i < size(to); i += 128)
    to(i) = from(i);
}

// B is 128 wide, so that an MN-major tile spans two of the widest swizzle.
template <class Atom, class LayoutAtom, bool aInRegisters>
__device__ void multiply(const T *a, const T *b, float *c, int n, int k) {
  using TileA = Shape<_64, _64>;
  using TileB = Shape<_128, _64>;
  __shared__ alignas(1024) T storageA[64 * 64], storageB[128 * 64];
  auto sharedA = make_tensor(make_smem_ptr(storageA),
                             tile_to_shape(LayoutAtom{}, TileA{}));
  auto sharedB = make_tensor(make_smem_ptr(storageB),
                             tile_to_shape(LayoutAtom{}, TileB{}));
  auto mma = make_tiled_mma(Atom{});
  auto thread = mma.get_slice(threadIdx.x);
  auto tileC =
      make_tensor(make_gmem_ptr(c + blockIdx.x * 64 * n + blockIdx.y * 128),
                  Shape<_64, _128>{}, make_stride(n, _1{}));
  auto sums = thread.partition_fragment_C(tileC);
  auto fragmentA = thread.partition_fragment_A(sharedA);
  auto fragmentB = thread.partition_fragment_B(sharedB);
  clear(sums);
#pragma unroll 1
  for (int first = 0; first < k; first += 64) {
    stage(make_tensor(a + blockIdx.x * 64 * k + first, TileA{},
                      make_stride(k, _1{})),
          sharedA);
    stage(make_tensor(b + blockIdx.y * 128 * k + first, TileB{},
                      make_stride(k, _1{})),
          sharedB);
    cutlass::arch::fence_view_async_shared();
    __syncthreads();
    if constexpr (aInRegisters)
      copy(thread.partition_A(sharedA), fragmentA);
    warpgroup_fence_operand(sums);
    warpgroup_arrive();
    gemm(mma, fragmentA, fragmentB, sums);
    warpgroup_commit_batch();
    warpgroup_wait<0>();
    warpgroup_fence_operand(sums);
    __syncthreads();
  }
  copy(sums, thread.partition_C(tileC));
}

template <Major major>
using FromShared = SM90_64x128x16_F32BF16BF16_SS<major, major>;
using FromRegisters = SM90_64x128x16_F32BF16BF16_RS<Major::K, Major::K>;

#define PRODUCT(name, Atom, Layout)                                            \
  extern "C" __global__ void name(const T *a, const T *b, float *c, int m,     \
                                  int n, int k) {                              \
    multiply<Atom, GMMA::Layout<T>, is_same_v<Atom, FromRegisters>>(a, b, c,   \
                                                                    n, k);     \
  }

// witness: kMajorPlain bf16 f32 k k 64 128 64 128 0 pointers
PRODUCT(kMajorPlain, FromShared<Major::K>, Layout_K_INTER_Atom)
// witness: kMajorSwizzle32 bf16 f32 k k 64 128 64 128 0 pointers
PRODUCT(kMajorSwizzle32, FromShared<Major::K>, Layout_K_SW32_Atom)
// witness: kMajorSwizzle64 bf16 f32 k k 64 128 64 128 0 pointers
PRODUCT(kMajorSwizzle64, FromShared<Major::K>, Layout_K_SW64_Atom)
// witness: kMajorSwizzle128 bf16 f32 k k 64 128 64 128 0 pointers
PRODUCT(kMajorSwizzle128, FromShared<Major::K>, Layout_K_SW128_Atom)
// witness: mnMajorPlain bf16 f32 k k 64 128 64 128 0 pointers
PRODUCT(mnMajorPlain, FromShared<Major::MN>, Layout_MN_INTER_Atom)
// witness: mnMajorSwizzle32 bf16 f32 k k 64 128 64 128 0 pointers
PRODUCT(mnMajorSwizzle32, FromShared<Major::MN>, Layout_MN_SW32_Atom)
// witness: mnMajorSwizzle64 bf16 f32 k k 64 128 64 128 0 pointers
PRODUCT(mnMajorSwizzle64, FromShared<Major::MN>, Layout_MN_SW64_Atom)
// witness: mnMajorSwizzle128 bf16 f32 k k 64 128 64 128 0 pointers
PRODUCT(mnMajorSwizzle128, FromShared<Major::MN>, Layout_MN_SW128_Atom)
// witness: aInRegisters bf16 f32 k k 64 128 64 128 0 pointers
PRODUCT(aInRegisters, FromRegisters, Layout_K_SW128_Atom)
