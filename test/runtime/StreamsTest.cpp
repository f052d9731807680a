#include "runtime/cuda/jit/Jit.h"
#include "test/runtime/OnSimulator.h"

#include <malloc.h>
#include <random>
#include <thread>

namespace gradfuse::test {
namespace {

using Streams = OnSimulator;

CUcontext currentContext() {
  CUcontext context = nullptr;
  EXPECT_EQ(cuCtxGetCurrent(&context), CUDA_SUCCESS);
  return context;
}

TEST_F(Streams, PreparedCallsAllocateLoadAndWaitForNothing) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep large(device, 200), small(device, 3);
  const TestStream stream;
  ASSERT_OK(layer.prepare({{"x", {.shape = {200, 4}}},
                           {"w", {.shape = {4}}},
                           {"ids", {.type = DType::I32, .shape = {200}}}},
                          2));
  takeLaunches();
  const auto first = layer.forward(small.inputs(), small.results(), stream);
  const auto second = layer.forward(large.inputs(), large.results(), stream);
  ASSERT_OK(
      layer.backward(*second, large.cotangents(), large.gradients(), stream));
  EXPECT_EQ(totals().allocations + totals().moduleLoads +
                totals().synchronizations,
            0U);
  for (size_t i = 0; i < gradfuseSimLaunchCount(); ++i)
    EXPECT_EQ(gradfuseSimLaunch(i)->stream, Stream(stream));
  ASSERT_OK(device.synchronize(stream));
  large.expectOutputs();
}

TEST_F(Streams, ACapturedStepReplaysOnNewData) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  SquareStep step(device, 9);
  TestStream stream;
  ASSERT_OK(layer.prepare(step.inputs()));
  std::optional<Saved> saved;
  stream.capture([&] {
    saved = *layer.forward(step.inputs(), step.results(), stream);
    EXPECT_OK(
        layer.backward(*saved, step.cotangents(), step.gradients(), stream));
    EXPECT_ERROR(saved->check(), InvalidArgument, "during a capture");
  });

  const auto replayWithId = [&](int32_t id) {
    EXPECT_OK(device.copy(upload(device, DType::I32, {9}, std::vector(9, id)),
                          step.ids));
    stream.replay();
    return saved->check(stream);
  };
  EXPECT_ERROR(replayWithId(-3), InvalidData, "-3");
  EXPECT_ERROR(replayWithId(-4), InvalidData, "-4");
  EXPECT_OK(replayWithId(1));

  // What the graph uses is neither lent again nor freed.
  saved.reset();
  const SquareStep eager(device, 9, 5), next(device, 9, 3);
  ASSERT_OK(layer.trim());
  const auto eagerSaved =
      layer.forward(eager.inputs(), eager.results(), stream);
  ASSERT_OK(device.copy(next.x, step.x, stream));
  ASSERT_OK(device.copy(next.w, step.w, stream));
  stream.replay();
  ASSERT_OK(
      layer
          .backward(*eagerSaved, eager.cotangents(), eager.gradients(), stream)
          ->check());
  eager.expectOutputs();
  EXPECT_EQ(download(device, step.dx), next.expectedDx);
  EXPECT_EQ(download(device, step.dw), next.expectedDw);
}

TEST_F(Streams, ACaptureNeedsPreparationOrAWarmUp) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const SquareStep step(device, 9), warmUp(device, 9, 1);
  TestStream stream;
  stream.capture([&] {
    EXPECT_ERROR(layer.forward(step.inputs(), step.results(), stream),
                 InvalidArgument, "prepare()");
  });
  ASSERT_OK(warmUp.run(layer));
  stream.capture([&] {
    for (int pass = 0; pass < 2; ++pass) {
      const auto saved = layer.forward(step.inputs(), step.results(), stream);
      ASSERT_OK(saved);
      EXPECT_OK(
          layer.backward(*saved, step.cotangents(), step.gradients(), stream));
    }
  });
  stream.replay();
  ASSERT_OK(device.synchronize(stream));
  step.expectOutputs();
}

