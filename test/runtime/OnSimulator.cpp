#include "test/runtime/OnSimulator.h"

#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"

#include <utility>

namespace gradfuse::test {
namespace {

class InContext {
public:
  explicit InContext(CUcontext context) {
    EXPECT_EQ(cuCtxPushCurrent(context), CUDA_SUCCESS);
  }
  ~InContext() {
    CUcontext popped = nullptr;
    EXPECT_EQ(cuCtxPopCurrent(&popped), CUDA_SUCCESS);
  }
};

} // namespace

SquareStep::SquareStep(const Device &device, int64_t tokens, int seed)
    : device(device) {
  // Small integers keep every sum exact.
  const Floats weights{1, -2, 3, static_cast<float>(4 + seed)};
  Floats inputs, cotangents;
  for (int64_t i = 0; i < tokens * kWidth; ++i) {
    inputs.push_back(static_cast<float>((i + seed) % 7 - 3));
    cotangents.push_back(static_cast<float>(i % 5 + 1));
    const float h = inputs[i] * weights[i % kWidth];
    expectedY.push_back(h * h);
    expectedDx.push_back(2 * h * cotangents[i] * weights[i % kWidth]);
    expectedDw[i % kWidth] += 2 * h * cotangents[i] * inputs[i];
  }
  x = upload(device, DType::F32, {tokens, kWidth}, inputs);
  w = upload(device, DType::F32, {kWidth}, weights);
  ids = upload(device, DType::I32, {tokens}, std::vector<int32_t>(tokens));
  dy = upload(device, DType::F32, x.shape, cotangents);
  y = *device.allocate(DType::F32, x.shape);
  dx = *device.allocate(DType::F32, x.shape);
  dw = *device.allocate(DType::F32, w.shape);
}

Result<void> SquareStep::run(const Executable &layer, Stream stream) const {
  const auto saved = layer.forward(inputs(), results(), stream);
  GRADFUSE_TRY(saved);
  const auto done = layer.backward(*saved, cotangents(), gradients(), stream);
  GRADFUSE_TRY(done);
  GRADFUSE_TRY(saved->check());
  return done->check();
}

void SquareStep::expectOutputs() const {
  EXPECT_EQ(download(device, y), expectedY);
  EXPECT_EQ(download(device, dx), expectedDx);
  EXPECT_EQ(download(device, dw), expectedDw);
}

Tensor viewOf(Tensor base, int64_t byteOffset, const Dims &shape,
              const Dims &strides) {
  base.data = static_cast<char *>(base.data) + byteOffset;
  base.shape = shape;
  base.strides = strides;
  return base;
}

void OnSimulator::SetUp() {
  gradfuseSimReset();
  configure([](sim::Config &config) { config = {.quiet = true, .lag = true}; });
  // A context's last release frees all that is in it, and would hide a leak.
  CUcontext context = nullptr;
  ASSERT_EQ(cuInit(0), CUDA_SUCCESS);
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
}

void OnSimulator::TearDown() {
  const sim::Totals left = totals();
  EXPECT_EQ(left.liveAllocations, 0U);
  EXPECT_EQ(left.liveModules, 0U);
  EXPECT_EQ(left.liveEvents, 0U);
  EXPECT_EQ(left.contextRetains, 1U);
  if (HasFailure())
    ADD_FAILURE() << "the simulator's last fault: " << gradfuseSimLastFault();
  configure([](sim::Config &config) { config = {}; });
  EXPECT_EQ(cuDevicePrimaryCtxRelease(0), CUDA_SUCCESS);
}

void OnSimulator::configure(const std::function<void(sim::Config &)> &change) {
  sim::Config config;
  gradfuseSimGetConfig(&config);
  change(config);
  gradfuseSimSetConfig(&config);
}

Result<Device> OnSimulator::open(int ordinal) {
  return Device::cuda({.ordinal = ordinal, .driver = GRADFUSE_SIM_LIBRARY});
}

Executable OnSimulator::load(const Device &device, plan::PlanData data) {
  return *device.load(*plan::makePlan(std::move(data)));
}

std::vector<std::string> OnSimulator::takeLaunches() {
  std::vector<std::string> names(gradfuseSimLaunchCount());
  for (size_t i = 0; i < names.size(); ++i)
    names[i] = gradfuseSimLaunch(i)->name;
  gradfuseSimClearLogs();
  return names;
}

TestStream::TestStream() {
  EXPECT_EQ(cuDevicePrimaryCtxRetain(&context, 0), CUDA_SUCCESS);
  const InContext current(context);
  EXPECT_EQ(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
}

TestStream::~TestStream() {
  {
    const InContext current(context);
    if (graph)
      cuGraphExecDestroy(graph);
    cuStreamDestroy(stream);
  }
  cuDevicePrimaryCtxRelease(0);
}

void TestStream::capture(const std::function<void()> &work) {
  const InContext current(context);
  ASSERT_EQ(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL),
            CUDA_SUCCESS);
  work();
  CUgraph captured = nullptr;
  ASSERT_EQ(cuStreamEndCapture(stream, &captured), CUDA_SUCCESS);
  if (graph)
    cuGraphExecDestroy(graph);
  EXPECT_EQ(cuGraphInstantiateWithFlags(&graph, captured, 0), CUDA_SUCCESS);
  cuGraphDestroy(captured);
}

void TestStream::destroyGraph() {
  EXPECT_EQ(cuGraphExecDestroy(std::exchange(graph, nullptr)), CUDA_SUCCESS);
}

void TestStream::replay(Stream on) const {
  const InContext current(context);
  EXPECT_EQ(cuGraphLaunch(graph, on), CUDA_SUCCESS);
}

} // namespace gradfuse::test
