#include "runtime/core/Access.h"
#include "runtime/core/Enqueue.h"
#include "runtime/core/Layout.h"
#include "runtime/core/Timing.h"
#include "test/runtime/OnSimulator.h"

#include <numeric>

namespace gradfuse::test {
namespace {

using Names = std::vector<std::string>;
using plan::Role;
using plan::SizeExpr;

using Steps = OnSimulator;

plan::Launch &launchAt(plan::Phase &phase, size_t step) {
  return std::get<plan::Launch>(phase.commands[step]);
}

TEST_F(Steps, RunAtAnyTokenCount) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  for (const int64_t tokens : {5, 0, 1, 300}) {
    const SquareStep step(device, tokens);
    ASSERT_OK(step.run(layer));
    step.expectOutputs();
  }
}

TEST_F(Steps, IssueOnlyThePlansLaunchesAndNeverWait) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep small(device, 9), large(device, 900);
  for (const SquareStep *step : {&small, &large}) {
    takeLaunches();
    const auto saved = layer.forward(step->inputs(), step->results());
    ASSERT_OK(layer.backward(*saved, step->cotangents(), step->gradients()));
    EXPECT_EQ(totals().synchronizations, 0U);
    EXPECT_EQ(takeLaunches(), (Names{"scale", "multiply", "multiply",
                                     "multiply", "column_dots"}));
  }
}

TEST_F(Steps, SkipLaunchesThatFeedNoGradientAskedFor) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep step(device, 9);
  const auto saved = layer.forward(step.inputs(), step.results());
  takeLaunches();
  ASSERT_OK(layer.backward(*saved, step.cotangents(), {{"grad.w", step.dw}}));
  EXPECT_EQ(takeLaunches(), (Names{"multiply", "column_dots"}));
  ASSERT_OK(layer.backward(*saved, step.cotangents(), {{"grad.x", step.dx}}));
  EXPECT_EQ(takeLaunches(), (Names{"multiply", "multiply"}));
  ASSERT_OK(layer.backward(*saved, step.cotangents(), {}));
  EXPECT_EQ(takeLaunches(), Names{});
  step.expectOutputs();
}

plan::PlanData accumulatingPlan() {
  plan::PlanData data = squarePlan();
  data.tensors[square::GradW].accumulates = true;
  launchAt(data.backward, 2).arguments.back() = SizeExpr(1);
  return data;
}

TEST_F(Steps, GiveScratchToAGradientThatASharedLaunchWrites) {
  plan::PlanData data = accumulatingPlan();
  launchAt(data.backward, 2).feeds.push_back(square::GradX);
  const Device device = *open();
  const Executable layer = load(device, data);
  const SquareStep step(device, 9);
  const auto saved = layer.forward(step.inputs(), step.results());
  ASSERT_OK(layer.backward(*saved, step.cotangents(), {{"grad.x", step.dx}})
                ->check());
  EXPECT_EQ(download(device, step.dx), step.expectedDx);

  NamedTensors tensors = step.inputs();
  const int64_t forAll = layer.memoryNeeds(tensors)->backwardWorkspaceBytes;
  tensors.push_back({"grad.x", step.dx});
  EXPECT_EQ(layer.memoryNeeds(tensors)->backwardWorkspaceBytes, forAll + 256);
}

TEST_F(Steps, AccumulateIntoAStridedGradient) {
  const Device device = *open();
  const Executable layer = load(device, accumulatingPlan());
  const SquareStep step(device, 9);
  const Tensor sums = upload(device, DType::F32, {8}, Floats(8, 100));
  const auto saved = layer.forward(step.inputs(), step.results());
  for (int pass = 0; pass < 2; ++pass)
    ASSERT_OK(layer.backward(*saved, step.cotangents(),
                             {{"grad.w", viewOf(sums, 0, {kWidth}, {2})}}));
  Floats expected(8, 100);
  for (int i = 0; i < kWidth; ++i)
    expected[2 * i] += 2 * step.expectedDw[i];
  EXPECT_EQ(download(device, sums), expected);
}

TEST_F(Steps, KeepSeveralSavedStatesAlive) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep first(device, 9, 1), second(device, 7, 2);
  const auto firstSaved = layer.forward(first.inputs(), first.results());
  const auto secondSaved = layer.forward(second.inputs(), second.results());
  ASSERT_OK(layer.backward(*firstSaved, first.cotangents(), first.gradients()));
  ASSERT_OK(
      layer.backward(*secondSaved, second.cotangents(), second.gradients()));
  first.expectOutputs();
  second.expectOutputs();
}

