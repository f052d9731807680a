// What the simulator exports beside the driver API, for tests and benchmarks.
//
// Link gradfuse_sim and call these directly (a later dlopen("libcuda.so.1")
// then finds the same library), or look them up in a loaded copy:
//
//   auto count = GRADFUSE_SIM_FIND(library, gradfuseSimLaunchCount)();
//
// Work runs at once, inside the call that enqueues it. Device addresses are not
// host addresses. Every entry point is thread-safe. Returned pointers stay
// valid until gradfuseSimClearLogs or gradfuseSimReset.
#pragma once

#include <cstddef>
#include <cstdint>

#define GRADFUSE_SIM_FIND(library, name)                                       \
  reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

namespace gradfuse::sim {

/// When asynchronous copies and products take effect, and the order of warps
/// and blocks: as soon as they may, as late as they may, or at seeded random.
enum class Completion : std::uint8_t { Early, Late, Random };

/// Each field starts from the environment variable named beside it.
struct Config {
  /// 80, 86, 89, 90, 100 or 120; older ones (70, 75) load nothing.
  /// GRADFUSE_SIM_ARCH=sm_90a
  int arch = 80;
  /// GRADFUSE_SIM_DEVICES. With 0, cuInit finds no device.
  int deviceCount = 1;
  /// GRADFUSE_SIM_SMS. With 0, as many as the played GPU has.
  int smCount = 0;
  /// GRADFUSE_SIM_DRIVER_VERSION
  int driverVersion = 13000;
  /// GRADFUSE_SIM_COMPLETION=early|late|random
  Completion completion = Completion::Late;
  /// GRADFUSE_SIM_SEED
  std::uint64_t seed = 1;
  /// GRADFUSE_SIM_EXECUTE=0 checks and logs launches but runs no kernel.
  bool execute = true;
  /// GRADFUSE_SIM_RECORD=0 keeps totals but no logs. Together with `execute`
  /// off, this is the driver that does nothing, for timing the host.
  bool record = true;
  /// GRADFUSE_SIM_CHECK_UNWRITTEN=0 lets never-written global memory read as 0.
  bool checkUnwritten = true;
  /// GRADFUSE_SIM_CP_ASYNC_FENCE=0 lets wgmma read what cp.async wrote with no
  /// proxy fence between them.
  bool cpAsyncFence = true;
  /// GRADFUSE_SIM_QUIET=1 keeps faults and refusals off standard error.
  bool quiet = false;
  /// GRADFUSE_SIM_MEMORY: bytes a device. With 0, what the played GPU has.
  std::uint64_t memoryBytes = 0;
  /// GRADFUSE_SIM_ALLOCATIONS: so many more allocations succeed, and later ones
  /// are out of memory. Counts down; negative means no limit.
  std::int64_t allocationsLeft = -1;
  /// GRADFUSE_SIM_LAG=1 counts work as unfinished until the host waits for it,
  /// and reports what races with it.
  bool lag = false;
  /// GRADFUSE_SIM_COUNT_BYTES=1 fills in each kernel's `globalBytes`.
  bool countBytes = false;
};

struct Counters {
  /// Instructions issued, a warp at a time.
  std::uint64_t instructions = 0;
  /// Of those, mma and wgmma.
  std::uint64_t tensorInstructions = 0;
  /// 2 * M * N * K for each of their products.
  std::uint64_t tensorFlops = 0;
  std::uint64_t sharedRequests = 0;
  /// Passes over shared memory beyond the fewest that the access width allows.
  std::uint64_t bankConflicts = 0;
  std::uint64_t globalRequests = 0;
  /// 32-byte sectors that the requests touched.
  std::uint64_t sectors = 0;
  /// The fewest sectors that could hold each request's distinct bytes.
  std::uint64_t fewestSectors = 0;
  /// What TMA read from and wrote to global memory. A multicast reads once.
  std::uint64_t tmaLoadBytes = 0;
  std::uint64_t tmaStoreBytes = 0;
};

/// What a launch moved to and from global memory, by any instruction.
struct ByteCounts {
  /// Each byte as often as it was moved.
  std::uint64_t read = 0, written = 0;
  /// Each byte once. Reading what the launch itself wrote does not count.
  std::uint64_t distinctRead = 0, distinctWritten = 0;
};

struct InstructionRecord {
  int ptxLine;
  /// With its modifiers: "ld.global.nc.v4.u32".
  const char *opcode;
  /// Whether it lies in an innermost loop around a tensor instruction.
  bool inMainLoop;
  Counters counters;
};

enum class LaunchKind : std::uint8_t { Kernel, Memset, Copy, Upload, Download };

/// A kernel, memset or copy, logged when it runs: for a graph, at each replay.
struct LaunchRecord {
  LaunchKind kind;
  /// The kernel's name, or "memset", "copy", "upload" or "download".
  const char *name;
  int device;
  const void *stream;
  unsigned grid[3];
  unsigned block[3];
  /// A kernel's static and dynamic shared memory, or the size of a transfer.
  std::uint64_t bytes;
  Counters total;
  Counters mainLoop;
  /// The instructions that ran, in program order.
  const InstructionRecord *instructions;
  std::size_t instructionCount;
  /// A kernel's blocks in a cluster: 1, 1, 1 if it has no clusters.
  unsigned cluster[3];
  /// Whether it was launched with programmatic stream serialization.
  bool dependent;
  ByteCounts globalBytes;
};

struct AllocationRecord {
  std::uint64_t address;
  std::uint64_t bytes;
  int device;
  bool onHost;
  bool freed;
};

struct Totals {
  std::uint64_t kernelLaunches = 0;
  std::uint64_t graphLaunches = 0;
  std::uint64_t moduleLoads = 0;
  std::uint64_t allocations = 0;
  /// Calls that make the host wait for the device, blocking copies included.
  std::uint64_t synchronizations = 0;
  std::uint64_t peakBytes = 0;
  // The rest describe the present, and gradfuseSimClearLogs leaves them.
  std::uint64_t liveBytes = 0;
  std::uint64_t liveAllocations = 0;
  std::uint64_t liveModules = 0;
  std::uint64_t liveStreams = 0;
  std::uint64_t liveEvents = 0;
  std::uint64_t contextRetains = 0;
};

/// Says whether to run a block. `block` counts x fastest, then y, then z. A
/// cluster runs whole if any of its blocks is accepted.
using BlockFilter = bool (*)(void *user, const char *kernel,
                             std::uint64_t block, std::uint64_t blockCount);

} // namespace gradfuse::sim

