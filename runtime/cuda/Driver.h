#pragma once

#include "gradfuse/Result.h"

#include <cuda.h>
#include <cudaTypedefs.h>
#include <string>
#include <string_view>

/// Each entry point, with the CUDA version that gave it the signature we call.
/// Asking at a later version could give a function with other parameters.
#define GRADFUSE_DRIVER_FUNCTIONS(X)                                           \
  X(CtxGetCurrent, 4000)                                                       \
  X(CtxPopCurrent, 4000)                                                       \
  X(CtxPushCurrent, 4000)                                                      \
  X(CtxSynchronize, 2000)                                                      \
  X(DeviceGet, 2000)                                                           \
  X(DeviceGetAttribute, 2000)                                                  \
  X(DeviceGetCount, 2000)                                                      \
  X(DeviceGetName, 2000)                                                       \
  X(DevicePrimaryCtxRelease, 11000)                                            \
  X(DevicePrimaryCtxRetain, 7000)                                              \
  X(EventCreate, 2000)                                                         \
  X(EventDestroy, 4000)                                                        \
  X(EventElapsedTime, 2000)                                                    \
  X(EventQuery, 2000)                                                          \
  X(EventRecord, 2000)                                                         \
  X(EventSynchronize, 2000)                                                    \
  X(FuncSetAttribute, 9000)                                                    \
  X(GetErrorName, 6000)                                                        \
  X(GetErrorString, 6000)                                                      \
  X(GraphRetainUserObject, 11030)                                              \
  X(Init, 2000)                                                                \
  X(LaunchKernelEx, 11060)                                                     \
  X(MemAlloc, 3020)                                                            \
  X(MemAllocAsync, 11020)                                                      \
  X(MemFree, 3020)                                                             \
  X(MemFreeAsync, 11020)                                                       \
  X(MemFreeHost, 2000)                                                         \
  X(MemHostAlloc, 2020)                                                        \
  X(MemHostGetDevicePointer, 3020)                                             \
  X(MemcpyDtoDAsync, 3020)                                                     \
  X(MemcpyDtoHAsync, 3020)                                                     \
  X(MemcpyHtoDAsync, 3020)                                                     \
  X(MemsetD32Async, 3020)                                                      \
  X(MemsetD8Async, 3020)                                                       \
  X(ModuleGetFunction, 2000)                                                   \
  X(ModuleLoadData, 2000)                                                      \
  X(ModuleUnload, 2000)                                                        \
  X(OccupancyMaxActiveClusters, 11070)                                         \
  X(StreamGetCaptureInfo, 11030)                                               \
  X(StreamGetId, 12000)                                                        \
  X(StreamSynchronize, 2000)                                                   \
  X(StreamWaitEvent, 3020)                                                     \
  X(TensorMapEncodeTiled, 12000)                                               \
  X(ThreadExchangeStreamCaptureMode, 10010)                                    \
  X(UserObjectCreate, 11030)                                                   \
  X(UserObjectRelease, 11030)

namespace gradfuse::runtime {

/// A started driver library, which stays loaded. `callMemAlloc` is
/// `cuMemAlloc`: cuda.h makes many of the real names macros.
struct Driver {
  static Result<Driver> open(const std::string &path);

  /// `action` follows "cannot", as in "launch it".
  Result<void> check(CUresult status, std::string_view action) const {
    if (status == CUDA_SUCCESS)
      return {};
    return failure(status, action);
  }
  Error failure(CUresult status, std::string_view action) const;

  int version = 0;
#define GRADFUSE_DECLARE(name, since)                                          \
  PFN_cu##name##_v##since call##name = nullptr;
  GRADFUSE_DRIVER_FUNCTIONS(GRADFUSE_DECLARE)
#undef GRADFUSE_DECLARE
};

/// By default, allocating, unloading or waiting for an event breaks any
/// thread's graph capture. Ours never concern work that is being captured.
class OutsideCapture {
public:
  explicit OutsideCapture(const Driver &driver) : driver(driver) {
    driver.callThreadExchangeStreamCaptureMode(&mode);
  }
  OutsideCapture(const OutsideCapture &) = delete;
  OutsideCapture &operator=(const OutsideCapture &) = delete;
  ~OutsideCapture() { driver.callThreadExchangeStreamCaptureMode(&mode); }

private:
  const Driver &driver;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
};

} // namespace gradfuse::runtime
