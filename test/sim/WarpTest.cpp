// Divergence, and what lanes and warps do together.
#include "test/sim/Fixture.h"

#include <functional>

namespace gradfuse::sim {
namespace {

class Warps : public Simulator {
protected:
  /// `body` computes `r` in thread `t`, and may use 64 zeroed words of
  /// `shared`.
  void expectEach(const std::string &body,
                  const std::function<unsigned(unsigned)> &expected,
                  unsigned threads = 32) {
    CUfunction kernel =
        compile("KERNEL kernel(unsigned *out) { __shared__ unsigned shared[64];"
                "unsigned t = threadIdx.x, r = 0; for (int i = t; i < 64; i += "
                "blockDim.x) shared[i] = 0;"
                "__syncthreads(); out[t] = 0;" +
                body + "; out[t] = r; }");
    for (Completion completion : kCompletions) {
      complete(completion);
      CUdeviceptr out = allocate(4 * threads);
      ASSERT_EQ(run(kernel, {threads}, out), "");
      std::vector<unsigned> found = download<unsigned>(out, threads);
      for (unsigned t = 0; t < threads; ++t)
        ASSERT_EQ(found[t], expected(t)) << body << " in thread " << t;
    }
  }
};

TEST_F(Warps, Shuffles) {
  expectEach("r = __shfl_up_sync(~0u, t, 3, 8)",
             [](unsigned t) { return t % 8 < 3 ? t : t - 3; });
  expectEach("r = __shfl_down_sync(~0u, t, 3, 16)",
             [](unsigned t) { return t % 16 > 12 ? t : t + 3; });
  expectEach("r = __shfl_xor_sync(~0u, t, 5)",
             [](unsigned t) { return t ^ 5; });
  expectEach("r = __shfl_sync(~0u, t, 6, 4)",
             [](unsigned t) { return t / 4 * 4 + 2; });
}

TEST_F(Warps, ShuffleFromOutsideTheMaskGivesPoison) {
  expectEach("if (t < 4) r = __shfl_down_sync(0xf, t, 1)", [](unsigned t) {
    return t < 3 ? t + 1 : t == 3 ? ~0U : 0;
  });
}

TEST_F(Warps, GroupsOfLanesLoopApart) {
  expectEach("for (int i = 0; i <= t / 8; ++i) r += __reduce_add_sync(0xffu << "
             "t / 8 * 8, t)",
             [](unsigned t) { return (t / 8 + 1) * (t / 8 * 64 + 28); });
}

TEST_F(Warps, VotesAndMatches) {
  expectEach("r = __ballot_sync(~0u, t % 4 == 1)",
             [](unsigned) { return 0x22222222; });
  expectEach("unsigned m = 0xffffu << (t & 16); r = __all_sync(m, t < 20) + 2 "
             "* __any_sync(m, t == 31)",
             [](unsigned t) { return t < 16 ? 1 : 2; });
  expectEach("r = __match_any_sync(~0u, (long long)(t % 2) << 40)",
             [](unsigned t) { return 0x55555555U << t % 2; });
  expectEach(
      "r = __reduce_min_sync(~0u, int(t) - 5) + __reduce_max_sync(~0u, t)",
      [](unsigned) { return 26; });
}

TEST_F(Warps, ExitedLanesAndWarpsAreNotAwaited) {
  expectEach(
      "if (t >= 40) return; r = __syncthreads_count(t % 2) + "
      "__popc(__ballot_sync(~0u, 1))",
      [](unsigned t) { return t < 32   ? 52
                              : t < 40 ? 28
                                       : 0; }, 100);
}

TEST_F(Warps, WarpBarriersMeetAcrossBranches) {
  expectEach(
      R"(if (t < 16) { shared[t] = t + 1; asm volatile("bar.warp.sync -1; // one" ::: "memory"); }
                else { asm volatile("bar.warp.sync -1; // other" ::: "memory"); r = shared[t - 16]; })",
      [](unsigned t) { return t < 16 ? 0 : t - 15; });
}

TEST_F(Warps, LanesReconvergeAfterLoopsAndSwitches) {
  expectEach("for (unsigned x = t + 1; x != 1; x = x % 2 ? 3 * x + 1 : x / 2) "
             "++shared[t];"
             "r = __activemask() + shared[t]",
             [](unsigned t) {
               unsigned steps = 0;
               for (unsigned x = t + 1; x != 1; x = x % 2 ? 3 * x + 1 : x / 2)
                 ++steps;
               return steps - 1;
             });
  expectEach(
      R"(asm("{ .reg .b32 i; rem.u32 i, %1, 3; table: .branchtargets a, b, c; brx.idx i, table;"
                    "a: add.u32 %0, %0, 1; b: add.u32 %0, %0, 10; c: add.u32 %0, %0, 100; }" : "+r"(r) : "r"(t));
                r += __activemask())",
      [](unsigned t) { return t % 3 == 0   ? 110
                              : t % 3 == 1 ? 109
                                           : 99; });
}

TEST_F(Warps, Atomics) {
  expectEach(
      "atomicAdd(shared + t % 2, t); atomicMin((int *)shared + 2, -int(t));"
      "atomicInc(shared + 3, 9); atomicCAS(shared + 4, 0, 7); __syncthreads(); "
      "r = shared[t % 5]",
      [](unsigned t) {
        return std::vector<unsigned>{992, 1024, -63U, 4, 7}[t % 5];
      },
      64);
}

TEST_F(Warps, AsyncCopiesFillWithZeros) {
  expectEach(R"(out[t] = 0x04030201;
                unsigned to = __cvta_generic_to_shared(shared + t);
                shared[t] = 9;
                asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2; cp.async.wait_all;"
                             :: "r"(to), "l"(t % 5 ? out + t : nullptr), "r"(t % 5) : "memory");
                r = shared[t])",
             [](unsigned t) { return 0x04030201 & ((1ULL << t % 5 * 8) - 1); });
}

} // namespace
} // namespace gradfuse::sim
