// Initialisation, devices and contexts.
#include "tools/sim/driver/Driver.h"

#include <algorithm>
#include <cstdio>

using namespace gradfuse::sim;

namespace {

/// Plain data, so that it outlives the destructors that run at exit.
struct ContextStack {
  CUcontext items[64];
  unsigned size;
};
thread_local ContextStack stack;

void checkContext(CUcontext context) {
  for (const CUctx_st &candidate : driver().contexts)
    if (&candidate == context)
      return;
  fail(CUDA_ERROR_INVALID_CONTEXT, "%p is not a context",
       static_cast<void *>(context));
}

void push(CUcontext context) {
  checkContext(context);
  require(stack.size < std::size(stack.items),
          "the context stack is full: a push has no pop");
  stack.items[stack.size++] = context;
}

void destroyResources(CUctx_st &context) {
  Driver &state = driver();
  freeAllocationsOf(context);
  unloadModulesOf(context);
  std::erase_if(state.captures,
                [&](auto &capture) { return capture->context == &context; });
  state.streams.removeAllOf(&context);
  state.events.removeAllOf(&context);
  state.executables.removeAllOf(&context);
  context.sticky = CUDA_SUCCESS;
}

void synchronize(const CUctx_st &context) {
  checkHealthy(context);
  checkNotCapturing(context);
  ++driver().log.totals.synchronizations;
}

int attribute(CUdevice_attribute which) {
  const Gpu &gpu = driver().gpu();
  switch (which) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return gpu.arch / 10;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return gpu.arch % 10;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return driver().config.smCount ? driver().config.smCount : gpu.smCount;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    return kMaxThreadsPerBlock;
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
    return kMaxBlock[which - CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X];
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
    return kMaxGrid[which - CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X];
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    return kDefaultSharedBytes;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return gpu.sharedKiB * 1024;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
    return gpu.sharedKiB * 1024 + kSharedBase;
  case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK:
    return kSharedBase;
  case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
  case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
    return kRegistersPerBlock;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
    return gpu.threadsPerSm;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    return kLanes;
  case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
    return gpu.l2MiB << 20;
  case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
  case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
  case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    return 1;
  case CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED:
    return gpu.arch >= 90;
  default:
    fail(CUDA_ERROR_NOT_SUPPORTED, "device attribute %d is not simulated",
         which);
  }
}

} // namespace

namespace gradfuse::sim {

void checkDevice(CUdevice device) {
  if (device < 0 ||
      device >= std::min(driver().config.deviceCount, kMaxDevices))
    fail(CUDA_ERROR_INVALID_DEVICE, "there is no device %d", device);
}

CUctx_st &attachedContext() {
  if (stack.size == 0)
    fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
  CUctx_st &context = *stack.items[stack.size - 1];
  if (context.retains == 0)
    fail(CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context was released");
  return context;
}

void checkHealthy(const CUctx_st &context) {
  if (context.sticky != CUDA_SUCCESS)
    throw Fault{context.sticky, {}};
}

CUctx_st &currentContext() {
  CUctx_st &context = attachedContext();
  checkHealthy(context);
  return context;
}

} // namespace gradfuse::sim

CUresult cuInit(unsigned flags) {
  return callAnyTime([&] {
    require(flags == 0, "the flags must be 0");
    driver().gpu();
    if (driver().config.deviceCount == 0)
      fail(CUDA_ERROR_NO_DEVICE, "there are no devices");
    driver().initialized = true;
  });
}

CUresult cuDriverGetVersion(int *driverVersion) {
  return callAnyTime(
      [&] { deref(driverVersion) = driver().config.driverVersion; });
}

CUresult cuDeviceGetCount(int *count) {
  return call([&] { deref(count) = driver().config.deviceCount; });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return call([&] {
    checkDevice(ordinal);
    deref(device) = ordinal;
  });
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
  return call([&] {
    checkDevice(dev);
    require(len > 0, "the buffer is empty");
    std::snprintf(&deref(name), len, "gradfuse simulator (%s)",
                  driver().gpu().model);
  });
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev) {
  return call([&] {
    checkDevice(dev);
    deref(bytes) = driver().memoryBytes();
  });
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib,
                              CUdevice dev) {
  return call([&] {
    checkDevice(dev);
    deref(pi) = attribute(attrib);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
  return call([&] {
    checkDevice(dev);
    deref(pctx) = &driver().contexts[dev];
    ++(*pctx)->retains;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
  return call([&] {
    // A test may have lowered the device count since it retained this one.
    if (dev < 0 || dev >= kMaxDevices || driver().contexts[dev].retains == 0)
      fail(CUDA_ERROR_INVALID_CONTEXT, "device %d's context is not retained",
           dev);
    if (--driver().contexts[dev].retains == 0)
      destroyResources(driver().contexts[dev]);
  });
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev) {
  return call([&] {
    checkDevice(dev);
    destroyResources(driver().contexts[dev]);
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags,
                                    int *active) {
  return call([&] {
    checkDevice(dev);
    deref(flags) = 0;
    deref(active) = driver().contexts[dev].retains != 0;
  });
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
  return call([&] {
    deref(pctx) = stack.size ? stack.items[stack.size - 1] : nullptr;
  });
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
  return call([&] {
    if (ctx)
      checkContext(ctx);
    stack.size -= stack.size != 0;
    if (ctx)
      push(ctx);
  });
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
  return call([&] { push(ctx); });
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
  return call([&] {
    if (stack.size == 0)
      fail(CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    --stack.size;
    if (pctx)
      *pctx = stack.items[stack.size];
  });
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return call([&] { deref(device) = attachedContext().device; });
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext ctx) {
  return call([&] {
    if (ctx)
      checkContext(ctx);
    deref(device) = (ctx ? *ctx : attachedContext()).device;
  });
}

CUresult cuCtxSynchronize() {
  return call([&] { synchronize(attachedContext()); });
}

CUresult cuCtxSynchronize_v2(CUcontext ctx) {
  return call([&] {
    if (ctx)
      checkContext(ctx);
    synchronize(ctx ? *ctx : attachedContext());
  });
}
