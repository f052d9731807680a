#include "runtime/cuda/CudaKernels.h"

#include "runtime/core/Errors.h"
#include "runtime/core/PlanWalk.h"
#include "runtime/core/Validate.h"
#include "runtime/cuda/CopyKernel.h"
#include "runtime/cuda/jit/Jit.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>
#include <utility>

namespace gradfuse::runtime {
namespace {

constexpr int64_t kMaxBlocks = INT32_MAX;
constexpr int kCopyBlocksPerSm = 8;
/// The graphs of older drivers have no edge for a dependent launch.
constexpr int kFirstToCaptureOverlap = 12030;

/// One kernel parameter's bytes, aligned as a `CUtensorMap` must be.
union Parameter {
  Address pointer;
  int64_t integer;
  Status status;
  CUtensorMap map;

  Parameter() : pointer(0) {}
};

CUtensorMapDataType mapType(DType type) {
  return static_cast<CUtensorMapDataType>(info(type).tensorMapType);
}

CUtensorMapSwizzle mapSwizzle(int bytes) {
  switch (bytes) {
  case 32:
    return CU_TENSOR_MAP_SWIZZLE_32B;
  case 64:
    return CU_TENSOR_MAP_SWIZZLE_64B;
  case 128:
    return CU_TENSOR_MAP_SWIZZLE_128B;
  default:
    return CU_TENSOR_MAP_SWIZZLE_NONE;
  }
}

/// A `CUlaunchConfig` with the attributes that it points to.
class LaunchConfig {
public:
  LaunchConfig(int64_t blocks, int threads, int sharedBytes, Stream stream)
      : config{.gridDimX = static_cast<unsigned>(blocks),
               .gridDimY = 1,
               .gridDimZ = 1,
               .blockDimX = static_cast<unsigned>(threads),
               .blockDimY = 1,
               .blockDimZ = 1,
               .sharedMemBytes = static_cast<unsigned>(sharedBytes),
               .hStream = stream,
               .attrs = attributes.data(),
               .numAttrs = 0} {}
  LaunchConfig(const LaunchConfig &) = delete;
  LaunchConfig &operator=(const LaunchConfig &) = delete;

  void setCluster(int blocks) {
    add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {
        static_cast<unsigned>(blocks), 1, 1};
  }
  void setDependent() {
    add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        .programmaticStreamSerializationAllowed = 1;
  }
  const CUlaunchConfig *get() const { return &config; }

private:
  CUlaunchAttributeValue &add(CUlaunchAttributeID id) {
    CUlaunchAttribute &attribute = attributes[config.numAttrs++];
    attribute.id = id;
    return attribute.value;
  }

  std::array<CUlaunchAttribute, 2> attributes{};
  CUlaunchConfig config;
};

/// All that decides how many of a launch's clusters the GPU holds at once.
using ClusterShape = std::tuple<int, int, int, int>;

ClusterShape clusterShapeOf(const plan::Launch &launch) {
  return {launch.kernel, launch.threads, launch.sharedBytes,
          launch.clusterBlocks};
}

class CudaKernels final : public LoadedKernels {
public:
  CudaKernels(const Driver &driver, const Gpu &gpu)
      : driver(driver), gpu(gpu) {}
  CudaKernels(const CudaKernels &) = delete;
  CudaKernels &operator=(const CudaKernels &) = delete;
  ~CudaKernels() override {
    const OutsideCapture outside(driver);
    for (CUmodule module : modules)
      driver.callModuleUnload(module);
  }

  Result<void> load(const plan::PlanData &plan) {
    const auto choice = chooseBinaries(plan, gpu);
    GRADFUSE_TRY(choice);
    Result<std::vector<jit::Binary>> compiled = std::vector<jit::Binary>();
    if (!choice->carried)
      compiled = jit::compileAll(plan.kernels, choice->target, plan.headers,
                                 driver.version / 1000);
    GRADFUSE_TRY(compiled);

    modules.reserve(plan.kernels.size() + 1);
    for (size_t i = 0; i < plan.kernels.size(); ++i) {
      const plan::Kernel &kernel = plan.kernels[i];
      const auto function = loadFunction(
          (choice->carried ? kernel.cubin : (*compiled)[i].cubin).c_str(),
          kernel.name);
      GRADFUSE_TRY(function);
      functions.push_back(*function);
    }
    const auto function = loadFunction(kCopyKernelPtx, kCopyKernelName);
    GRADFUSE_TRY(function);
    copyFunction = *function;
    GRADFUSE_TRY(allowSharedMemory(plan));
    for (const plan::Phase *phase : {&plan.forward, &plan.backward})
      for (const plan::Launch *launch : plan::launchesOf(*phase))
        if (launch->clusterBlocks > 1)
          GRADFUSE_TRY(
              countClusters(*launch, plan.kernels[launch->kernel].name));
    return {};
  }