TEST_F(Streams, OneExecutableServesManyThreads) {
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  const TestStream shared;
  const SquareStep common(device, 11);
  const auto commonSaved = layer.forward(common.inputs(), common.results());
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int seed = 0; seed < 6; ++seed)
    threads.emplace_back([&, seed] {
      const TestStream own;
      const Stream streams[] = {own, shared, CU_STREAM_PER_THREAD};
      const Stream stream = streams[seed % 3];
      for (int pass = 0; pass < 10; ++pass) {
        const SquareStep step(device, 3 + 9 * pass + seed, seed);
        EXPECT_OK(step.run(layer, stream));
        step.expectOutputs();
        EXPECT_OK(layer
                      .backward(*commonSaved, common.cotangents(),
                                {{"grad.w", step.dw}}, stream)
                      ->check());
        EXPECT_EQ(download(device, step.dw), common.expectedDw);
        EXPECT_EQ(currentContext(), nullptr);
      }
    });
}

TEST_F(Streams, SeveralDevicesLeaveTheCallersContextAlone) {
  configure([](sim::Config &config) { config.deviceCount = 2; });
  const Device devices[] = {*open(0), *open(1)};
  CUcontext mine = nullptr;
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&mine, 1), CUDA_SUCCESS);
  ASSERT_EQ(cuCtxPushCurrent(mine), CUDA_SUCCESS);
  for (const Device &device : devices) {
    {
      const Executable layer = load(device, squarePlan());
      const SquareStep step(device, 5);
      takeLaunches();
      EXPECT_OK(step.run(layer));
      EXPECT_EQ(gradfuseSimLaunch(0)->device, device.place().ordinal);
      step.expectOutputs();
    }
    EXPECT_EQ(currentContext(), mine);
  }
  ASSERT_EQ(cuCtxPopCurrent(&mine), CUDA_SUCCESS);
  EXPECT_EQ(currentContext(), nullptr);
  cuDevicePrimaryCtxRelease(1);
}

TEST_F(Streams, TenThousandStepsCompileNothingAndMemoryStaysFlat) {
  constexpr int64_t kMaxTokens = 4000;
  const Device device = *open();
  const Executable layer = load(device, squarePlan());
  SquareStep step(device, kMaxTokens);
  const TestStream streams[2];
  takeLaunches();
  configure(
      [](sim::Config &config) { config.execute = config.record = false; });
  const int64_t compilations = jit::compilationCount();
  const uint64_t bytesBefore = totals().liveBytes;

  std::mt19937 random(1);
  const auto runSteps = [&](int count) {
    for (int i = 0; i < count; ++i) {
      const int64_t tokens = random() % (kMaxTokens + 1);
      for (Tensor *tensor : {&step.x, &step.ids, &step.y, &step.dy, &step.dx})
        tensor->shape[0] = tokens;
      const auto saved =
          layer.forward(step.inputs(), step.results(), streams[0]);
      ASSERT_OK(layer.backward(*saved, step.cotangents(), step.gradients(),
                               streams[i % 2]));
    }
  };
  runSteps(1000);
  const sim::Totals settled = totals();
  const size_t heap = mallinfo2().uordblks;
  runSteps(9000);

  EXPECT_GT(totals().kernelLaunches, 49000U);
  EXPECT_EQ(jit::compilationCount(), compilations);
  EXPECT_EQ(totals().moduleLoads + totals().synchronizations, 0U);
  EXPECT_EQ(totals().allocations, settled.allocations);
  EXPECT_LE(mallinfo2().uordblks, heap + 16384);
  // One saved block, and a workspace for each stream, with an eighth to spare.
  EXPECT_LE(totals().liveBytes - bytesBefore,
            3U * kMaxTokens * 16 * 9 / 8 + 768);
  ASSERT_OK(layer.trim());
  EXPECT_EQ(totals().liveBytes, bytesBefore);
}

} // namespace
} // namespace gradfuse::test