TEST_F(Steps, SavedStateKeepsItsInputsAndExecutableAlive) {
  const Device device = *open();
  std::optional<Executable> layer = load(device, squarePlan());
  SquareStep step(device, 9);
  const auto saved = layer->forward(step.inputs(), step.results());
  step.x = step.w = step.ids = {};
  ASSERT_OK(layer->backward(*saved, step.cotangents(), step.gradients()));
  layer.reset();
  EXPECT_OK(saved->check());
  step.expectOutputs();
}

TEST_F(Steps, BackwardRefusesAChangedInputOnlyIfItNeedsIt) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep step(device, 9), other(device, 9, 1);
  const auto saved = layer.forward(step.inputs(), step.results());
  ASSERT_OK(device.copy(other.w, step.w));
  step.ids.version.bump();
  takeLaunches();
  EXPECT_ERROR(layer.backward(*saved, step.cotangents(), step.gradients()),
               StaleTensor, "input 'w'");
  EXPECT_EQ(takeLaunches(), Names{});
  EXPECT_OK(layer.backward(*saved, step.cotangents(), {{"grad.w", step.dw}}));
}

TEST_F(Steps, ACallerCanSupplyAVersionAndResultsBumpIt) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  SquareStep step(device, 9);
  const Tensor memory = step.x;
  step.x = {.data = memory.data,
            .shape = memory.shape,
            .place = device.place(),
            .version = Version::create()};
  const auto saved = layer.forward(step.inputs(), step.results());
  const SquareStep later(device, 9);
  ASSERT_OK(layer.forward(later.inputs(), {{"y", step.x}}));
  EXPECT_ERROR(layer.backward(*saved, step.cotangents(), step.gradients()),
               StaleTensor, "input 'x'");
}

TEST_F(Steps, OverwriteAnInputInPlace) {
  plan::PlanData data{.name = "update", .target = "sm_80"};
  addTensor(data, {"w", Role::Input, DType::F32, {plan::Dim::constant(3)}});
  addTensor(data,
            {"new_w", Role::Result, DType::F32, {plan::Dim::constant(3)}, 0});
  data.kernels = {
      loopKernel("halve", "float *w, long long n", "w[i] *= 0.5f;")};
  data.forward.commands = {launchOver(0, 3, {}, {0})};
  const Device device = *open();
  const Executable update = load(device, data);
  EXPECT_EQ(update.plan().signature()[1].overwrites, "w");

  const Tensor memory = upload(device, DType::F32, {6}, Floats(6, 8));
  const Tensor dense = viewOf(memory, 0, {3}),
               strided = viewOf(memory, 0, {3}, {2});
  const uint64_t version = memory.version.value();
  ASSERT_OK(update.forward({{"w", dense}}, {{"new_w", dense}}));
  ASSERT_OK(update.forward({{"w", strided}}, {{"new_w", strided}}));
  EXPECT_EQ(download(device, memory), (Floats{2, 4, 2, 8, 4, 8}));
  EXPECT_GT(memory.version.value(), version);
  EXPECT_ERROR(update.forward({{"w", dense}}, {{"new_w", strided}}),
               InvalidArgument, "'new_w' overwrites input 'w'", "same memory");
}

TEST_F(Steps, AScalarCotangentDefaultsToOne) {
  const Device device = *open();
  const std::pair<DType, std::vector<uint16_t>> ones[] = {
      {DType::F32, {0, 0x3f80}},
      {DType::BF16, {0x3f80}},
      {DType::F16, {0x3c00}}};
  for (const auto &[type, bits] : ones) {
    plan::PlanData data = identityPlan(type, {});
    addTensor(data, {.name = "grad.out",
                     .role = Role::Cotangent,
                     .type = type,
                     .defaultsToOne = true});
    addTensor(data, {"grad.in", Role::Gradient, type});
    data.backward.commands = {launchOver(0, byteWidth(type), {2}, {3})};
    const Executable layer = load(device, data);
    const Tensor in = upload(device, type, {}, Floats{0});
    const Tensor out = *device.allocate(type, {});
    const auto saved = layer.forward({{"in", in}}, {{"out", out}});
    ASSERT_OK(layer.backward(*saved, {}, {{"grad.in", out}}));
    EXPECT_EQ(download<uint16_t>(device, out), bits);
  }
}

