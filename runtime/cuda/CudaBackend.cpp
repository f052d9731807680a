#include "runtime/cuda/CudaBackend.h"

#include "runtime/core/Errors.h"
#include "runtime/cuda/CudaKernels.h"
#include "runtime/cuda/Driver.h"
#include "runtime/cuda/Gpu.h"
#include "runtime/cuda/PendingWork.h"

#include <array>
#include <utility>

namespace gradfuse::runtime {
namespace {

constexpr int kOldestCapability = 80;

CUevent handleOf(Event event) { return static_cast<CUevent>(event.handle); }

class CudaBackend final : public Backend {
public:
  explicit CudaBackend(const Driver &driver) : driver(driver) {}
  CudaBackend(const CudaBackend &) = delete;
  CudaBackend &operator=(const CudaBackend &) = delete;
  ~CudaBackend() override {
    pending.reset();
    if (context)
      driver.callDevicePrimaryCtxRelease(device);
  }

  Result<void> open(int ordinal) {
    int count = 0;
    GRADFUSE_TRY(driver.check(driver.callDeviceGetCount(&count), "count GPUs"));
    if (ordinal < 0 || ordinal >= count)
      return makeError(ErrorCode::Unavailable, "there is no GPU ", ordinal,
                       ": the driver sees ", count,
                       "; check CUDA_VISIBLE_DEVICES");
    GRADFUSE_TRY(
        driver.check(driver.callDeviceGet(&device, ordinal), "find the GPU"));
    GRADFUSE_TRY(readProperties());
    if (gpu.capability < kOldestCapability)
      return makeError(ErrorCode::Unavailable, "GPU ", ordinal, " (", gpu.name,
                       ") is ", gpu.target(),
                       ": use one of sm_80 (A100, RTX 30) or later");
    described = {gpu.name, gpu.target(), Place::cuda(ordinal)};
    CUcontext retained = nullptr;
    GRADFUSE_TRY(
        driver.check(driver.callDevicePrimaryCtxRetain(&retained, device),
                     "open the GPU's context"));
    context = retained;
    pending = PendingWork::of(driver, context);
    return {};
  }

  const Description &description() const override { return described; }

  Result<std::unique_ptr<LoadedKernels>>
  load(const plan::PlanData &plan) const override {
    return loadCudaKernels(driver, gpu, plan);
  }

  Result<Address> allocate(int64_t bytes) const override {
    const OutsideCapture outside(driver);
    CUdeviceptr memory = 0;
    const CUresult status = driver.callMemAlloc(&memory, bytes);
    return allocated(status, memory, bytes);
  }

  void free(Address memory) const override {
    const OutsideCapture outside(driver);
    driver.callMemFree(memory);
  }

  Result<MappedMemory> allocateMapped(int64_t bytes) const override {
    const OutsideCapture outside(driver);
    void *host = nullptr;
    CUdeviceptr address = 0;
    CUresult status =
        driver.callMemHostAlloc(&host, bytes, CU_MEMHOSTALLOC_DEVICEMAP);
    if (status == CUDA_SUCCESS) {
      status = driver.callMemHostGetDevicePointer(&address, host, 0);
      if (status == CUDA_SUCCESS)
        return MappedMemory{host, address};
      driver.callMemFreeHost(host);
    }
    return driver.failure(status, concatText("allocate ", bytes, " bytes in ",
                                             toString(described.place),
                                             "'s page-locked host memory"));
  }

  void freeMapped(MappedMemory memory) const override {
    const OutsideCapture outside(driver);
    driver.callMemFreeHost(memory.host);
  }

  // Some virtual GPUs have no stream-ordered allocator, and there growth waits.
  Result<Address> allocateOn(Stream stream, int64_t bytes) const override {
    if (!hasMemoryPools)
      return allocate(bytes);
    const OutsideCapture outside(driver);
    CUdeviceptr memory = 0;
    const CUresult status = driver.callMemAllocAsync(&memory, bytes, stream);
    return allocated(status, memory, bytes);
  }

  void freeOn(Stream stream, Address memory) const override {
    const OutsideCapture outside(driver);
    if (hasMemoryPools) {
      driver.callMemFreeAsync(memory, stream);
    } else {
      driver.callStreamSynchronize(stream);
      driver.callMemFree(memory);
    }
  }

  Result<void> copy(Address to, Address from, int64_t bytes,
                    Direction direction, Stream stream) const override {
    if (direction == Direction::ToDevice)
      return driver.check(
          driver.callMemcpyHtoDAsync(to, reinterpret_cast<void *>(from), bytes,
                                     stream),
          "copy to the GPU");
    if (direction == Direction::ToHost)
      return driver.check(
          driver.callMemcpyDtoHAsync(reinterpret_cast<void *>(to), from, bytes,
                                     stream),
          "copy from the GPU");
    return driver.check(driver.callMemcpyDtoDAsync(to, from, bytes, stream),
                        "copy on the GPU");
  }

  Result<void> setBytes(Address to, uint8_t value, int64_t count,
                        Stream stream) const override {
    return driver.check(driver.callMemsetD8Async(to, value, count, stream),
                        "fill memory");
  }

  Result<void> setWords(Address to, uint32_t value, int64_t count,
                        Stream stream) const override {
    return driver.check(driver.callMemsetD32Async(to, value, count, stream),
                        "fill memory");
  }

