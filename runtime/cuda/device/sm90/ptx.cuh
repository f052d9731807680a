// The instructions of sm_90a that move data and order it: mbarriers, TMA,
// clusters and dependent launch.
#pragma once

#include "common/ptx.cuh"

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
  /// For a barrier that `inBlock` gave. It orders nothing across blocks, which
  /// would cost a fence on the whole GPU, so it can only hand back a buffer
  /// whose reads have ended.
  __device__ void arriveInClusterIf(bool arrives) const {
    asm volatile("{\n"
                 ".reg .pred arrives;\n"
                 "setp.ne.u32 arrives, %1, 0;\n"
                 "@arrives mbarrier.arrive.shared::cluster.b64 _, [%0];\n"
                 "}" ::"r"(address),
                 "r"(static_cast<unsigned>(arrives))
                 : "memory");
  }
  /// The same barrier in the cluster's block `rank`.
  __device__ Barrier inBlock(unsigned rank) const {
    unsigned mapped;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(mapped)
        : "r"(address), "r"(rank));
    return {mapped};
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
  /// The same, and it also releases what this thread has stored.
  __device__ void arriveAfterCopiesAndStores() const {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address)
                 : "memory");
    arriveIf(true);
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

/// Where a box starts in a tensor. Only a tensor of `kRank` 3 has groups.
template <int kRank>
struct Box {
  const TensorMap *map;
  int column, row, group;

// `BEFORE` and `AFTER` surround the box. The other operands start at %4.
#define GF_BOX_INSTRUCTION(NAME, BEFORE, AFTER, ...)                           \
  if constexpr (kRank == 3)                                                    \
    asm volatile(NAME ".3d" BEFORE "[%0, {%1, %2, %3}]" AFTER ";" ::"l"(map),  \
                 "r"(column), "r"(row), "r"(group), __VA_ARGS__                \
                 : "memory");                                                  \
  else                                                                         \
    asm volatile(NAME ".2d" BEFORE "[%0, {%1, %2}]" AFTER ";" ::"l"(map),      \
                 "r"(column), "r"(row), "n"(0), __VA_ARGS__                    \
                 : "memory")

  /// Starts to copy the box to `target`, and counts its bytes on `barrier`.
  __device__ void load(unsigned target, Barrier barrier) const {
    GF_BOX_INSTRUCTION(
        "cp.async.bulk.tensor",
        ".shared::cluster.global.mbarrier::complete_tx::bytes [%4], ", ", [%5]",
        "r"(target), "r"(barrier.address));
  }
  /// The same, to those addresses in both blocks of a pair.
  __device__ void loadForPair(unsigned target, Barrier barrier) const {
    constexpr unsigned short kBothBlocks = 0b11;
    GF_BOX_INSTRUCTION("cp.async.bulk.tensor",
                       ".shared::cluster.global.mbarrier::complete_tx::bytes"
                       ".multicast::cluster [%4], ",
                       ", [%5], %6", "r"(target), "r"(barrier.address),
                       "h"(kBothBlocks));
  }
  __device__ void prefetchToL2() const {
    GF_BOX_INSTRUCTION("cp.async.bulk.prefetch.tensor", ".L2.global ", "",
                       "n"(0));
  }
  /// Starts to store the part of the box that lies inside the tensor. It may
  /// write on to the next multiple of 16 bytes in a row.
  __device__ void store(unsigned source) const {
    GF_BOX_INSTRUCTION("cp.async.bulk.tensor",
                       ".global.shared::cta.bulk_group ", ", [%4]",
                       "r"(source));
  }
  /// The same, but L2 adds it to what the tensor holds.
  __device__ void add(unsigned source) const {
    GF_BOX_INSTRUCTION("cp.reduce.async.bulk.tensor",
                       ".global.shared::cta.add.bulk_group ", ", [%4]",
                       "r"(source));
  }
#undef GF_BOX_INSTRUCTION
};

__device__ inline void commitStores() {
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until all of this thread's groups of TMA stores but the latest
/// `kPending` have read their shared memory.
template <int kPending>
__device__ inline void awaitStoresRead() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

__device__ inline void prefetchMap(const TensorMap *map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

/// The reverse of `loadMatrices`.
__device__ inline void storeMatrices(unsigned address,
                                     const unsigned (&words)[4]) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
          address),
      "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

/// For every thread of a cluster. Afterwards each block may use the barriers
/// that the other has initialized.
__device__ inline void publishBarriersToCluster() {
  asm volatile("fence.mbarrier_init.release.cluster;\n"
               "barrier.cluster.arrive.relaxed.aligned;\n"
               "barrier.cluster.wait.aligned;" ::
                   : "memory");
}

/// Waits until the kernels ahead of this one have ended and their stores can
/// be read. Then lets the next one set itself up wherever it finds room.
__device__ inline void awaitEarlierKernels() {
  asm volatile("griddepcontrol.wait;\n"
               "griddepcontrol.launch_dependents;" ::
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

} // namespace gf
