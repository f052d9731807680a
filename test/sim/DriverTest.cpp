// The rules of the real driver.
#include "test/sim/Fixture.h"

#include <cstdlib>
#include <thread>

namespace gradfuse::sim {
namespace {

const std::string kIncrement = R"(
.version 8.0
.target sm_80
.entry kernel(.param .u64 data) .maxntid 128 {
  .reg .b64 address;
  ld.param.u64 address, [data];
  red.global.add.u32 [address], 1;
})";

class DriverApi : public Simulator {
protected:
  void SetUp() override {
    Simulator::SetUp();
    kernel = load(kIncrement);
    counter = upload(std::vector{0});
    ASSERT_EQ(cuStreamCreate(&stream, CU_STREAM_DEFAULT), CUDA_SUCCESS);
  }

  CUresult launch(CUstream on, Shape shape = {1}) {
    void *arguments[] = {&counter};
    return cuLaunchKernel(kernel, shape.gridX, shape.gridY, 1, shape.threads, 1,
                          1, shape.sharedBytes, on, arguments, nullptr);
  }
  int count() const { return download<int>(counter, 1)[0]; }
  void beginCapture(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) {
    ASSERT_EQ(cuStreamBeginCapture(stream, mode), CUDA_SUCCESS);
  }
  CUresult endCapture() { return cuStreamEndCapture(stream, &graph); }

  CUfunction kernel = nullptr;
  CUdeviceptr counter = 0, spare = 0;
  CUstream stream = nullptr;
  CUgraph graph = nullptr;
};

TEST_F(DriverApi, EachThreadHasItsOwnContextStack) {
  std::thread([&] {
    EXPECT_EQ(launch(stream), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuCtxPushCurrent(context), CUDA_SUCCESS);
    EXPECT_EQ(launch(stream), CUDA_SUCCESS);
    EXPECT_EQ(cuCtxPopCurrent(nullptr), CUDA_SUCCESS);
    EXPECT_EQ(cuMemAlloc(&spare, 4), CUDA_ERROR_INVALID_CONTEXT);
  }).join();
  EXPECT_EQ(count(), 1);
}

TEST_F(DriverApi, ThreadsLaunchAtOnce) {
  std::vector<std::thread> threads(4);
  for (std::thread &thread : threads)
    thread = std::thread([&] {
      cuCtxSetCurrent(context);
      for (int i = 0; i < 100; ++i)
        EXPECT_EQ(launch(stream), CUDA_SUCCESS);
    });
  for (std::thread &thread : threads)
    thread.join();
  EXPECT_EQ(count(), 400);
}

TEST_F(DriverApi, NothingCrossesDevices) {
  CUcontext other = nullptr;
  EXPECT_EQ(cuDevicePrimaryCtxRetain(&other, 1), CUDA_ERROR_INVALID_DEVICE);
  config.deviceCount = 2;
  apply();
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&other, 1), CUDA_SUCCESS);
  ASSERT_EQ(cuCtxSetCurrent(other), CUDA_SUCCESS);
  EXPECT_EQ(launch(nullptr), CUDA_ERROR_INVALID_HANDLE);
  kernel = load(kIncrement);
  EXPECT_EQ(launch(stream), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_TRUE(mentions(run(kernel, {1}, counter), {"is on device 0"}));
  int device = -1;
  EXPECT_EQ(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                  allocate(4)),
            CUDA_SUCCESS);
  EXPECT_EQ(device, 1);
  EXPECT_EQ(cuDevicePrimaryCtxRelease(1), CUDA_SUCCESS);
  EXPECT_EQ(cuMemAlloc(&spare, 4), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  EXPECT_EQ(gradfuseSimTotals()->liveAllocations, 1U);
}

TEST_F(DriverApi, ACreatedContextHasItsOwnModulesAndMemory) {
  CUcontext own = nullptr, current = nullptr;
  ASSERT_EQ(cuCtxCreate(&own, nullptr, 0, 0), CUDA_SUCCESS);
  EXPECT_EQ(launch(nullptr), CUDA_ERROR_INVALID_HANDLE);
  CUmodule module = nullptr;
  std::string ptx = kIncrement + ".global .u32 total = 7;";
  ASSERT_EQ(cuModuleLoadDataEx(&module, ptx.c_str(), 0, nullptr, nullptr),
            CUDA_SUCCESS);
  ASSERT_EQ(cuModuleGetGlobal(&spare, nullptr, module, "total"), CUDA_SUCCESS);
  const CUlaunchConfig shape{1, 1, 1, 2, 1, 1};
  void *arguments[] = {&spare};
  ASSERT_EQ(
      cuLaunchKernelEx(&shape, find(module, "kernel"), arguments, nullptr),
      CUDA_SUCCESS);
  int total = 0;
  EXPECT_EQ(cuMemcpy(reinterpret_cast<CUdeviceptr>(&total), spare, 4),
            CUDA_SUCCESS);
  EXPECT_EQ(total, 9);
  allocate(4);
  ASSERT_EQ(cuCtxDestroy(own), CUDA_SUCCESS);
  EXPECT_EQ(cuCtxGetCurrent(&current), CUDA_SUCCESS);
  EXPECT_EQ(current, context);
  EXPECT_EQ(gradfuseSimTotals()->liveAllocations, 1U);
}