#pragma GCC visibility push(default)
extern "C" {

void gradfuseSimGetConfig(gradfuse::sim::Config *config);
/// Takes effect at once. Modules that are loaded stay loaded.
void gradfuseSimSetConfig(const gradfuse::sim::Config *config);
/// Runs only the blocks that `filter` accepts; null runs all.
/// GRADFUSE_SIM_BLOCKS=0,5,-1 does the same, with negatives from the end.
void gradfuseSimSetBlockFilter(gradfuse::sim::BlockFilter filter, void *user);
/// Counts a range of device memory as written without touching it, so that a
/// huge, sparse tensor reads as zeros. False if no allocation holds the range.
bool gradfuseSimMarkWritten(std::uint64_t address, std::uint64_t bytes);

/// GRADFUSE_SIM_LOG=FILE also appends both logs to a file, as lines of JSON.
std::size_t gradfuseSimLaunchCount();
const gradfuse::sim::LaunchRecord *gradfuseSimLaunch(std::size_t index);
std::size_t gradfuseSimAllocationCount();
const gradfuse::sim::AllocationRecord *gradfuseSimAllocation(std::size_t index);
/// A snapshot, good until this thread asks again.
const gradfuse::sim::Totals *gradfuseSimTotals();

/// The text of the last kernel fault or refused driver call, or "". Good until
/// this thread asks again.
const char *gradfuseSimLastFault();

/// Empties the logs and zeroes the totals.
void gradfuseSimClearLogs();
/// The same, and forgets sticky faults and the block filter, and reads the
/// environment again. Contexts, modules and allocations stay.
void gradfuseSimReset();
}
#pragma GCC visibility pop
