// Mistakes that ptxas accepts. Each kernel is right unless its flag is set.
#include "test/sim/Fixture.h"

namespace gradfuse::sim {
namespace {

class Faults : public Simulator {
protected:
  /// `body` sees `t`, `bad`, 64 zeros in `data`, and 64 words of `shared`.
  void expectReported(const std::string &body, Shape shape,
                      std::initializer_list<std::string> report) {
    CUfunction kernel =
        compile("KERNEL kernel(int *data, int *unwritten, int bad) {"
                "  __shared__ __align__(16) int shared[64];"
                "  int t = threadIdx.x;" +
                body + "}");
    for (Completion completion : kCompletions) {
      complete(completion);
      EXPECT_EQ(
          run(kernel, shape, upload(std::vector<int>(64)), allocate(64), 0),
          "");
      EXPECT_TRUE(mentions(
          run(kernel, shape, upload(std::vector<int>(64)), allocate(64), 1),
          report));
    }
  }
};

TEST_F(Faults, ReadAfterWrite) {
  expectReported("shared[t] = 0; __syncthreads(); shared[t] = t + 1;"
                 "if (!bad) __syncthreads(); data[t] = shared[63 - t];",
                 {64}, {"race (missing barrier)"});
}

TEST_F(Faults, WriteAfterRead) {
  expectReported("shared[t] = t; __syncthreads(); data[t] = shared[63 - t];"
                 "if (!bad) __syncthreads(); shared[t] = 0;",
                 {64}, {"race (missing barrier)"});
}

TEST_F(Faults, LanesOfOneWarpNeedABarrierToo) {
  expectReported(
      "shared[t] = t; if (!bad) __syncwarp(); data[t] = shared[t ^ 1];", {32},
      {"missing barrier", "thread (0,0,0)", "by thread 1"});
}

TEST_F(Faults, WritesOfOneValueDoNotRace) {
  expectReported(
      "shared[data[t]] = bad * t; __syncthreads(); data[t] = shared[0];", {64},
      {"this write"});
}

TEST_F(Faults, NeighbouringBytesDoNotRace) {
  expectReported(
      "char *bytes = (char *)shared; bytes[t >> bad] = t; __syncthreads();"
      "data[t] = bytes[63 - t];",
      {64}, {"this write"});
}

TEST_F(Faults, AtomicsRaceOnlyWithPlainAccesses) {
  expectReported("shared[t] = 0; __syncthreads(); atomicAdd(shared, 1);"
                 "if (!bad) __syncthreads(); data[t] = shared[0];",
                 {64}, {"race", "atom.shared"});
}

TEST_F(Faults, NamedBarrierOrdersOnlyItsWarps) {
  expectReported(R"(if (t < 64) shared[t] = 0;
                    __syncthreads();
                    if (t < 32) { shared[t] = 1; asm volatile("bar.arrive 1, 64;" ::: "memory"); }
                    else if (t < 64) asm volatile("bar.sync 1, 64;" ::: "memory");
                    if (t / 32 == 1 + bad) data[t % 32] = shared[t % 32];)",
                 {96}, {"missing barrier"});
}

TEST_F(Faults, WaitLeavesTheLatestGroupInFlight) {
  expectReported(R"(for (int i = 0; i < 2; ++i)
                      asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;"
                                   :: "r"(unsigned(__cvta_generic_to_shared(shared + 32 * i + t))), "l"(data + t));
                    asm volatile("cp.async.wait_group 1;" ::: "memory");
                    data[32 + t] = shared[32 * bad + t];)",
                 {32}, {"missing async wait"});
}

TEST_F(Faults, BarrierThatSomeNeverReach) {
  expectReported(
      R"(if (bad && t < 32) asm volatile("bar.sync 1;"); else __syncthreads();)",
      {64}, {"deadlock", "warp 0", "warp 1", "bar.sync"});
}

TEST_F(Faults, ShuffleThatSomeLanesNeverReach) {
  expectReported(
      "if (t < 16) data[t] = __shfl_xor_sync(bad ? ~0u : 0xffff, t, 1);"
      "__syncthreads();",
      {32}, {"deadlock", "shfl.sync"});
}

TEST_F(Faults, UninitialisedSharedMemory) {
  expectReported(
      "shared[t] = t; __syncthreads(); data[t] = shared[t + bad];", {32},
      {"uninitialised read at shared offset 128", "thread (31,0,0)"});
}

TEST_F(Faults, SharedMemoryDoesNotOutliveItsBlock) {
  expectReported("if (!bad || blockIdx.x == 0) shared[t] = t; __syncthreads();"
                 "data[32 * blockIdx.x + t] = shared[t];",
                 {32, 2}, {"uninitialised", "block (1,0,0)"});
}

