#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"
#include "test/runtime/OnSimulator.h"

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

} // namespace
} // namespace gradfuse::test
