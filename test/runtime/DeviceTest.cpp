#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"
#include "test/runtime/OnSimulator.h"

#include <cmath>
#include <cstring>

namespace gradfuse::test {
namespace {

using Devices = OnSimulator;

Plan squareFor(const std::string &target, int sharedBytes = 0) {
  plan::PlanData data = squarePlan();
  data.target = target;
  std::get<plan::Launch>(data.backward.commands[2]).sharedBytes = sharedBytes;
  return *plan::makePlan(data);
}

TEST_F(Devices, NameAMissingOrOldDriver) {
  EXPECT_ERROR(Device::cuda({.driver = "/no/such/libcuda.so.1"}), Unavailable,
               "/no/such/libcuda.so.1", "install an NVIDIA driver");
  EXPECT_ERROR(Device::cuda({.driver = "libm.so.6"}), Unavailable,
               "libm.so.6 is not a working CUDA driver");
  configure([](sim::Config &config) { config.driverVersion = 11080; });
  EXPECT_ERROR(open(), Unavailable, "too old", "11.8", "12.0 or later");
  configure([](sim::Config &config) { config.driverVersion = 12000; });
  EXPECT_OK(open());
}

TEST_F(Devices, GiveTheDriverNoCubinThatIsTooNewForIt) {
  configure([](sim::Config &config) { config.driverVersion = 12080; });
  // Whether it loads depends on whether this machine has an NVRTC 12.
  if (const auto layer = open()->load(squareFor("sm_80")); !layer)
    EXPECT_ERROR(layer, Unavailable, "NVRTC is not available", "for CUDA 12");
  EXPECT_STREQ(gradfuseSimLastFault(), "");
}

TEST_F(Devices, NameAMissingOrOldGpu) {
  EXPECT_ERROR(open(3), Unavailable, "no GPU 3", "sees 1");
  configure([](sim::Config &config) { config.arch = 75; });
  EXPECT_ERROR(open(), Unavailable, "sm_75", "sm_80");
  configure([](sim::Config &config) { config.deviceCount = 0; });
  EXPECT_ERROR(open(), Unavailable, "CUDA_VISIBLE_DEVICES");
}

TEST_F(Devices, RunAnEarlierGpusPlanIfItFits) {
  const std::pair<int, const char *> gpus[] = {
      {89, "sm_89"}, {90, "sm_90a"}, {120, "sm_120"}};
  for (const auto &gpu : gpus) {
    configure([&](sim::Config &config) { config.arch = gpu.first; });
    const Device device = *open();
    EXPECT_EQ(device.target(), gpu.second);
    const SquareStep step(device, 5);
    ASSERT_OK(step.run(*device.load(squareFor("sm_80", 99 * 1024))));
    step.expectOutputs();
  }
  const Device device = *open();
  EXPECT_ERROR(device.load(squareFor("sm_80", 160000)), Unavailable,
               "column_dots needs 160000", "compile it for sm_120");
  for (const char *target : {"sm_90a", "sm_121", "cpu", "sm_"})
    EXPECT_ERROR(device.load(squareFor(target)), Unavailable, target,
                 "compile it for sm_120");
}

TEST_F(Devices, NeedNoNvrtcForAPlanWithBinaries) {
  configure([](sim::Config &config) { config.arch = 86; });
  const Plan source = squareFor("sm_80");
  const Plan built = *Plan::fromBytes(source.withBinaries()->toBytes());
  const ScopedVariable nvrtc("GRADFUSE_NVRTC", "/no/such/libnvrtc.so");
  const Device device = *open();
  EXPECT_ERROR(device.load(source), Unavailable, "/no/such/libnvrtc.so",
               "CUDA Toolkit");

  SquareStep step(device, 5);
  step.dw = viewOf(*device.allocate(DType::F32, {5}), 4, {4});
  ASSERT_OK(step.run(*device.load(built)));
  step.expectOutputs();
}

TEST_F(Devices, ReportAKernelThatDoesNotCompileOrLoad) {
  const Device device = *open();
  plan::PlanData data = squarePlan();
  data.kernels[2].name = "absent";
  EXPECT_ERROR(device.load(*plan::makePlan(data)), Driver,
               "find kernel absent");
  data.kernels[2].source = "oops";
  EXPECT_ERROR(device.load(*plan::makePlan(data)), Internal, "kernel absent",
               "error");
}

TEST_F(Devices, SurviveRunningOutOfMemoryAtEveryAllocation) {
  const Device device = *open();
  const Plan plan = squareFor("sm_80");
  const SquareStep small(device, 5), large(device, 500);
  const uint64_t before = totals().liveAllocations;
  int failures = 0;
  for (bool done = false; !done;) {
    ASSERT_EQ(totals().liveAllocations, before);
    configure([&](sim::Config &config) { config.allocationsLeft = failures; });
    const auto layer = device.load(plan);
    const auto outcome = [&]() -> Result<void> {
      GRADFUSE_TRY(layer);
      GRADFUSE_TRY(small.run(*layer));
      GRADFUSE_TRY(large.run(*layer));
      return layer->prepare(large.inputs(), 2);
    }();
    configure([](sim::Config &config) { config.allocationsLeft = -1; });
    done = static_cast<bool>(outcome);
    if (!done) {
      EXPECT_ERROR(outcome, OutOfMemory, "bytes in cuda:0", "free some");
      ASSERT_LT(++failures, 20);
    }
    if (layer) {
      EXPECT_OK(large.run(*layer));
      large.expectOutputs();
    }
  }
  EXPECT_EQ(failures, 7);
}

TEST_F(Devices, RefuseBadAllocationsAndCopies) {
  const Device device = *open();
  EXPECT_ERROR(device.allocate(DType::F32, {1 << 20, 1 << 20}), OutOfMemory,
               "tensor<1048576x1048576xf32>");
  EXPECT_ERROR(device.allocate(DType::F32, {INT64_MAX, 3}), InvalidArgument,
               "2^46");
  const Tensor a = *device.allocate(DType::F32, {8}),
               b = *device.allocate(DType::I32, {8});
  EXPECT_ERROR(device.copy(a, b), InvalidArgument, "tensor<8xf32>",
               "tensor<8xi32>");
  EXPECT_ERROR(device.copy(viewOf(a, 0, {4}), viewOf(a, 4, {4})),
               InvalidArgument, "overlaps");
  EXPECT_ERROR(device.download(viewOf(a, 0, {4}, {2})), InvalidArgument,
               "strided");
}

template <typename T>
void expectFilled(const Device &device, DType type, double value, T expected) {
  constexpr int64_t kBytes = 128, kWidth = sizeof(T);
  for (const int64_t offset : {0, 1, 2, 4}) {
    for (const int64_t count : {0, 1, 6, 13}) {
      std::vector<uint8_t> bytes(kBytes, 0xab);
      const Tensor whole = upload(device, DType::I1, {kBytes}, bytes);
      Tensor part = viewOf(whole, offset, {count});
      part.type = type;
      ASSERT_OK(device.fill(part, value));
      for (int64_t i = 0; i < count; ++i)
        std::memcpy(&bytes[offset + i * kWidth], &expected, kWidth);
      EXPECT_EQ(download<uint8_t>(device, whole), bytes)
          << count << " times " << value << " at " << offset;
    }
  }
}

TEST_F(Devices, FillEachTypeAtAnyAlignment) {
  const Device device = *open();
  expectFilled(device, DType::F32, 0, 0.0F);
  expectFilled(device, DType::F32, -0.1, -0.1F);
  expectFilled(device, DType::F32, 1e-40, 1e-40F);
  expectFilled<uint16_t>(device, DType::BF16, 0.1, 0x3dcd);
  expectFilled<uint16_t>(device, DType::BF16, 257, 0x4380); // A tie.
  expectFilled<uint16_t>(device, DType::BF16, 255.9, 0x4380);
  expectFilled<uint16_t>(device, DType::F16, 65519, 0x7bff);
  expectFilled<uint16_t>(device, DType::F16, -HUGE_VAL, 0xfc00);
  expectFilled<uint16_t>(device, DType::F16, NAN, 0x7e00);
  expectFilled<int32_t>(device, DType::I32, -7, -7);
  expectFilled<int64_t>(device, DType::I64, -100, -100);
  expectFilled<uint8_t>(device, DType::I1, 1, 1);
}

TEST_F(Devices, FillInStreamOrderWithoutWaiting) {
  const Device device = *open();
  TestStream stream;
  const Tensor x = *device.allocate(DType::F32, {1000});
  const uint64_t waits = totals().synchronizations;
  takeLaunches();
  ASSERT_OK(device.fill(x, 3, stream));
  EXPECT_EQ(takeLaunches(), std::vector<std::string>{"memset"});
  EXPECT_EQ(totals().synchronizations, waits);
  EXPECT_EQ(x.version.value(), 1U);

  stream.capture([&] { EXPECT_OK(device.fill(x, 5, stream)); });
  ASSERT_OK(device.synchronize(stream));
  EXPECT_EQ(download(device, x), Floats(1000, 3));
  stream.replay();
  ASSERT_OK(device.synchronize(stream));
  EXPECT_EQ(download(device, x), Floats(1000, 5));
  stream.destroyGraph();
  ASSERT_OK(device.synchronize(stream));
}

TEST_F(Devices, RefuseBadFills) {
  const Device device = *open();
  const auto fill = [&](DType type, double value) {
    return device.fill(*device.allocate(type, {2}), value);
  };
  EXPECT_ERROR(fill(DType::I32, 0.5), InvalidArgument, "i32", "found 0.5");
  EXPECT_ERROR(fill(DType::I32, 0x1p31), InvalidArgument, "2147483647");
  EXPECT_ERROR(fill(DType::I64, NAN), InvalidArgument, "found nan");
  EXPECT_ERROR(fill(DType::I1, 2), InvalidArgument, "from 0 to 1");
  EXPECT_ERROR(fill(DType::F16, 65520), InvalidArgument, "f16", "65520");
  EXPECT_ERROR(device.fill(*hostTensor(DType::F32, {2}), 0), InvalidArgument,
               "cuda:0");
  const Tensor x = *device.allocate(DType::F32, {8});
  EXPECT_ERROR(device.fill(viewOf(x, 0, {4}, {2}), 0), InvalidArgument,
               "strided");
}

} // namespace
} // namespace gradfuse::test