  Result<Queue> queueOf(Stream stream) const override {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t capture = 0;
    GRADFUSE_TRY(
        driver.check(driver.callStreamGetCaptureInfo(stream, &status, &capture,
                                                     nullptr, nullptr, nullptr),
                     "use the stream"));
    if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
      return driver.failure(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
                            "use the stream");
    // Nothing promises that an id is not 0.
    if (status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
      return Queue{.stream = stream, .capture = capture + 1};
    // A new stream may get the handle of one whose work still runs, but never
    // its id. Asking for the id of a capturing stream would break the capture.
    unsigned long long id = 0;
    const OutsideCapture outside(driver);
    GRADFUSE_TRY(
        driver.check(driver.callStreamGetId(stream, &id), "use the stream"));
    return Queue{.stream = stream, .identity = id + 1};
  }

  Result<void> synchronize(Stream stream) const override {
    return driver.check(driver.callStreamSynchronize(stream),
                        "finish the stream's work");
  }

  Result<void> synchronizeAll() const override {
    return driver.check(driver.callCtxSynchronize(), "finish the GPU's work");
  }

  Result<void> noteWork(const Queue &queue) const override {
    return pending->note(queue);
  }

  void finishWork() const override { pending->finish(); }

  Result<void> finish(Event event) const override {
    const OutsideCapture outside(driver);
    return driver.check(driver.callEventSynchronize(handleOf(event)),
                        "finish an earlier call's work");
  }

  Result<void> callAtEndOfGraph(Stream stream, void (*callback)(void *),
                                void *argument) const override {
    CUuserObject object = nullptr;
    CUresult status = driver.callUserObjectCreate(
        &object, argument, callback, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (status != CUDA_SUCCESS) {
      callback(argument);
      return driver.failure(status, "create a user object for the graph");
    }
    CUstreamCaptureStatus capturing = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph graph = nullptr;
    status = driver.callStreamGetCaptureInfo(stream, &capturing, nullptr,
                                             &graph, nullptr, nullptr);
    if (status == CUDA_SUCCESS)
      status = driver.callGraphRetainUserObject(graph, object, 1,
                                                CU_GRAPH_USER_OBJECT_MOVE);
    if (status != CUDA_SUCCESS)
      driver.callUserObjectRelease(object, 1);
    return driver.check(status, "give a user object to the graph");
  }

  Result<Event> createEvent(Timed timed) const override {
    CUevent event = nullptr;
    GRADFUSE_TRY(driver.check(
        driver.callEventCreate(&event, timed == Timed::Yes
                                           ? CU_EVENT_DEFAULT
                                           : CU_EVENT_DISABLE_TIMING),
        "create an event"));
    return Event{event};
  }

  void destroy(Event event) const override {
    driver.callEventDestroy(handleOf(event));
  }

  Result<void> record(Event event, Stream stream) const override {
    return driver.check(driver.callEventRecord(handleOf(event), stream),
                        "record an event");
  }

  Result<void> waitFor(Event event, Stream stream) const override {
    return driver.check(driver.callStreamWaitEvent(stream, handleOf(event),
                                                   CU_EVENT_WAIT_DEFAULT),
                        "wait for an event");
  }

  bool hasPassed(Event event) const override {
    const OutsideCapture outside(driver);
    return driver.callEventQuery(handleOf(event)) == CUDA_SUCCESS;
  }

  Result<double> millisecondsBetween(Event start, Event end) const override {
    float milliseconds = 0;
    GRADFUSE_TRY(
        driver.check(driver.callEventElapsedTime(&milliseconds, handleOf(start),
                                                 handleOf(end)),
                     "time events"));
    return milliseconds;
  }

private:
  Result<bool> enter() const override {
    CUcontext current = nullptr;
    GRADFUSE_TRY(driver.check(driver.callCtxGetCurrent(&current),
                              "read the current context"));
    if (current == context)
      return false;
    GRADFUSE_TRY(driver.check(driver.callCtxPushCurrent(context),
                              "enter the GPU's context"));
    return true;
  }

  void leave() const override {
    CUcontext popped = nullptr;
    driver.callCtxPopCurrent(&popped);
  }

  Result<void> readProperties() {
    std::array<char, 256> name{};
    GRADFUSE_TRY(driver.check(
        driver.callDeviceGetName(name.data(), name.size() - 1, device),
        "read the GPU's name"));
    gpu.name = name.data();
    int major = 0, minor = 0, pools = 0;
    const std::pair<CUdevice_attribute, int *> wanted[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &gpu.multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
         &gpu.maxSharedBytes},
        {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, &pools}};
    for (const auto &[attribute, value] : wanted)
      GRADFUSE_TRY(
          driver.check(driver.callDeviceGetAttribute(value, attribute, device),
                       "read the GPU's properties"));
    gpu.capability = major * 10 + minor;
    hasMemoryPools = pools != 0;
    return {};
  }

  Result<Address> allocated(CUresult status, CUdeviceptr memory,
                            int64_t bytes) const {
    if (status != CUDA_SUCCESS)
      return driver.failure(status, concatText("allocate ", bytes, " bytes in ",
                                               toString(described.place)));
    return Address{memory};
  }

  const Driver driver;
  CUdevice device = 0;
  CUcontext context = nullptr;
  std::shared_ptr<PendingWork> pending;
  Gpu gpu;
  bool hasMemoryPools = false;
  Description described;
};

} // namespace

Result<std::shared_ptr<Backend>> openCuda(const CudaOptions &options) {
  const auto driver = Driver::open(options.driver);
  GRADFUSE_TRY(driver);
  auto backend = std::make_shared<CudaBackend>(*driver);
  GRADFUSE_TRY(backend->open(options.ordinal));
  return std::shared_ptr<Backend>(std::move(backend));
}

} // namespace gradfuse::runtime
