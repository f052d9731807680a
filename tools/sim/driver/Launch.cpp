// Kernel launches.
#include "tools/sim/driver/Driver.h"
#include "tools/sim/machine/ByteTally.h"
#include "tools/sim/machine/Cluster.h"

#include <algorithm>
#include <cfenv>
#include <cinttypes>
#include <numeric>

using namespace gradfuse::sim;

namespace {

/// Kernels round to nearest and keep subnormals, whatever the caller has set.
class DefaultFloatEnvironment {
public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved); }

private:
  std::fenv_t saved{};
};

Dim3 padded(const std::vector<unsigned> &sizes) {
  Dim3 full{1, 1, 1};
  std::copy_n(sizes.begin(), std::min(sizes.size(), full.size()), full.begin());
  return full;
}

/// Registers are dealt out eight a thread at a time.
unsigned allotted(unsigned registers) { return (registers + 7) / 8 * 8; }

void checkShape(const CUfunc_st &function, const Launch &launch) {
  const Kernel &kernel = function.kernel;
  const char *name = kernel.name.c_str();
  for (unsigned axis = 0; axis < 3; ++axis)
    if (launch.grid[axis] - 1 >= kMaxGrid[axis] ||
        launch.block[axis] - 1 >= kMaxBlock[axis])
      fail(
          CUDA_ERROR_INVALID_VALUE,
          "kernel %s has %u blocks of %u threads along %c; the limits are 1 to "
          "%u and 1 to %u",
          name, launch.grid[axis], launch.block[axis], "xyz"[axis],
          kMaxGrid[axis], kMaxBlock[axis]);
  if (volume(launch.block) > maxThreadsOf(function))
    fail(CUDA_ERROR_INVALID_VALUE,
         "kernel %s has %" PRIu64
         " threads a block, and its launch bounds and registers allow %u",
         name, volume(launch.block), maxThreadsOf(function));
  if (!kernel.requiredThreads.empty() &&
      launch.block != padded(kernel.requiredThreads))
    fail(CUDA_ERROR_INVALID_VALUE, "kernel %s requires another block size",
         name);
  if (launch.dynamicSharedBytes > function.maxDynamicSharedBytes)
    fail(CUDA_ERROR_INVALID_VALUE,
         "kernel %s takes %u bytes of dynamic shared memory and may take %u: "
         "opt in with cuFuncSetAttribute",
         name, launch.dynamicSharedBytes, function.maxDynamicSharedBytes);
}

void requireHopper(const char *feature) {
  if (int arch = driver().gpu().arch; arch < 90)
    fail(CUDA_ERROR_NOT_SUPPORTED, "%s needs sm_90 or later, and this is sm_%d",
         feature, arch);
}

void applyAttribute(const CUlaunchAttribute &attribute, Launch &launch) {
  const CUlaunchAttributeValue &value = attribute.value;
  switch (attribute.id) {
  case CU_LAUNCH_ATTRIBUTE_IGNORE:
    return;
  case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
    requireHopper("a cluster");
    launch.cluster = {value.clusterDim.x, value.clusterDim.y,
                      value.clusterDim.z};
    launch.hasClusters = true;
    return;
  case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
    return requireHopper("a cluster");
  case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
    launch.dependent = value.programmaticStreamSerializationAllowed != 0;
    if (launch.dependent)
      requireHopper("a dependent launch");
    return;
  default:
    fail(CUDA_ERROR_NOT_SUPPORTED, "launch attribute %d is not simulated",
         attribute.id);
  }
}

/// Takes the kernel's own cluster size where the launch gives none.
void settleCluster(const Kernel &kernel, Launch &launch) {
  const char *name = kernel.name.c_str();
  if (!kernel.requiredCluster.empty()) {
    if (launch.hasClusters && launch.cluster != padded(kernel.requiredCluster))
      fail(CUDA_ERROR_INVALID_CLUSTER_SIZE,
           "kernel %s requires another cluster size", name);
    launch.cluster = padded(kernel.requiredCluster);
    launch.hasClusters = true;
  }
  if (kernel.needsCluster && !launch.hasClusters)
    fail(CUDA_ERROR_INVALID_CLUSTER_SIZE, "kernel %s needs a cluster size",
         name);
  for (unsigned axis = 0; axis < 3; ++axis)
    if (launch.cluster[axis] == 0 || launch.grid[axis] % launch.cluster[axis])
      fail(CUDA_ERROR_INVALID_CLUSTER_SIZE,
           "kernel %s has %u blocks along %c, which is no multiple of the "
           "cluster's %u",
           name, launch.grid[axis], "xyz"[axis], launch.cluster[axis]);
  unsigned most = kMaxBlocksPerCluster;
  if (kernel.maxClusterBlocks != 0)
    most = std::min(most, kernel.maxClusterBlocks);
  if (volume(launch.cluster) > most)
    fail(CUDA_ERROR_INVALID_CLUSTER_SIZE,
         "kernel %s has %" PRIu64 " blocks a cluster, and may have %u", name,
         volume(launch.cluster), most);
}

