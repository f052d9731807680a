// The instructions of sm_80 that GEMMs use and CUDA C++ does not spell.
// Shared memory is addressed by 32-bit numbers throughout.
#pragma once

#include "common/numeric.cuh"

namespace gf {

constexpr unsigned kAllLanes = 0xffffffffU;

/// Where the block's dynamic shared memory starts.
__device__ inline unsigned sharedBase() {
  extern __shared__ __align__(1024) char gemmShared[];
  return static_cast<unsigned>(__cvta_generic_to_shared(gemmShared));
}

/// A value that every lane has. ptxas then keeps it in a uniform register, and
/// does not work it out again inside a loop.
__device__ inline unsigned uniform(unsigned value) {
  return __shfl_sync(kAllLanes, value, 0);
}

__device__ inline void prefetchToL2(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Loads `kCount` (1, 2 or 4) consecutive words.
template <int kCount>
__device__ inline void loadShared(unsigned address, unsigned *words) {
  if constexpr (kCount == 4)
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]),
                   "=r"(words[3])
                 : "r"(address));
  else if constexpr (kCount == 2)
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "r"(address));
  else
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(words[0]) : "r"(address));
}

__device__ inline void storeShared(unsigned address, float x, float y) {
  asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(x),
               "f"(y));
}

__device__ inline void storeShared(unsigned address,
                                   const unsigned (&words)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

/// Starts to copy 16 bytes, or to write zeros without touching `source`.
__device__ inline void copyOrZeroAsync(unsigned target, const void *source,
                                       bool copies) {
  asm volatile("{\n"
               ".reg .pred ignore;\n"
               "setp.eq.u32 ignore, %2, 0;\n"
               "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, ignore;\n"
               "}" ::"r"(target),
               "l"(source), "r"(static_cast<unsigned>(copies)));
}

/// Starts to write `kBytes` (4, 8 or 16): `bytes` from `source`, then zeros.
template <int kBytes>
__device__ inline void copyPrefixAsync(unsigned target, const void *source,
                                       int bytes) {
  if constexpr (kBytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target),
                 "l"(source), "r"(bytes));
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(target),
                 "l"(source), "n"(kBytes), "r"(bytes));
}

__device__ inline void commitCopies() {
  asm volatile("cp.async.commit_group;");
}

/// Waits for all of this thread's groups of copies but the latest `kPending`.
template <int kPending>
__device__ inline void awaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Loads four matrices of 8 rows of 16 bytes. Lane l names row l % 8 of
/// matrix l / 8.
template <bool kTranspose>
__device__ inline void loadMatrices(unsigned address, unsigned (&words)[4]) {
  if constexpr (kTranspose)
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
        : "r"(address));
  else
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
        : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
        : "r"(address));
}

__device__ inline unsigned roundToTf32(unsigned bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

/// acc[16, 8] += a[16, k] * b[k, 8], for 32 bytes of k. `float` means tf32.
template <class T>
__device__ void multiplyFragments(float (&acc)[4], const unsigned (&a)[4],
                                  unsigned b0, unsigned b1);

#define GF_DEFINE_MMA(TYPE, SHAPE, NAME)                                       \
  template <>                                                                  \
  __device__ inline void multiplyFragments<TYPE>(                              \
      float (&acc)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {     \
    asm volatile(                                                              \
        "mma.sync.aligned." SHAPE ".row.col.f32." NAME "." NAME ".f32 "        \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"      \
        : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])               \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));       \
  }
GF_DEFINE_MMA(bf16, "m16n8k16", "bf16")
GF_DEFINE_MMA(f16, "m16n8k16", "f16")
GF_DEFINE_MMA(float, "m16n8k8", "tf32")
#undef GF_DEFINE_MMA

} // namespace gf