  Result<void> launch(const plan::Launch &launch, int64_t blocks,
                      const Frame &frame, Stream stream) const override {
    return issue(launch, blocks, frame, stream, Overlap::No);
  }

  Result<void> launchDependent(const plan::Launch &launch, int64_t blocks,
                               const Frame &frame,
                               Stream stream) const override {
    return issue(launch, blocks, frame, stream,
                 driver.version >= kFirstToCaptureOverlap ? Overlap::Yes
                                                          : Overlap::No);
  }

  Result<void> copy(const StridedCopy &copy, Stream stream) const override {
    StridedCopy values = copy;
    void *pointers[] = {&values.to,        &values.from, &values.count,
                        &values.unitBytes, &values.rank, &values.axes};
    const int64_t blocks = std::min<int64_t>(
        (copy.count + kCopyKernelThreads - 1) / kCopyKernelThreads,
        kCopyBlocksPerSm * gpu.multiprocessors);
    const LaunchConfig config(blocks, kCopyKernelThreads, 0, stream);
    return driver.check(driver.callLaunchKernelEx(config.get(), copyFunction,
                                                  pointers, nullptr),
                        "copy a strided tensor");
  }

private:
  enum class Overlap : bool { No, Yes };

  Result<void> issue(const plan::Launch &launch, int64_t blocks,
                     const Frame &frame, Stream stream, Overlap overlap) const {
    if (blocks % launch.clusterBlocks != 0)
      return makeError(ErrorCode::InvalidFile,
                       "the plan is malformed: expected whole clusters of ",
                       launch.clusterBlocks, " blocks, found ", blocks,
                       " blocks");
    if (launch.persistentBlocksPerSm > 0)
      blocks = std::min(blocks, residentBlocks(launch));
    if (blocks > kMaxBlocks)
      return invalidArgument("expected under 2^31 blocks, found ", blocks,
                             "; split the batch");
    thread_local std::vector<Parameter> values;
    values.resize(std::max(values.size(), launch.arguments.size()));
    std::array<void *, plan::kMaxArguments> pointers;
    for (size_t i = 0; i < launch.arguments.size(); ++i) {
      GRADFUSE_TRY(evaluate(launch.arguments[i], frame, values[i]));
      pointers[i] = &values[i];
    }
    LaunchConfig config(blocks, launch.threads, launch.sharedBytes, stream);
    if (launch.clusterBlocks > 1)
      config.setCluster(launch.clusterBlocks);
    if (overlap == Overlap::Yes)
      config.setDependent();
    return driver.check(driver.callLaunchKernelEx(config.get(),
                                                  functions[launch.kernel],
                                                  pointers.data(), nullptr),
                        "launch it");
  }

  /// Finding the function also loads it, where the driver loads lazily.
  Result<CUfunction> loadFunction(const char *image, const std::string &name) {
    CUmodule module = nullptr;
    GRADFUSE_TRY(driver.check(driver.callModuleLoadData(&module, image),
                              "load kernel " + name));
    modules.push_back(module);
    CUfunction function = nullptr;
    GRADFUSE_TRY(driver.check(
        driver.callModuleGetFunction(&function, module, name.c_str()),
        "find kernel " + name));
    return function;
  }

  Result<void> allowSharedMemory(const plan::PlanData &plan) const {
    std::map<int, int> needs;
    for (const plan::Phase *phase : {&plan.forward, &plan.backward})
      for (const plan::Launch *launch : plan::launchesOf(*phase))
        needs[launch->kernel] =
            std::max(needs[launch->kernel], launch->sharedBytes);
    for (const auto &[kernel, bytes] : needs)
      GRADFUSE_TRY(driver.check(
          driver.callFuncSetAttribute(
              functions[kernel],
              CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes),
          concatText("give kernel ", plan.kernels[kernel].name, " ", bytes,
                     " bytes of shared memory on ", gpu.name)));
    return {};
  }

