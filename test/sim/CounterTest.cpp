// Counters, logs, and running chosen blocks.
#include "test/sim/Fixture.h"

#include <algorithm>
#include <span>

namespace gradfuse::sim {
namespace {

class Counting : public Simulator {
protected:
  /// Of the instructions in the last launch whose opcode starts this way.
  static Counters countersOf(const std::string &opcode) {
    const LaunchRecord &launch = lastLaunch();
    for (const InstructionRecord &record :
         std::span(launch.instructions, launch.instructionCount))
      if (std::string(record.opcode).starts_with(opcode))
        return record.counters;
    ADD_FAILURE() << "no " << opcode << " ran";
    return {};
  }
};

TEST_F(Counting, BankConflictsDependOnStrideAndWidth) {
  CUmodule module = compileModule(R"(
    extern __shared__ __align__(16) char shared[];
    #define STORE(name, T) KERNEL name(int stride) { ((T *)shared)[threadIdx.x * stride] = {}; }
    STORE(two, short) STORE(four, int) STORE(eight, int2) STORE(sixteen, int4)
    KERNEL matrices(int stride) {
      ((int4 *)shared)[threadIdx.x * stride] = {};
      __syncwarp();
      asm volatile("{ .reg .b32 r<2>; ldmatrix.sync.aligned.m8n8.x2.shared.b16 {r0, r1}, [%0]; }"
                   :: "r"(unsigned(__cvta_generic_to_shared(shared) + threadIdx.x * stride * 16)) : "memory");
    })");
  auto conflicts = [&](const std::string &name, int stride) {
    EXPECT_EQ(run(find(module, name), {.sharedBytes = 8192}, stride), "");
    return countersOf(name == "matrices" ? "ldmatrix" : "st.shared")
        .bankConflicts;
  };
  EXPECT_EQ(conflicts("two", 1), 0U);
  EXPECT_EQ(conflicts("four", 0), 0U);
  EXPECT_EQ(conflicts("four", 2), 1U);
  EXPECT_EQ(conflicts("four", 32), 31U);
  EXPECT_EQ(conflicts("four", 33), 0U);
  EXPECT_EQ(conflicts("eight", 1), 0U);
  EXPECT_EQ(conflicts("eight", 2), 2U);
  EXPECT_EQ(conflicts("sixteen", 1), 0U);
  EXPECT_EQ(conflicts("sixteen", 8), 4U * 7);
  EXPECT_EQ(conflicts("matrices", 9), 0U);
  EXPECT_EQ(conflicts("matrices", 8), 2U * 7);
}

TEST_F(Counting, SectorsAreSetAgainstTheFewest) {
  CUfunction kernel =
      compile("KERNEL kernel(int *data, int first, int stride) {"
              "data[first + int(threadIdx.x) * stride] = 0; }");
  CUdeviceptr data = allocate(4096);
  using Pair = std::pair<std::uint64_t, std::uint64_t>;
  auto sectors = [&](int first, int stride) {
    EXPECT_EQ(run(kernel, {}, data, first, stride), "");
    return Pair(lastLaunch().total.sectors, lastLaunch().total.fewestSectors);
  };
  EXPECT_EQ(sectors(0, 1), Pair(4, 4));
  EXPECT_EQ(sectors(31, -1), Pair(4, 4));
  EXPECT_EQ(sectors(1, 1), Pair(5, 4));
  EXPECT_EQ(sectors(0, 8), Pair(32, 4));
  EXPECT_EQ(sectors(0, 0), Pair(1, 1));
}

TEST_F(Counting, BytesAreCountedWithAndWithoutRepeats) {
  CUfunction kernel = compile(R"(
    KERNEL kernel(const short *in, volatile int *out, int *total) {
      const int at = blockIdx.x * 32 + threadIdx.x;
      out[at] = in[threadIdx.x % 5 * 20];
      out[at] = out[at] + 1;
      atomicExch(total, at);
    })");
  config.countBytes = true;
  apply();
  ASSERT_EQ(run(kernel, {32, 3}, upload(std::vector<short>(100)), allocate(384),
                upload(std::vector<int>(1))),
            "");
  const ByteCounts &counts = lastLaunch().globalBytes;
  EXPECT_EQ(counts.read, 96U * (2 + 4 + 4));
  EXPECT_EQ(counts.written, 96U * (4 + 4 + 4));
  EXPECT_EQ(counts.distinctRead, 5U * 2 + 4);
  EXPECT_EQ(counts.distinctWritten, 96U * 4 + 4);
}

TEST_F(Counting, ChosenBlocksReachPastTwoToTheThirtyTwo) {
  CUfunction kernel = compile(
      "KERNEL kernel(short *data) {"
      "data[(long long)blockIdx.x << 20 | threadIdx.x] += blockIdx.x; }");
  constexpr std::uint64_t kBlocks = 5000, kBlockBytes = 2 << 20;
  CUdeviceptr data = allocate(kBlocks * kBlockBytes),
              last = data + (kBlocks - 1) * kBlockBytes;
  ASSERT_TRUE(gradfuseSimMarkWritten(data, kBlocks * kBlockBytes));
  gradfuseSimSetBlockFilter(
      [](void *, const char *, std::uint64_t block, std::uint64_t count) {
        return block == count - 1;
      },
      nullptr);
  ASSERT_EQ(run(kernel, {32, kBlocks}, data), "");
  EXPECT_EQ(countersOf("st.global").instructions, 1U);
  EXPECT_EQ(download<short>(last, 1)[0], 4999);
  EXPECT_EQ(download<short>(last - kBlockBytes, 1)[0], 0);
}

TEST_F(Counting, EachModeRunsEveryBlockOnceInItsOwnOrder) {
  CUfunction kernel = compile("KERNEL kernel(int *order) { "
                              "order[atomicAdd(order + 6, 1)] = blockIdx.x; }");
  auto order = [&](Completion completion) {
    complete(completion);
    CUdeviceptr data = upload(std::vector<int>(7));
    EXPECT_EQ(run(kernel, {1, 6}, data), "");
    return download<int>(data, 6);
  };
  const std::vector rising = {0, 1, 2, 3, 4, 5};
  EXPECT_EQ(order(Completion::Early), rising);
  EXPECT_EQ(order(Completion::Late),
            std::vector(rising.rbegin(), rising.rend()));
  EXPECT_TRUE(std::ranges::is_permutation(order(Completion::Random), rising));
}

TEST_F(Counting, LogsAndTotals) {
  CUfunction kernel = compile("KERNEL kernel(int *data) { *data = 1; }");
  CUdeviceptr data = allocate(100);
  ASSERT_EQ(cuMemFree(allocate(50)), CUDA_SUCCESS);
  ASSERT_EQ(cuMemsetD8Async(data, 0, 2, nullptr), CUDA_SUCCESS);
  config.execute = false;
  apply();
  ASSERT_EQ(run(kernel, {64, 3, 2}, data), "");

  ASSERT_EQ(gradfuseSimLaunchCount(), 2U);
  EXPECT_EQ(gradfuseSimLaunch(0)->kind, LaunchKind::Memset);
  EXPECT_STREQ(lastLaunch().name, "kernel");
  EXPECT_EQ(lastLaunch().grid[1], 2U);
  ASSERT_EQ(gradfuseSimAllocationCount(), 2U);
  EXPECT_FALSE(gradfuseSimAllocation(0)->freed);
  EXPECT_TRUE(gradfuseSimAllocation(1)->freed);
  Totals totals = *gradfuseSimTotals();
  EXPECT_EQ(totals.liveBytes, 100U);
  EXPECT_EQ(totals.peakBytes, 150U);
  EXPECT_EQ(totals.moduleLoads, 1U);
  EXPECT_EQ(totals.synchronizations, 1U);
  // The kernel did not run, and bytes that nothing wrote are poison.
  EXPECT_EQ(download<unsigned>(data, 1)[0], 0xffff0000);
}

} // namespace
} // namespace gradfuse::sim