/// All of a launch but its parameters.
Launch describeLaunch(const CUfunc_st &function, const CUlaunchConfig &config) {
  Launch launch{.kernel = &function.kernel,
                .grid = {config.gridDimX, config.gridDimY, config.gridDimZ},
                .block = {config.blockDimX, config.blockDimY, config.blockDimZ},
                .dynamicSharedBytes = config.sharedMemBytes,
                .registers = function.registers};
  require(config.attrs || config.numAttrs == 0, "the attributes are missing");
  for (const CUlaunchAttribute &attribute :
       std::span(config.attrs, config.numAttrs))
    applyAttribute(attribute, launch);
  checkShape(function, launch);
  settleCluster(function.kernel, launch);
  return launch;
}

/// As its threads, registers and shared memory allow.
std::uint64_t blocksPerSm(const Launch &launch) {
  const Gpu &gpu = driver().gpu();
  std::uint64_t threads = (volume(launch.block) + kLanes - 1) / kLanes * kLanes;
  unsigned sharedBytes = kSharedBase + launch.kernel->staticSharedBytes +
                         launch.dynamicSharedBytes;
  return std::min<std::uint64_t>(
      {kMaxBlocksPerSm, gpu.threadsPerSm / threads,
       kRegistersPerBlock /
           std::max<std::uint64_t>(threads * allotted(launch.registers), 1),
       (kSharedBase + gpu.sharedKiB * 1024) / sharedBytes});
}

std::vector<std::uint8_t> packParameters(const Kernel &kernel, void **pointers,
                                         void **extra) {
  require(!pointers || !extra, "both kernelParams and extra are given");
  std::vector<std::uint8_t> packed(kernel.parameterBytes, kPoisonByte);
  if (packed.empty())
    return packed;
  if (!extra) {
    require(pointers != nullptr, "the kernel's parameters are missing");
    for (const Kernel::Parameter &parameter : kernel.parameters) {
      require(*pointers != nullptr, "a parameter's pointer is null");
      std::memcpy(&packed[parameter.offset], *pointers++, parameter.bytes);
    }
    return packed;
  }
  const void *buffer = nullptr;
  std::size_t size = 0;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
      buffer = extra[1];
    else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
      size = deref(static_cast<std::size_t *>(extra[1]));
    else
      fail(CUDA_ERROR_INVALID_VALUE, "unknown key in extra");
  }
  if (!buffer || size != packed.size())
    fail(CUDA_ERROR_INVALID_VALUE,
         "kernel %s takes %zu bytes of parameters, and is given %zu",
         kernel.name.c_str(), packed.size(), size);
  std::memcpy(packed.data(), buffer, size);
  return packed;
}

bool isChosen(const Kernel &kernel, std::uint64_t block, std::uint64_t count) {
  const Driver &state = driver();
  if (state.blockFilter)
    return state.blockFilter(state.blockFilterUser, kernel.name.c_str(), block,
                             count);
  return state.chosenBlocks.empty() ||
         std::ranges::any_of(state.chosenBlocks, [&](std::int64_t chosen) {
           return block == (chosen < 0 ? count + chosen : chosen);
         });
}

/// A cluster runs whole if any of its blocks is chosen.
bool isChosen(const Launch &launch, std::uint64_t cluster) {
  const Dim3 &grid = launch.grid;
  for (unsigned rank = 0; rank < volume(launch.cluster); ++rank) {
    auto [x, y, z] = launch.blockIndex(cluster, rank);
    if (isChosen(*launch.kernel, (std::uint64_t{z} * grid[1] + y) * grid[0] + x,
                 volume(grid)))
      return true;
  }
  return false;
}

/// A step that visits every cluster once when taken modulo their count.
std::uint64_t clusterStride(const Config &config, std::uint64_t count) {
  if (config.completion != Completion::Random)
    return config.completion == Completion::Early ? 1 : count - 1;
  std::uint64_t stride = (config.seed * 0x9e3779b97f4a7c15 >> 16) % count;
  while (std::gcd(stride, count) != 1)
    ++stride;
  return stride;
}

/// Host memory counts as read, since kernels share it by atomics.
void noteUses(Timeline &timeline, const Footprint &footprint) {
  for (std::uint64_t address : footprint.allocations) {
    const Allocation &allocation = *driver().memory.find(address);
    if (allocation.wasWrittenBy(footprint) && !allocation.onHost)
      timeline.write(address);
    else
      timeline.read(address);
  }
}