TEST_F(Steps, RepeatOverChunksWithAConstant) {
  plan::PlanData data{
      .name = "chunks", .target = "sm_80", .symbols = {"T", "begin", "count"}};
  addTensor(data, {"x", Role::Input, DType::I32, {plan::Dim::symbol(0)}});
  addTensor(data, {"y", Role::Result, DType::I32, {plan::Dim::symbol(0)}});
  data.buffers.push_back({.storage = plan::Storage::Constant,
                          .bytes = 4,
                          .contents = std::string("\x64\0\0\0", 4)});
  data.kernels = {
      loopKernel("tag", "int *c, int *y, long long n", "y[i] = *c * n + i;")};
  plan::Launch launch = launchOver(0, SizeExpr::symbol(2), {2}, {1});
  launch.arguments[1] = plan::View{1, SizeExpr::symbol(1) * 4};
  data.forward.commands = {
      plan::Repeat{SizeExpr::symbol(0), 3, 1, 2, {launch}}};
  const Device device = *open();
  const Tensor x = *device.allocate(DType::I32, {8}),
               y = *device.allocate(DType::I32, {8});
  ASSERT_OK(load(device, data).forward({{"x", x}}, {{"y", y}}));
  EXPECT_EQ(download<int32_t>(device, y),
            (std::vector{300, 301, 302, 300, 301, 302, 200, 201}));
}

TEST_F(Steps, TakeSizesThatAreProductsAndOffsetsOnAnyAxis) {
  // y[b, s] = flat[b * S + s + 1] + x[b, s], for s below S - 1.
  using plan::Dim;
  plan::PlanData data{
      .name = "shift", .target = "sm_80", .symbols = {"B", "S"}};
  addTensor(data, {"flat", Role::Input, DType::I32, {Dim{{{1, {0, 1}}}}}});
  addTensor(data,
            {"x", Role::Input, DType::I32, {Dim::symbol(0), Dim::symbol(1)}});
  addTensor(data, {"y",
                   Role::Result,
                   DType::I32,
                   {Dim::symbol(0), Dim{{{1, {1}}, {-1, {}}}}}});
  data.kernels = {loopKernel(
      "shift", "int *flat, int *x, int *y, long long n, long long width",
      "y[i] = flat[i + i / width + 1] + x[i + i / width];")};
  const SizeExpr width = SizeExpr::symbol(1) + -1;
  plan::Launch launch = launchOver(0, SizeExpr::symbol(0) * width, {0, 1}, {2});
  launch.arguments.emplace_back(width);
  data.forward.commands = {launch};

  const Device device = *open();
  const Executable layer = load(device, data);
  std::vector values = {1, 2, 3, 10, 20, 30};
  const auto upload = [&](const Dims &shape) {
    return *device.upload(
        {.data = values.data(), .type = DType::I32, .shape = shape});
  };
  const Tensor x = upload({2, 3}), y = *device.allocate(DType::I32, {2, 2});
  ASSERT_OK(layer.forward({{"flat", upload({6})}, {"x", x}}, {{"y", y}}));
  EXPECT_EQ(download<int32_t>(device, y), (std::vector{3, 5, 30, 50}));
  EXPECT_ERROR(layer.forward({{"flat", upload({5})}, {"x", x}}, {{"y", y}}),
               InvalidArgument, "'flat': expected tensor<6xi32>", "'x'");
}

TEST_F(Steps, CapPersistentKernelsAtTheMultiprocessors) {
  configure([](sim::Config &config) { config.smCount = 3; });
  plan::PlanData data = squarePlan();
  launchAt(data.forward, 0).persistentBlocksPerSm = 2;
  const Device device = *open();
  const Executable layer = load(device, data);
  const SquareStep step(device, 80);
  takeLaunches();
  ASSERT_OK(step.run(layer));
  EXPECT_EQ(gradfuseSimLaunch(0)->grid[0], 6U);
  EXPECT_EQ(gradfuseSimLaunch(1)->grid[0], 10U);
  step.expectOutputs();
}

