// A warp-specialised Hopper product, c = a bᵀ on one 64x64 tile with K in steps
// of 64. TMA loads b, cp.async loads a onto the same barrier, and TMA stores c
// in two halves through one buffer. FAULT plants one mistake.
enum Fault {
  None,
  NoProxyFence,
  NoFenceAfterCopies,
  NoExpectTx,
  NoBulkWait,
  WrongConsumerPhase,
  WrongProducerPhase,
  EarlyAccumulatorRead,
  EarlyStageReuse,
  TooManyRegisters,
};
constexpr Fault kFault = FAULT;
constexpr int kStages = 2, kTileBytes = 64 * 128, kGroup = 128;

struct alignas(64) TensorMap {
  char opaque[128];
};

__device__ void wait(unsigned barrier, unsigned parity) {
  asm volatile("{ .reg .pred p; again:\n"
               "mbarrier.try_wait.parity.shared.b64 p, [%0], %1;\n"
               "@!p bra again; }" ::"r"(barrier),
               "r"(parity)
               : "memory");
}
__device__ void arrive(unsigned barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}
__device__ void fenceProxy() {
  asm volatile("fence.proxy.async;" ::: "memory");
}
__device__ void syncConsumers() {
  asm volatile("bar.sync 1, 128;" ::: "memory");
}
__device__ unsigned long long describe(unsigned address) {
  return address >> 4 | 64ULL << 32 | 1ULL << 62;
}

struct Buffers {
  unsigned base;
  __device__ unsigned a(int step) const {
    return base + step % kStages * 2 * kTileBytes;
  }
  __device__ unsigned b(int step) const { return a(step) + kTileBytes; }
  __device__ unsigned c() const { return base + kStages * 2 * kTileBytes; }
  __device__ unsigned full(int step) const {
    return c() + kTileBytes + step % kStages * 16;
  }
  __device__ unsigned empty(int step) const { return full(step) + 8; }
};

__device__ void produce(Buffers at, const char *a, const TensorMap *b,
                        int steps) {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
  for (int step = 0; step < steps; ++step) {
    wait(at.empty(step), (step / kStages & 1) ^ (kFault != WrongProducerPhase));
    for (int chunk = threadIdx.x; chunk < 64 * 8; chunk += kGroup) {
      int row = chunk / 8, column = chunk % 8;
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                       at.a(step) + row * 128 + (column ^ row % 8) * 16),
                   "l"(a + (row * steps + step) * 128 + column * 16)
                   : "memory");
    }
    asm volatile(
        "cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(at.full(step))
        : "memory");
    if (threadIdx.x != 0)
      continue;
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(
                     at.full(step)),
                 "r"(kFault == NoExpectTx ? 0 : kTileBytes)
                 : "memory");
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::"
        "bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(at.b(step)),
        "l"(b), "r"(step * 64), "r"(0), "r"(at.full(step))
        : "memory");
  }
}

#define SUMS8(i)                                                               \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]),      \
      "+f"(sums[i + 4]), "+f"(sums[i + 5]), "+f"(sums[i + 6]),                 \
      "+f"(sums[i + 7])
#define SUMS SUMS8(0), SUMS8(8), SUMS8(16), SUMS8(24)

__device__ void multiply(Buffers at, float (&sums)[32], int steps) {
  for (int step = 0; step < steps; ++step) {
    wait(at.full(step), (step / kStages & 1) ^ (kFault == WrongConsumerPhase));
    if (kFault != NoFenceAfterCopies)
      fenceProxy();
    asm volatile("wgmma.fence.sync.aligned;" : SUMS::"memory");
    for (int offset = 0; offset < 128; offset += 32)
      asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
                   "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, "
                   "%13, %14, %15, "
                   "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, "
                   "%27, %28, %29, %30, %31}, "
                   "%32, %33, 1, 1, 1, 0, 0;"
                   : SUMS
                   : "l"(describe(at.a(step) + offset)),
                     "l"(describe(at.b(step) + offset)));
    asm volatile("wgmma.commit_group.sync.aligned;");
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
    // Only the step before is known to be done with its stage.
    int done = kFault == EarlyStageReuse ? step : step - 1;
    if (done >= 0 && threadIdx.x == kGroup)
      arrive(at.empty(done));
  }
  if (kFault != EarlyAccumulatorRead)
    asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS::"memory");
}

__device__ void consume(Buffers at, const TensorMap *c, int steps) {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(
      kFault == TooManyRegisters ? 224 : 216));
  float sums[32] = {};
  multiply(at, sums, steps);
  int thread = threadIdx.x - kGroup;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      int row = thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8;
      int column = i / 4 * 8 + thread % 4 * 2 + i % 2;
      asm volatile(
          "st.shared.f32 [%0], %1;" ::"r"(at.c() + (row * 32 + column) * 4),
          "f"(sums[half * 16 + i])
          : "memory");
    }
    if (kFault != NoProxyFence)
      fenceProxy();
    syncConsumers();
    if (thread == 0) {
      asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, "
                   "{%1, %2}], [%3];" ::"l"(c),
                   "r"(half * 32), "r"(0), "r"(at.c())
                   : "memory");
      asm volatile("cp.async.bulk.commit_group;");
      if (kFault != NoBulkWait || half == 1)
        asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    }
    syncConsumers();
  }
}

// Two blocks an SM leave each thread 128 registers to start with.
extern "C" __global__ void __launch_bounds__(2 * kGroup, 2)
    kernel(const char *a, const __grid_constant__ TensorMap b,
           const __grid_constant__ TensorMap c, int steps) {
  extern __shared__ __align__(1024) char storage[];
  Buffers at{static_cast<unsigned>(__cvta_generic_to_shared(storage))};
  if (threadIdx.x < kStages) {
    asm volatile(
        "mbarrier.init.shared.b64 [%0], %1;" ::"r"(at.full(threadIdx.x)),
        "n"(kGroup + 1));
    asm volatile(
        "mbarrier.init.shared.b64 [%0], 1;" ::"r"(at.empty(threadIdx.x)));
  }
  __syncthreads();
  if (threadIdx.x < kGroup)
    produce(at, a, &b, steps);
  else
    consume(at, &c, steps);
}