  Result<void> countClusters(const plan::Launch &launch,
                             const std::string &name) {
    const auto [entry, isNew] =
        residentClusters.try_emplace(clusterShapeOf(launch));
    if (!isNew)
      return {};
    LaunchConfig config(launch.clusterBlocks, launch.threads,
                        launch.sharedBytes, nullptr);
    config.setCluster(launch.clusterBlocks);
    GRADFUSE_TRY(driver.check(
        driver.callOccupancyMaxActiveClusters(
            &entry->second, functions[launch.kernel], config.get()),
        "count the clusters of kernel " + name));
    if (entry->second < 1)
      return makeError(ErrorCode::Unavailable, gpu.name,
                       " has no room for a cluster of ", launch.clusterBlocks,
                       " blocks of kernel ", name,
                       ": compile with --without=multicast");
    return {};
  }

  /// A cluster must lie within one group of multiprocessors, so some of those
  /// may stay idle. Only the driver knows how many.
  int64_t residentBlocks(const plan::Launch &launch) const {
    const int64_t blocks =
        int64_t{launch.persistentBlocksPerSm} * gpu.multiprocessors;
    if (launch.clusterBlocks == 1)
      return blocks;
    return launch.clusterBlocks *
           std::clamp<int64_t>(blocks / launch.clusterBlocks, 1,
                               residentClusters.at(clusterShapeOf(launch)));
  }

  Result<void> evaluate(const plan::Argument &argument, const Frame &frame,
                        Parameter &value) const {
    if (const auto *view = std::get_if<plan::View>(&argument)) {
      const auto address = frame.resolve(*view);
      GRADFUSE_TRY(address);
      value.pointer = *address;
    } else if (const auto *size = std::get_if<plan::SizeExpr>(&argument)) {
      const auto integer = size->evaluate(frame.symbols);
      if (!integer)
        return invalidArgument("at these shapes an argument overflows");
      value.integer = *integer;
    } else if (const auto *map = std::get_if<plan::TensorMap>(&argument)) {
      return encode(*map, frame, value.map);
    } else {
      value.status = frame.status;
    }
    return {};
  }

  Result<void> encode(const plan::TensorMap &map, const Frame &frame,
                      CUtensorMap &encoded) const {
    const auto base = frame.resolve(map.base);
    GRADFUSE_TRY(base);
    std::array<cuuint64_t, plan::kMaxTensorMapRank> dims{}, strides{};
    std::array<cuuint32_t, plan::kMaxTensorMapRank> box{}, steps{};
    for (size_t axis = 0; axis < map.dims.size(); ++axis) {
      const auto size = evaluateSize(map.dims[axis], frame.symbols);
      GRADFUSE_TRY(size);
      dims[axis] = std::max<int64_t>(*size, 1);
      box[axis] = map.box[axis];
      steps[axis] = 1;
      if (axis == 0)
        continue;
      const auto stride =
          evaluateSize(map.byteStrides[axis - 1], frame.symbols);
      GRADFUSE_TRY(stride);
      // Over an empty axis the stride is 0, but must cover its stand-in of 1.
      const cuuint64_t inner = axis == 1 ? 16 : strides[axis - 2];
      strides[axis - 1] = *stride > 0 ? *stride : inner * dims[axis - 1];
    }
    return driver.check(
        driver.callTensorMapEncodeTiled(
            &encoded, mapType(map.type), map.dims.size(),
            reinterpret_cast<void *>(*base), dims.data(), strides.data(),
            box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            mapSwizzle(map.swizzleBytes), CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "encode a tensor map");
  }

  const Driver &driver;
  const Gpu &gpu;
  std::vector<CUmodule> modules;
  std::vector<CUfunction> functions;
  std::map<ClusterShape, int> residentClusters;
  CUfunction copyFunction = nullptr;
};

} // namespace

Result<std::unique_ptr<LoadedKernels>>
loadCudaKernels(const Driver &driver, const Gpu &gpu,
                const plan::PlanData &plan) {
  auto kernels = std::make_unique<CudaKernels>(driver, gpu);
  GRADFUSE_TRY(kernels->load(plan));
  return std::unique_ptr<LoadedKernels>(std::move(kernels));
}

} // namespace gradfuse::runtime