TEST_F(Steps, PassTensorMapsAndLargeSharedMemory) {
  configure([](sim::Config &config) { config.arch = 90; });
  plan::PlanData data{.name = "tile", .target = "sm_90a", .symbols = {"T"}};
  addTensor(data, {"x",
                   Role::Input,
                   DType::F32,
                   {plan::Dim::symbol(0), plan::Dim::constant(8)}});
  addTensor(data, {"y",
                   Role::Result,
                   DType::F32,
                   {plan::Dim::constant(2), plan::Dim::constant(4)}});
  data.kernels = {{"load_tile", R"cuda(
    struct alignas(64) Map { char bytes[128]; };
    extern "C" __global__ void load_tile(float *y, long long rows,
                                         const __grid_constant__ Map map) {
      extern __shared__ __align__(128) float tile[];
      const unsigned to = __cvta_generic_to_shared(tile), barrier = to + 65536;
      if (rows > 0)
        asm volatile(
            "{ .reg .pred done; mbarrier.init.shared.b64 [%1], 1;"
            "fence.proxy.async;"
            "mbarrier.arrive.expect_tx.shared.b64 _, [%1], 32;"
            "cp.async.bulk.tensor.2d.shared::cluster.global"
            ".mbarrier::complete_tx::bytes [%0], [%2, {%3, %4}], [%1];"
            "WAIT: mbarrier.try_wait.parity.shared.b64 done, [%1], 0;"
            "@!done bra WAIT; }"
            :: "r"(to), "r"(barrier), "l"(&map), "r"(4), "r"(2) : "memory");
      for (int i = 0; i < 8; ++i)
        y[i] = rows > 0 ? tile[i] : -1;
    })cuda"}};
  const SizeExpr rows = SizeExpr::symbol(0);
  data.forward.commands = {plan::Launch{
      .kernel = 0,
      .blocks = 1,
      .threads = 1,
      .sharedBytes = 65544,
      .arguments = {
          plan::View{1}, rows,
          plan::TensorMap{{0}, DType::F32, {8, rows}, {32}, {4, 2}}}}};
  const Device device = *open();
  const Executable layer = load(device, data);
  Floats values(24);
  std::iota(values.begin(), values.end(), 0.0F);
  const Tensor y = *device.allocate(DType::F32, {2, 4});
  ASSERT_OK(layer.forward({{"x", upload(device, DType::F32, {3, 8}, values)}},
                          {{"y", y}}));
  EXPECT_EQ(download(device, y), (Floats{20, 21, 22, 23, 0, 0, 0, 0}));
  ASSERT_OK(
      layer.forward({{"x", *device.allocate(DType::F32, {0, 8})}}, {{"y", y}}));
  EXPECT_EQ(download(device, y), Floats(8, -1));
}

TEST_F(Steps, UseTheCallersMemory) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep step(device, 100);
  const MemoryNeeds needs = *layer.memoryNeeds(step.inputs());
  const plan::PlanData &data = plan::dataOf(layer.plan());
  const int64_t symbols[] = {100};
  EXPECT_EQ(needs.savedBytes, 1792);
  EXPECT_EQ(needs.savedBytes, plan::savedBytes(data).evaluate(symbols));
  EXPECT_EQ(needs.backwardWorkspaceBytes,
            plan::workspaceBytes(data, data.backward).evaluate(symbols));

  const Tensor kept = *device.allocate(DType::I1, {needs.savedBytes});
  const Tensor scratch =
      *device.allocate(DType::I1, {needs.forwardWorkspaceBytes});
  const Memory workspace{scratch.data, scratch.byteSize()};
  const Memory savedMemory{kept.data, kept.byteSize()};
  const auto forward = [&](CallMemory memory) {
    return layer.forward(step.inputs(), step.results(), nullptr, memory);
  };
  takeLaunches();
  const auto saved = forward({workspace, savedMemory});
  const auto backward = [&](CallMemory memory) {
    return layer.backward(*saved, step.cotangents(), step.gradients(), nullptr,
                          memory);
  };
  ASSERT_OK(backward({workspace}));
  EXPECT_EQ(totals().allocations, 0U);
  step.expectOutputs();

  EXPECT_ERROR(forward({.saved = {kept.data, 1791}}), InvalidArgument,
               "saved memory", "1792", "1791");
  EXPECT_ERROR(forward({{static_cast<char *>(scratch.data) + 4, 4096}}),
               InvalidArgument, "workspace", "multiple of 16");
  EXPECT_ERROR(forward({{step.x.data, 4096}}), InvalidArgument,
               "workspace overlaps input 'x'");
  EXPECT_ERROR(backward({savedMemory}), InvalidArgument,
               "workspace overlaps the saved memory");
  EXPECT_ERROR(backward({workspace, savedMemory}), InvalidArgument,
               "no saved memory");
}

TEST_F(Steps, TellAnObserverOfEachLaunch) {
  struct Recorder : runtime::LaunchObserver {
    Result<void> before(std::string_view kernel, Stream) override {
      seen += concatText(gradfuseSimLaunchCount(), " ", kernel, " ");
      return {};
    }
    Result<void> after(Stream) override {
      seen += concatText(gradfuseSimLaunchCount(), "; ");
      return {};
    }
    std::string seen;
  };
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep step(device, 3);
  takeLaunches();
  Recorder recorder;
  ASSERT_OK(layer.forward(step.inputs(), step.results()));
  EXPECT_EQ(recorder.seen, "0 scale 1; 1 multiply 2; ");
}

TEST_F(Steps, HaveNoTimeOnTheSimulator) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep step(device, 3);
  const auto work = [&] { return step.run(layer); };
  EXPECT_ERROR(runtime::timeLaunches(device, work), Driver, "time events");
  EXPECT_ERROR(runtime::timeWork(device, nullptr, work), Driver, "time events");
  step.expectOutputs();
}

} // namespace
} // namespace gradfuse::test