/// As on a GPU, a fault is not the launch's result but that of later calls.
std::vector<Counters> execute(const Launch &launch, CUctx_st &context,
                              std::vector<Footprint> &unfinished,
                              Timeline *timeline, ByteTally &tally) {
  Driver &state = driver();
  DefaultFloatEnvironment environment;
  if (!launch.dependent)
    unfinished.clear();
  LaunchMemory memory(state.memory, context.device, state.config.checkUnwritten,
                      launch.kernel->name, unfinished);
  if (state.config.countBytes)
    memory.tally = &tally;
  Cluster cluster(launch, state.config, memory);
  std::uint64_t count = volume(launch.clusters());
  std::uint64_t stride = clusterStride(state.config, count), number = count - 1;
  try {
    state.memory.checkHostAtomics();
    for (std::uint64_t done = 0; done < count; ++done) {
      if (done != 0 || state.config.completion != Completion::Late)
        number = (number + stride) % count;
      if (isChosen(launch, number))
        cluster.run(number);
    }
    if (timeline) {
      noteUses(*timeline, memory.footprint);
      state.memory.watchHostAtomics(memory.hostAtomics);
    }
  } catch (const Fault &fault) {
    context.sticky = fault.code;
    state.report(fault.message);
  }
  if (memory.holdsBackDependents)
    unfinished.clear();
  unfinished.push_back(std::move(memory.footprint));
  return std::move(cluster.counters);
}

/// In a graph, `stream` replays what was captured from `origin`.
void run(const Launch &launch, CUctx_st &context, CUstream stream,
         CUstream origin) {
  Driver &state = driver();
  ++state.log.totals.kernelLaunches;
  Timeline *timeline = beginWork(context, stream, launch.kernel->name);
  if (timeline)
    timeline->read(reinterpret_cast<std::uintptr_t>(launch.kernel));
  std::vector<Counters> counters;
  ByteTally tally;
  if (state.config.execute)
    counters = execute(launch, context, unfinishedOn(context, origin), timeline,
                       tally);
  if (!state.config.record)
    return;
  LaunchRecord record{.kind = LaunchKind::Kernel,
                      .device = context.device,
                      .stream = stream,
                      .bytes = launch.kernel->staticSharedBytes +
                               launch.dynamicSharedBytes,
                      .dependent = launch.dependent,
                      .globalBytes = tally.counts};
  std::ranges::copy(launch.cluster, record.cluster);
  std::ranges::copy(launch.grid, record.grid);
  std::ranges::copy(launch.block, record.block);
  state.log.addKernel(record, *launch.kernel, counters);
}

void launchKernel(const CUlaunchConfig &config, CUfunction handle,
                  void **pointers, void **extra) {
  CUctx_st &context = useStream(config.hStream);
  const std::shared_ptr<CUfunc_st> &function = driver().functions.share(handle);
  if (function->context != &context)
    fail(CUDA_ERROR_INVALID_HANDLE,
         "kernel %s was loaded on device %d, and device %d is current",
         function->kernel.name.c_str(), function->context->device,
         context.device);
  Launch launch = describeLaunch(*function, config);
  launch.parameters = packParameters(function->kernel, pointers, extra);
  enqueue(config.hStream, [launch = std::move(launch),
                           loaded = std::weak_ptr(function),
                           origin = config.hStream](CUstream stream) {
    if (loaded.expired())
      fail(CUDA_ERROR_INVALID_HANDLE, "a kernel of the graph was unloaded");
    run(launch, *loaded.lock()->context, stream, origin);
  });
}

} // namespace

unsigned gradfuse::sim::maxThreadsOf(const CUfunc_st &function) {
  // Each of an SM's four partitions has its own registers.
  constexpr unsigned kPartitions = 4;
  std::uint64_t most = kMaxThreadsPerBlock;
  if (unsigned registers = allotted(function.registers))
    most = std::min<std::uint64_t>(
        most, kRegistersPerBlock / (registers * kLanes * kPartitions) * kLanes *
                  kPartitions);
  if (!function.kernel.maxThreads.empty())
    most = std::min(most, volume(padded(function.kernel.maxThreads)));
  return most;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY,
                        unsigned gridDimZ, unsigned blockDimX,
                        unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream,
                        void **kernelParams, void **extra) {
  return call([&] {
    launchKernel({gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ,
                  sharedMemBytes, hStream},
                 f, kernelParams, extra);
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f,
                          void **kernelParams, void **extra) {
  return call([&] { launchKernel(deref(config), f, kernelParams, extra); });
}

CUresult cuOccupancyMaxActiveClusters(int *numClusters, CUfunction func,
                                      const CUlaunchConfig *config) {
  return call([&] {
    currentContext();
    requireHopper("a cluster");
    Launch launch = describeLaunch(driver().functions[func], deref(config));
    if (!launch.hasClusters)
      fail(CUDA_ERROR_INVALID_CLUSTER_SIZE,
           "neither kernel %s nor the launch gives a cluster size",
           launch.kernel->name.c_str());
    deref(numClusters) = std::max<std::uint64_t>(
        driver().smCount() * blocksPerSm(launch) / volume(launch.cluster), 1);
  });
}
