// The tensor core instructions of sm_90a.
#pragma once

#include "common/numeric.cuh"

namespace gf {

__device__ inline void beginWgmmas() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void commitWgmmas() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits for all of this warp's groups of wgmma but the latest `kPending`.
template <int kPending>
__device__ inline void awaitWgmmas() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving a use of `value` across the fences and waits
/// above, which do not name the registers that they protect.
__device__ inline void pinRegister(float &value) {
  asm volatile("" : "+f"(value)::"memory");
}
__device__ inline void pinRegister(unsigned &value) {
  asm volatile("" : "+r"(value)::"memory");
}

/// acc[64, kColumns] += a[64, 16] * b[16, kColumns], started by a warpgroup.
/// `a` and `b` describe shared memory; a transposed one has k across its rows.
/// Unless it `adds`, the accumulators start from zero. `addFromRegisters` takes
/// `a` as mma.sync does, and a transposed `b`.
template <class T, int kColumns>
struct Wgmma;

#define GF_SUMS_4(I)                                                           \
  "+f"(acc[I]), "+f"(acc[I + 1]), "+f"(acc[I + 2]), "+f"(acc[I + 3])
#define GF_SUMS_16(I)                                                          \
  GF_SUMS_4(I), GF_SUMS_4(I + 4), GF_SUMS_4(I + 8), GF_SUMS_4(I + 12)
#define GF_ACC_32 GF_SUMS_16(0)
#define GF_ACC_64 GF_ACC_32, GF_SUMS_16(16)
#define GF_ACC_128 GF_ACC_64, GF_SUMS_16(32), GF_SUMS_16(48)
#define GF_ACC_192 GF_ACC_128, GF_SUMS_16(64), GF_SUMS_16(80)
#define GF_ACC_256 GF_ACC_192, GF_SUMS_16(96), GF_SUMS_16(112)
#define GF_NAMES_32                                                            \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, "                         \
  "%12, %13, %14, %15"
#define GF_NAMES_64                                                            \
  GF_NAMES_32 ", "                                                             \
              "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, "   \
              "%28, %29, %30, %31"
#define GF_NAMES_128                                                           \
  GF_NAMES_64 ", "                                                             \
              "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, "   \
              "%44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, "   \
              "%56, %57, %58, %59, %60, %61, %62, %63"
#define GF_NAMES_192                                                           \
  GF_NAMES_128 ", "                                                            \
               "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, "  \
               "%76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, %87, "  \
               "%88, %89, %90, %91, %92, %93, %94, %95"
#define GF_NAMES_256                                                           \
  GF_NAMES_192                                                                 \
  ", "                                                                         \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, "       \
  "%108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, "         \
  "%119, %120, %121, %122, %123, %124, %125, %126, %127"
#define GF_DEFINE_WGMMA(TYPE, COLUMNS, MATRICES, ADDS, TRANSPOSES, FRAGMENT)   \
  template <>                                                                  \
  struct Wgmma<TYPE, COLUMNS> {                                                \
    template <int kTransposeA, int kTransposeB>                                \
    __device__ static void start(float (&acc)[COLUMNS / 2],                    \
                                 unsigned long long a, unsigned long long b,   \
                                 unsigned adds) {                              \
      asm volatile("{\n"                                                       \
                   ".reg .pred adds;\n"                                        \
                   "setp.ne.u32 adds, " ADDS ", 0;\n"                          \
                   "wgmma.mma_async.sync.aligned.m64n" #COLUMNS                \
                   "k16.f32." #TYPE "." #TYPE " {" GF_NAMES_##COLUMNS          \
                   "}, " MATRICES ", adds, 1, 1, " TRANSPOSES ";\n}"           \
                   : GF_ACC_##COLUMNS                                          \
                   : "l"(a), "l"(b), "r"(adds), "n"(kTransposeA),              \
                     "n"(kTransposeB));                                        \
    }                                                                          \
    __device__ static void addFromRegisters(float (&acc)[COLUMNS / 2],         \
                                            const unsigned (&a)[4],            \
                                            unsigned long long b) {            \
      asm volatile("{\n"                                                       \
                   ".reg .pred adds;\n"                                        \
                   "setp.eq.u32 adds, 0, 0;\n"                                 \
                   "wgmma.mma_async.sync.aligned.m64n" #COLUMNS                \
                   "k16.f32." #TYPE "." #TYPE " {" GF_NAMES_##COLUMNS          \
                   "}, " FRAGMENT ", adds, 1, 1, 1;\n}"                        \
                   : GF_ACC_##COLUMNS                                          \
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));      \
    }                                                                          \
  };
#define GF_DEFINE_WGMMAS(TYPE)                                                 \
  GF_DEFINE_WGMMA(TYPE, 32, "%16, %17", "%18", "%19, %20",                     \
                  "{%16, %17, %18, %19}, %20")                                 \
  GF_DEFINE_WGMMA(TYPE, 64, "%32, %33", "%34", "%35, %36",                     \
                  "{%32, %33, %34, %35}, %36")                                 \
  GF_DEFINE_WGMMA(TYPE, 128, "%64, %65", "%66", "%67, %68",                    \
                  "{%64, %65, %66, %67}, %68")                                 \
  GF_DEFINE_WGMMA(TYPE, 192, "%96, %97", "%98", "%99, %100",                   \
                  "{%96, %97, %98, %99}, %100")                                \
  GF_DEFINE_WGMMA(TYPE, 256, "%128, %129", "%130", "%131, %132",               \
                  "{%128, %129, %130, %131}, %132")
GF_DEFINE_WGMMAS(bf16)
GF_DEFINE_WGMMAS(f16)
#undef GF_DEFINE_WGMMAS
#undef GF_DEFINE_WGMMA
#undef GF_NAMES_256
#undef GF_NAMES_192
#undef GF_NAMES_128
#undef GF_NAMES_64
#undef GF_NAMES_32
#undef GF_ACC_256
#undef GF_ACC_192
#undef GF_ACC_128
#undef GF_ACC_64
#undef GF_ACC_32
#undef GF_SUMS_16
#undef GF_SUMS_4

} // namespace gf
