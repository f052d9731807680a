// The instructions of sm_90a that products use: mbarriers, TMA and wgmma.
#pragma once

#include "ptx.cuh"

namespace gf {

/// The driver's `CUtensorMap`.
struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

/// An mbarrier in shared memory. A phase ends once it has had all its arrivals
/// and all the bytes that it was told to expect.
struct Barrier {
  unsigned address;

  __device__ void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address),
                 "r"(arrivals));
  }
  __device__ void arriveIf(bool arrives) const {
    asm volatile("{\n"
                 ".reg .pred arrives;\n"
                 "setp.ne.u32 arrives, %1, 0;\n"
                 "@arrives mbarrier.arrive.shared::cta.b64 _, [%0];\n"
                 "}" ::"r"(address),
                 "r"(static_cast<unsigned>(arrives))
                 : "memory");
  }
  __device__ void arriveAndExpect(int bytes) const {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
        "r"(bytes)
        : "memory");
  }
  /// Arrives once all of this thread's cp.async so far have landed.
  __device__ void arriveAfterCopies() const {
    asm volatile(
        "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address)
        : "memory");
  }
  /// Waits for the end of the phase with this parity. The first phase is even,
  /// and on a new barrier an odd one counts as just ended.
  __device__ void await(unsigned parity) const {
    asm volatile("{\n"
                 ".reg .pred ended;\n"
                 "again:\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
                 "@!ended bra again;\n"
                 "}" ::"r"(address),
                 "r"(parity)
                 : "memory");
  }
};

/// Orders ordinary accesses to shared memory before those of TMA and wgmma.
__device__ inline void fenceAsyncProxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// True in one lane of a whole warp. Unlike a test of the lane's number, this
/// lets ptxas keep TMA's operands in uniform registers.
__device__ inline bool electOneLane() {
  unsigned elected;
  asm volatile("{\n"
               ".reg .pred elected;\n"
               "elect.sync _|elected, 0xffffffff;\n"
               "selp.u32 %0, 1, 0, elected;\n"
               "}"
               : "=r"(elected));
  return elected != 0;
}

/// Starts to copy the box at (column, row), and counts its bytes on `barrier`.
__device__ inline void copyBox(unsigned target, const TensorMap *map,
                               Barrier barrier, int column, int row) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global"
      ".mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];" ::"r"(target),
      "l"(map), "r"(barrier.address), "r"(column), "r"(row)
      : "memory");
}

__device__ inline void copyBox(unsigned target, const TensorMap *map,
                               Barrier barrier, int column, int row,
                               int group) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global"
      ".mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(
          target),
      "l"(map), "r"(barrier.address), "r"(column), "r"(row), "r"(group)
      : "memory");
}

template <int kRegisters>
__device__ inline void shrinkRegistersTo() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ inline void growRegistersTo() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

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

/// sums[64, kColumns] += a[64, 16] * b[16, kColumns], started by a warpgroup.
/// `a` and `b` describe shared memory; a transposed one has k across its rows.
template <class T, int kColumns>
struct Wgmma;

#define GF_SUMS_4(I)                                                           \
  "+f"(sums[I]), "+f"(sums[I + 1]), "+f"(sums[I + 2]), "+f"(sums[I + 3])
#define GF_SUMS_16(I)                                                          \
  GF_SUMS_4(I), GF_SUMS_4(I + 4), GF_SUMS_4(I + 8), GF_SUMS_4(I + 12)
#define GF_SUMS_64(I)                                                          \
  GF_SUMS_16(I), GF_SUMS_16(I + 16), GF_SUMS_16(I + 32), GF_SUMS_16(I + 48)
#define GF_FIRST_64                                                            \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "     \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, "     \
  "%30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, "     \
  "%44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, "     \
  "%58, %59, %60, %61, %62, %63"
#define GF_SECOND_64                                                           \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, "     \
  "%78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, "     \
  "%92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, "     \
  "%105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, "   \
  "%117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define GF_OPERANDS_128 "{" GF_FIRST_64 "}, %64, %65, 1, 1, 1, %66, %67;"
#define GF_OPERANDS_256                                                        \
  "{" GF_FIRST_64 ", " GF_SECOND_64 "}, %128, %129, 1, 1, 1, %130, %131;"
#define GF_DEFINE_WGMMA(TYPE, COLUMNS, ...)                                    \
  template <>                                                                  \
  struct Wgmma<TYPE, COLUMNS> {                                                \
    template <int kTransposeA, int kTransposeB>                                \
    __device__ static void start(float (&sums)[COLUMNS / 2],                   \
                                 unsigned long long a, unsigned long long b) { \
      asm volatile("wgmma.mma_async.sync.aligned.m64n" #COLUMNS                \
                   "k16.f32." #TYPE "." #TYPE " " GF_OPERANDS_##COLUMNS        \
                   : __VA_ARGS__                                               \
                   : "l"(a), "l"(b), "n"(kTransposeA), "n"(kTransposeB));      \
    }                                                                          \
  };
GF_DEFINE_WGMMA(bf16, 128, GF_SUMS_64(0))
GF_DEFINE_WGMMA(f16, 128, GF_SUMS_64(0))
GF_DEFINE_WGMMA(bf16, 256, GF_SUMS_64(0), GF_SUMS_64(64))
GF_DEFINE_WGMMA(f16, 256, GF_SUMS_64(0), GF_SUMS_64(64))
#undef GF_DEFINE_WGMMA
#undef GF_OPERANDS_256
#undef GF_OPERANDS_128
#undef GF_SECOND_64
#undef GF_FIRST_64
#undef GF_SUMS_64
#undef GF_SUMS_16
#undef GF_SUMS_4

} // namespace gf
