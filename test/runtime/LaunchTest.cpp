// Clusters, dependent launches, tensor maps and lean variants.
#include "runtime/core/Access.h"
#include "runtime/core/Enqueue.h"
#include "runtime/cuda/jit/Jit.h"
#include "test/runtime/OnSimulator.h"

#include <numeric>

namespace gradfuse::test {
namespace {

using Ints = std::vector<int32_t>;
using plan::Role;
using plan::SizeExpr;

class Launches : public OnSimulator {
protected:
  void SetUp() override {
    OnSimulator::SetUp();
    configure([](sim::Config &config) {
      config.arch = 90;
      config.smCount = 5;
    });
  }

  /// The kernels since the last call, with a star on each dependent one.
  static std::string takeOverlaps() {
    std::string text;
    for (size_t i = 0; i < gradfuseSimLaunchCount(); ++i)
      if (const sim::LaunchRecord &launch = *gradfuseSimLaunch(i);
          launch.kind == sim::LaunchKind::Kernel)
        text += launch.dependent ? "*" : "-";
    gradfuseSimClearLogs();
    return text;
  }
};

/// y[i] is the rank in its cluster of the block that took item i.
plan::PlanData ranksPlan(int clusterBlocks, int blocksPerSm, int sharedBytes) {
  plan::PlanData data{.name = "ranks", .target = "sm_90a", .symbols = {"T"}};
  addTensor(data, {"x", Role::Input, DType::I32, {plan::Dim::symbol(0)}});
  addTensor(data, {"y", Role::Result, DType::I32, {plan::Dim::symbol(0)}});
  data.kernels = {{"ranks", R"cuda(
    extern "C" __global__ void ranks(int *y, long long n) {
      int rank;
      asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
      for (long long i = blockIdx.x; i < n; i += gridDim.x)
        y[i] = rank;
    })cuda"}};
  const SizeExpr count = SizeExpr::symbol(0);
  data.forward.commands = {plan::Launch{.kernel = 0,
                                        .blocks = count,
                                        .threads = 1,
                                        .sharedBytes = sharedBytes,
                                        .persistentBlocksPerSm = blocksPerSm,
                                        .clusterBlocks = clusterBlocks,
                                        .arguments = {plan::View{1}, count}}};
  return data;
}

TEST_F(Launches, APersistentGridIsTheWholeClustersThatFit) {
  constexpr int kOverHalfAnSm = 150000;
  const struct {
    int clusterBlocks, blocksPerSm, sharedBytes, items;
    unsigned grid;
  } cases[] = {{2, 0, 0, 24, 24}, {2, 1, 0, 24, 4},
               {2, 1, 0, 2, 2},   {4, 2, 0, 24, 8},
               {2, 3, 0, 24, 14}, {2, 3, kOverHalfAnSm, 24, 4}};
  const Device device = *open();
  for (const auto &each : cases) {
    const Executable layer =
        load(device,
             ranksPlan(each.clusterBlocks, each.blocksPerSm, each.sharedBytes));
    const Tensor x = *device.allocate(DType::I32, {each.items}),
                 y = *device.allocate(DType::I32, {each.items});
    takeLaunches();
    ASSERT_OK(layer.forward({{"x", x}}, {{"y", y}}));
    EXPECT_EQ(gradfuseSimLaunch(0)->grid[0], each.grid);
    Ints ranks(each.items);
    for (int i = 0; i < each.items; ++i)
      ranks[i] = i % each.clusterBlocks;
    EXPECT_EQ(download<int32_t>(device, y), ranks);
  }
}

TEST_F(Launches, RefusePartOfACluster) {
  const Device device = *open();
  const Tensor x = *device.allocate(DType::I32, {7}),
               y = *device.allocate(DType::I32, {7});
  EXPECT_ERROR(load(device, ranksPlan(2, 1, 0)).forward({{"x", x}}, {{"y", y}}),
               InvalidFile, "kernel ranks", "clusters of 2", "found 7");
}

/// y = x + 3, by three dependent launches of pairs, after one with no work.
plan::PlanData chainPlan() {
  plan::PlanData data{
      .name = "chain", .target = "sm_90a", .symbols = {"begin", "count"}};
  addTensor(data, {"x", Role::Input, DType::I32, {plan::Dim::constant(64)}});
  addTensor(data, {"y", Role::Result, DType::I32, {plan::Dim::constant(64)}});
  data.kernels = {loopKernel("next", "int *in, int *out, long long n", R"cuda(
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
    out[i] = in[i] + 1;)cuda")};
  const auto next = [](int64_t count, int in) {
    plan::Launch launch = launchOver(0, count, {in}, {1});
    launch.clusterBlocks = 2;
    launch.dependent = true;
    return launch;
  };
  data.forward.commands = {next(0, 0), next(64, 0),
                           plan::Repeat{2, 1, 0, 1, {next(64, 1)}}};
  return data;
}

class Chains : public Launches {
protected:
  void SetUp() override {
    Launches::SetUp();
    std::iota(values.begin(), values.end(), 0);
    std::iota(expected.begin(), expected.end(), 3);
  }

  Ints values = Ints(64), expected = Ints(64);
};

TEST_F(Chains, OverlapOnlyALaunchOfTheSameCall) {
  const Device device = *open();
  const Executable layer = load(device, chainPlan());
  const TestStream side;
  const Tensor source = upload(device, DType::I32, {64}, values);
  for (const Stream stream : {Stream(nullptr), Stream(side)}) {
    const Tensor x = *device.allocate(DType::I32, {64}),
                 y = *device.allocate(DType::I32, {64});
    takeLaunches();
    ASSERT_OK(device.copy(source, x, stream));
    ASSERT_OK(layer.forward({{"x", x}}, {{"y", y}}, stream));
    ASSERT_OK(layer.forward({{"x", x}}, {{"y", y}}, stream));
    EXPECT_EQ(takeOverlaps(), "-**-**");
    ASSERT_OK(device.synchronize(stream));
    EXPECT_EQ(download<int32_t>(device, y), expected);
  }
}

TEST_F(Chains, DoNotOverlapTheCopiesOfStridedTensors) {
  const Device device = *open();
  const Tensor x = upload(device, DType::I32, {1}, Ints{5}),
               y = upload(device, DType::I32, {65}, Ints(65, 0));
  takeLaunches();
  ASSERT_OK(load(device, chainPlan())
                .forward({{"x", viewOf(x, 0, {64}, {0})}},
                         {{"y", viewOf(y, 4, {64})}}));
  EXPECT_EQ(takeOverlaps(), "--**-");
  EXPECT_EQ(download<int32_t>(device, viewOf(y, 4, {64})), Ints(64, 8));
}

TEST_F(Chains, KeepTheirAttributesInAGraph) {
  const Device device = *open();
  const Executable layer = load(device, chainPlan());
  const Tensor source = upload(device, DType::I32, {64}, values),
               x = *device.allocate(DType::I32, {64}),
               y = *device.allocate(DType::I32, {64});
  TestStream stream;
  stream.capture([&] {
    EXPECT_OK(device.copy(source, x, stream));
    EXPECT_OK(layer.forward({{"x", x}}, {{"y", y}}, stream));
  });
  takeLaunches();
  stream.replay();
  EXPECT_EQ(gradfuseSimLaunch(1)->cluster[0], 2U);
  EXPECT_EQ(takeOverlaps(), "-**");
  ASSERT_OK(device.synchronize(stream));
  EXPECT_EQ(download<int32_t>(device, y), expected);
}

TEST_F(Chains, DoNotOverlapWhenObservedOrOnAnOldDriver) {
  struct Bystander : runtime::LaunchObserver {
    Result<void> before(std::string_view, Stream) override { return {}; }
    Result<void> after(Stream) override { return {}; }
  };
  const Plan built = *plan::makePlan(chainPlan())->withBinaries();
  const auto overlaps = [&] {
    const Device device = *open();
    // The runtime has read the version, and the cubins may be of a later one.
    configure([](sim::Config &config) {
      config.driverVersion = sim::Config().driverVersion;
    });
    const Tensor x = upload(device, DType::I32, {64}, values),
                 y = *device.allocate(DType::I32, {64});
    EXPECT_OK(device.load(built)->forward({{"x", x}}, {{"y", y}}));
    EXPECT_EQ(download<int32_t>(device, y), expected);
    return takeOverlaps();
  };
  {
    const Bystander bystander;
    EXPECT_EQ(overlaps(), "---");
  }
  configure([](sim::Config &config) { config.driverVersion = 12020; });
  EXPECT_EQ(overlaps(), "---");
}

/// Loads x as one box of 16 rows, shows how that lies in shared memory, and
/// stores it to `sum`: by addition if it is f32.
plan::PlanData boxPlan(DType type, int rowBytes) {
  const int columns = rowBytes / static_cast<int>(byteWidth(type));
  plan::PlanData data{.name = "box", .target = "sm_90a"};
  addTensor(data, {"x",
                   Role::Input,
                   type,
                   {plan::Dim::constant(16), plan::Dim::constant(columns)}});
  addTensor(data, {"sum",
                   Role::Result,
                   type,
                   {plan::Dim::constant(16), plan::Dim::constant(columns)}});
  addTensor(data, {"shown",
                   Role::Result,
                   type,
                   {plan::Dim::constant(16), plan::Dim::constant(columns)}});
  const std::string store =
      type == DType::F32
          ? "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group"
          : "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group";
  data.kernels = {{"move_box", "#define STORE \"" + store + R"cuda("
    struct alignas(64) Map { char bytes[128]; };
    extern "C" __global__ void move_box(const __grid_constant__ Map x,
                                        const __grid_constant__ Map sum,
                                        int *shown, long long bytes) {
      __shared__ __align__(1024) int box[514];
      const unsigned at = __cvta_generic_to_shared(box);
      asm volatile(
          "{ .reg .pred done; mbarrier.init.shared.b64 [%1], 1;"
          "fence.proxy.async;"
          "mbarrier.arrive.expect_tx.shared.b64 _, [%1], %5;"
          "cp.async.bulk.tensor.2d.shared::cluster.global"
          ".mbarrier::complete_tx::bytes [%0], [%2, {%4, %4}], [%1];"
          "WAIT: mbarrier.try_wait.parity.shared.b64 done, [%1], 0;"
          "@!done bra WAIT;"
          STORE " [%3, {%4, %4}], [%0];"
          "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; }"
          :: "r"(at), "r"(at + 2048), "l"(&x), "l"(&sum), "r"(0),
             "r"(int(bytes)) : "memory");
      for (int i = 0; i < bytes / 4; ++i)
        shown[i] = box[i];
    })cuda"}};
  const auto mapOf = [&](int buffer) {
    return plan::TensorMap{{buffer},   type,          {columns, 16},
                           {rowBytes}, {columns, 16}, rowBytes};
  };
  data.forward.commands = {
      plan::Launch{.kernel = 0,
                   .blocks = 1,
                   .threads = 1,
                   .arguments = {mapOf(0), mapOf(1), plan::View{2},
                                 SizeExpr(16 * rowBytes)}}};
  return data;
}

TEST_F(Launches, TensorMapsTakeSwizzledBoxesOfEachFloatType) {
  // The bits of 1.0F, and what doubling adds to a float's.
  constexpr uint32_t kOne = 0x3f800000, kDoubling = 0x00800000;
  const Device device = *open();
  for (const DType type : {DType::F32, DType::BF16, DType::F16})
    for (const int rowBytes : {32, 64, 128}) {
      SCOPED_TRACE(concatText(toString(type), " ", rowBytes));
      std::vector<uint32_t> words(16 * rowBytes / 4);
      std::iota(words.begin(), words.end(), kOne);
      std::vector<uint32_t> expected = words, swizzled = words;
      for (size_t i = 0; i < words.size(); ++i) {
        expected[i] += type == DType::F32 ? kDoubling : 0;
        swizzled[i ^ (i / 32 % (rowBytes / 16) * 4)] = words[i];
      }
      const Dims shape{16, rowBytes / byteWidth(type)};
      const Tensor sum = upload(device, type, shape,
                                type == DType::F32 ? words : swizzled),
                   shown = *device.allocate(type, shape);
      ASSERT_OK(load(device, boxPlan(type, rowBytes))
                    .forward({{"x", upload(device, type, shape, words)}},
                             {{"sum", sum}, {"shown", shown}}));
      EXPECT_EQ(download<uint32_t>(device, shown), swizzled);
      EXPECT_EQ(download<uint32_t>(device, sum), expected);
    }
}

TEST_F(Launches, RunTheLeanVariantAlsoFromTheCacheAndFromCubins) {
  const ScratchFolder folder;
  const ScopedVariable cache("GRADFUSE_CACHE_DIR", folder.path.c_str());
  plan::PlanData data = identityPlan(DType::I32, {});
  data.target = "sm_90a";
  // The variants differ in their results only so that the test can tell them.
  const auto variant = [](const std::string &body) {
    return loopKernel("identity", "int *in, int *out, long long n", body);
  };
  data.kernels = {variant("volatile int a[64]; a[*in] = 1; *out = a[*in];")};
  data.kernels[0].leanSource = variant("*out = 2;").source;
  data.forward.commands = {launchOver(0, 1, {0}, {1})};
  const Plan plan = *plan::makePlan(data);

  const Device device = *open();
  const auto run = [&](const Plan &plan) {
    const Tensor out = *device.allocate(DType::I32, {});
    EXPECT_OK(device.load(plan)->forward(
        {{"in", upload(device, DType::I32, {}, Ints{3})}}, {{"out", out}}));
    return download<int32_t>(device, out);
  };
  const int64_t before = jit::compilationCount();
  EXPECT_EQ(run(plan), Ints{2});
  EXPECT_EQ(run(*Plan::fromBytes(plan.toBytes())), Ints{2});
  EXPECT_EQ(run(*plan.withBinaries()), Ints{2});
  EXPECT_EQ(jit::compilationCount() - before, 2);
}

} // namespace
} // namespace gradfuse::test