TEST_F(Faults, UninitialisedGlobalMemory) {
  expectReported("((short *)unwritten)[0] = 1; data[0] = ((volatile short "
                 "*)unwritten)[bad];",
                 {1}, {"uninitialised read at offset 2 of the 64 bytes"});
}

TEST_F(Faults, BlocksThatWriteTheSameBytes) {
  expectReported("((char *)data)[blockIdx.x >> bad] = blockIdx.x;", {1, 2},
                 {"global race", "another block"});
}

TEST_F(Faults, BlockThatReadsAnothersResult) {
  expectReported("data[blockIdx.x] = data[blockIdx.x ^ bad] + 1;", {1, 2},
                 {"global race", "another block"});
}

TEST_F(Faults, GlobalBounds) {
  expectReported("data[t + bad] = 1;", {64},
                 {"out of bounds", "offset 256 of an allocation of 256 bytes"});
  EXPECT_EQ(result, CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Faults, SharedBounds) {
  expectReported(
      "shared[t - bad] = t; __syncthreads(); data[t] = shared[63 - t];", {64},
      {"out of bounds", "offset -4 of 256 bytes of shared"});
}

TEST_F(Faults, LocalBounds) {
  expectReported("int own[8] = {}; own[t % 8] = t; data[t] = own[7 + bad];",
                 {32}, {"out of bounds", "local memory"});
}

TEST_F(Faults, Alignment) {
  expectReported("*(int4 *)(data + 2 * bad) = {1, 2, 3, 4};", {1},
                 {"misaligned: 16 bytes"});
  EXPECT_EQ(result, CUDA_ERROR_MISALIGNED_ADDRESS);
  expectReported(
      "*(int2 *)(shared + bad) = {t, t}; __syncthreads(); *data = shared[1];",
      {1}, {"misaligned: 8 bytes at shared"});
}

TEST_F(Faults, UseAfterFreeIsStickyUntilTheContextIsReset) {
  CUfunction kernel = compile("KERNEL kernel(int *data) { *data = 1; }");
  CUdeviceptr data = allocate(4);
  ASSERT_EQ(cuMemFree(data), CUDA_SUCCESS);
  void *arguments[] = {&data};
  EXPECT_EQ(
      cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr),
      CUDA_SUCCESS);
  EXPECT_EQ(cuStreamSynchronize(nullptr), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuMemAlloc(&data, 4), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_TRUE(mentions(gradfuseSimLastFault(), {"use after free"}));
  ASSERT_EQ(cuDevicePrimaryCtxReset(0), CUDA_SUCCESS);
  EXPECT_EQ(cuMemAlloc(&data, 4), CUDA_SUCCESS);
}

TEST_F(Faults, WhatIsUnknownIsRefusedByName) {
  auto refusal = [](const std::string &statement) {
    std::string ptx =
        ".version 8.0\n.target sm_80\n.entry kernel() {\n.reg .b32 r;\n" +
        statement + "\n}";
    CUmodule module = nullptr;
    return std::string(cuModuleLoadData(&module, ptx.c_str()) ==
                               CUDA_ERROR_INVALID_PTX
                           ? gradfuseSimLastFault()
                           : "");
  };
  EXPECT_EQ(refusal("add.s32 r, r, 1;"), "");
  EXPECT_TRUE(mentions(
      refusal("dp4a.u32.u32 r, r, r, r;"),
      {"kernel kernel", "line 5", "'dp4a.u32.u32'", "unknown instruction"}));
  EXPECT_TRUE(mentions(refusal("add.sat.s32 r, r, 1;"), {"'.sat'"}));
  EXPECT_TRUE(mentions(refusal("add.s32 r, r;"), {"too few"}));
  EXPECT_TRUE(mentions(refusal("add.s32 r, r, r, r;"), {"too many"}));
  EXPECT_TRUE(mentions(refusal("add.s64 r, r, r;"), {"narrower"}));
  EXPECT_TRUE(mentions(refusal("mov.u32 r, %clock;"), {"'%clock'"}));
  EXPECT_TRUE(mentions(refusal("bra nowhere;"), {"'nowhere'"}));
  EXPECT_TRUE(
      mentions(refusal("red.global.add.f32 [r], r;"), {"float atomics"}));
  EXPECT_TRUE(mentions(refusal("wgmma.fence.sync.aligned;"), {"sm_90a"}));
  EXPECT_TRUE(mentions(refusal("{ add.s32 r, r, 1;"), {"ends too early"}));
  EXPECT_EQ(gradfuseSimTotals()->liveModules, 1U);
}

} // namespace
} // namespace gradfuse::sim