TEST_F(DriverApi, LaunchLimits) {
  EXPECT_EQ(launch(stream, {128}), CUDA_SUCCESS);
  EXPECT_EQ(launch(stream, {129}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch(stream, {1, 0}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch(stream, {1, 1, 65536}), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(launch(stream, {1, 1, 1, 48 * 1024}), CUDA_SUCCESS);
  EXPECT_EQ(launch(stream, {1, 1, 1, 48 * 1024 + 1}), CUDA_ERROR_INVALID_VALUE);
  for (auto [arch, kib] : {std::pair{80, 163},
                           {86, 99},
                           {89, 99},
                           {90, 227},
                           {100, 227},
                           {120, 99}}) {
    play(arch);
    constexpr auto kOptIn = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    EXPECT_EQ(cuFuncSetAttribute(kernel, kOptIn, kib * 1024 + 1),
              CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuFuncSetAttribute(kernel, kOptIn, kib * 1024), CUDA_SUCCESS);
    EXPECT_EQ(launch(stream, {1, 1, 1, kib * 1024U}), CUDA_SUCCESS);
  }
}

TEST_F(DriverApi, CubinsHoldTheirPtxAndRunOnlyWhereTheyWould) {
  auto runsOn = [&](const std::string &target) {
    std::string cubin = compileCubin("KERNEL kernel() {}", target);
    std::vector<int> archs;
    for (int arch : {75, 80, 86, 89, 90, 100, 120}) {
      play(arch);
      CUmodule module = nullptr;
      CUresult loaded = cuModuleLoadData(&module, cubin.c_str());
      if (loaded == CUDA_SUCCESS)
        archs.push_back(arch);
      else
        EXPECT_EQ(loaded, CUDA_ERROR_NO_BINARY_FOR_GPU)
            << gradfuseSimLastFault();
    }
    return archs;
  };
  EXPECT_EQ(runsOn("sm_80"), (std::vector{80, 86, 89}));
  EXPECT_EQ(runsOn("sm_89"), std::vector{89});
  EXPECT_EQ(runsOn("sm_90a"), std::vector{90});
  EXPECT_EQ(runsOn("sm_100"), std::vector{100});
  EXPECT_EQ(runsOn("sm_120"), std::vector{120});
}

TEST_F(DriverApi, GraphsRunAtEachLaunchAndNotAtCapture) {
  beginCapture();
  ASSERT_EQ(launch(stream), CUDA_SUCCESS);
  ASSERT_EQ(endCapture(), CUDA_SUCCESS);
  EXPECT_EQ(count(), 0);
  CUgraphExec executable = nullptr;
  ASSERT_EQ(cuGraphInstantiate(&executable, graph, 0), CUDA_SUCCESS);
  ASSERT_EQ(cuGraphDestroy(graph), CUDA_SUCCESS);
  EXPECT_EQ(cuGraphLaunch(executable, stream), CUDA_SUCCESS);
  EXPECT_EQ(cuGraphLaunch(executable, nullptr), CUDA_SUCCESS);
  EXPECT_EQ(count(), 2);
}

TEST_F(DriverApi, ForbiddenCallsInvalidateACapture) {
  auto during = [&](auto forbidden) {
    beginCapture();
    CUresult refusal = forbidden();
    EXPECT_EQ(launch(stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    EXPECT_EQ(endCapture(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    return refusal;
  };
  constexpr CUresult kUnsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  EXPECT_EQ(during([&] { return cuMemAlloc(&spare, 4); }), kUnsupported);
  EXPECT_EQ(during([&] { return cuMemFree(counter); }), kUnsupported);
  EXPECT_EQ(during([&] { return cuStreamSynchronize(stream); }), kUnsupported);
  EXPECT_EQ(during([&] { return cuCtxSynchronize(); }), kUnsupported);
  EXPECT_EQ(during([&] { return launch(nullptr); }),
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);

  beginCapture(CU_STREAM_CAPTURE_MODE_RELAXED);
  EXPECT_EQ(cuMemAlloc(&spare, 4), CUDA_SUCCESS);
  EXPECT_EQ(endCapture(), CUDA_SUCCESS);
}

TEST_F(DriverApi, AForkedCaptureMustBeJoined) {
  CUstream side = nullptr;
  CUevent event = nullptr;
  ASSERT_EQ(cuStreamCreate(&side, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
  ASSERT_EQ(cuEventCreate(&event, 0), CUDA_SUCCESS);
  auto order = [&](CUstream first, CUstream second) {
    ASSERT_EQ(cuEventRecord(event, first), CUDA_SUCCESS);
    ASSERT_EQ(cuStreamWaitEvent(second, event, 0), CUDA_SUCCESS);
  };
  for (bool joins : {false, true}) {
    beginCapture();
    order(stream, side);
    ASSERT_EQ(launch(side), CUDA_SUCCESS);
    if (joins)
      order(side, stream);
    EXPECT_EQ(endCapture(),
              joins ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  }
  EXPECT_EQ(count(), 0);
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_CAPTURED_EVENT);
  float milliseconds = 0;
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, event, event),
            CUDA_ERROR_NOT_SUPPORTED);
}

TEST_F(DriverApi, MemoryRunsOutAndIsFreedOnce) {
  config.memoryBytes = 104;
  config.allocationsLeft = 1;
  apply();
  EXPECT_EQ(cuMemAlloc(&spare, 101), CUDA_ERROR_OUT_OF_MEMORY);
  ASSERT_EQ(cuMemAllocAsync(&spare, 100, stream), CUDA_SUCCESS);
  EXPECT_EQ(cuMemsetD8(spare + 1, 0, 100), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFree(spare + 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFree(spare), CUDA_SUCCESS);
  EXPECT_EQ(cuMemFree(spare), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemAlloc(&spare, 1), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuStreamDestroy(stream), CUDA_SUCCESS);
  EXPECT_EQ(launch(stream), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(DriverApi, KernelsReachMappedHostMemory) {
  void *host = nullptr;
  ASSERT_EQ(cuMemHostAlloc(&host, 4, CU_MEMHOSTALLOC_DEVICEMAP), CUDA_SUCCESS);
  *static_cast<int *>(host) = 41;
  ASSERT_EQ(cuMemHostGetDevicePointer(&counter, host, 0), CUDA_SUCCESS);
  ASSERT_EQ(run(kernel, {1}, counter), "");
  EXPECT_EQ(*static_cast<int *>(host), 42);
}

TEST_F(DriverApi, SymbolsComeAtTheVersionAskedFor) {
  CUdriverProcAddressQueryResult status{};
  auto lookUp = [&](const char *name, int version) {
    void *function = &status;
    result = cuGetProcAddress(name, &function, version, 0, &status);
    return function;
  };
  EXPECT_EQ(lookUp("cuCtxSynchronize", 12000),
            reinterpret_cast<void *>(cuCtxSynchronize));
  EXPECT_EQ(lookUp("cuCtxSynchronize", 13000),
            reinterpret_cast<void *>(cuCtxSynchronize_v2));
  EXPECT_EQ(lookUp("cuTensorMapEncodeTiled", 11080), nullptr);
  EXPECT_EQ(status, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
  EXPECT_EQ(lookUp("cuMemAlloc_v2", 12000), nullptr);
  EXPECT_EQ(status, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  EXPECT_EQ(result, CUDA_SUCCESS);
  config.driverVersion = 11080;
  apply();
  EXPECT_EQ(lookUp("cuInit", 12000), nullptr);
  EXPECT_EQ(result, CUDA_ERROR_INVALID_VALUE);
}

TEST_F(DriverApi, TheEnvironmentChoosesTheGpu) {
  auto initialize = [](const char *arch) {
    setenv("GRADFUSE_SIM_ARCH", arch, 1);
    gradfuseSimReset();
    unsetenv("GRADFUSE_SIM_ARCH");
    return cuInit(0);
  };
  EXPECT_EQ(initialize("hopper"), CUDA_ERROR_INVALID_VALUE);
  EXPECT_TRUE(
      mentions(gradfuseSimLastFault(), {"GRADFUSE_SIM_ARCH", "'hopper'"}));
  EXPECT_EQ(initialize("sm_81"), CUDA_ERROR_INVALID_VALUE);
  ASSERT_EQ(initialize("sm_90a"), CUDA_SUCCESS);
  int major = 0;
  EXPECT_EQ(cuDeviceGetAttribute(
                &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0),
            CUDA_SUCCESS);
  EXPECT_EQ(major, 9);
}

} // namespace
} // namespace gradfuse::sim
