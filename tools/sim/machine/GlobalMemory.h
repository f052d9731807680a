// Device memory: lazily mapped, and aware of which bytes were ever written.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace gradfuse::sim {

class ByteTally;
struct Footprint;

class Allocation {
public:
  /// A host allocation has its host address, and counts as written throughout.
  Allocation(std::uint64_t deviceAddress, std::uint64_t bytes, int device,
             bool onHost);
  ~Allocation();
  Allocation(const Allocation &) = delete;
  Allocation &operator=(const Allocation &) = delete;

  bool holds(std::uint64_t at, std::uint64_t count) const {
    return at - address < bytes && count <= bytes - (at - address);
  }
  void markWritten(std::uint64_t offset, std::uint64_t count);
  /// Whether that launch, which is the latest, stored to it.
  bool wasWrittenBy(const Footprint &launch) const;
  /// Copies out, with poison for the bytes that were never written.
  void readOrPoison(std::uint64_t offset, std::uint64_t count,
                    std::uint8_t *to) const;

  std::uint64_t address, bytes;
  int device;
  bool onHost;
  std::uint8_t *data = nullptr;

private:
  friend class GlobalAccess;

  /// What kernels did to eight bytes.
  struct Shadow {
    /// The block that wrote last, numbered across launches.
    std::uint64_t writer : 48;
    std::uint64_t writerBytes : 8;
    std::uint64_t writtenBytes : 8;
  };

  bool hostWrote(std::uint64_t offset, std::uint64_t count) const;
  bool isWritten(std::uint64_t offset) const;
  std::uint64_t mappedBytes() const;

  Shadow *shadow = nullptr;
  /// Disjoint ranges that copies and memsets wrote, from begin to end.
  std::map<std::uint64_t, std::uint64_t> hostWrites;
  bool hostWroteAll = false;
  std::uint64_t lastWriter = 0;
  /// The first block of the last launch that touched it.
  std::uint64_t lastLaunch = 0;
};

class GlobalMemory {
public:
  static bool isDeviceAddress(std::uint64_t address) {
    return address >= kFirstAddress;
  }

  Allocation &allocate(std::uint64_t bytes, int device, bool onHost);
  void free(std::uint64_t address);
  /// Null unless one allocation holds all of the range.
  Allocation *find(std::uint64_t address, std::uint64_t bytes = 1) const;
  /// Says where a range that `find` rejected lies.
  std::string describeMiss(std::uint64_t address, std::uint64_t bytes) const;

  /// To the host, a kernel's atomic on host memory is a load and a store, so it
  /// may undo a store of the host's. These watch such words, given by address
  /// and size, from the end of their launch until the host waits.
  void watchHostAtomics(const std::map<std::uint64_t, unsigned> &words);
  /// Fails if the host has changed one.
  void checkHostAtomics();
  /// The same, and stops watching.
  void settleHostAtomics();

private:
  friend class GlobalAccess;
  friend class LaunchMemory;

  /// What the watched words held when their launch ended.
  std::map<std::uint64_t, std::string> hostAtomics;

  std::map<std::uint64_t, std::unique_ptr<Allocation>> allocations;
  /// The addresses and sizes of the latest.
  std::deque<std::pair<std::uint64_t, std::uint64_t>> freed;
  /// Device addresses lie above the host's, and are never reused.
  static constexpr std::uint64_t kFirstAddress = 1ULL << 48;
  std::uint64_t nextAddress = kFirstAddress;
  std::uint64_t blocksRun = 0;
};

/// What a launch did to global memory.
struct Footprint {
  std::string kernel;
  /// The numbers that its blocks wrote under.
  std::uint64_t firstBlock = 0, lastBlock = 0;
  /// The addresses of the allocations that it read or wrote.
  std::vector<std::uint64_t> allocations;
};

/// What the blocks of one launch share.
class LaunchMemory {
public:
  /// The `unfinished` launches may run on until this one's dependency wait.
  LaunchMemory(GlobalMemory &memory, int device, bool checkUnwritten,
               const std::string &kernel,
               std::span<const Footprint> unfinished);

  bool overlaps() const { return !unfinished.empty(); }
  void beginCluster() {
    clusterFirst = clusterSynchronized = memory.blocksRun + 1;
  }
  /// Orders the cluster's writes so far before all that it does next. Its
  /// blocks must then take new numbers.
  void synchronizeCluster() { clusterSynchronized = memory.blocksRun + 1; }

  Footprint footprint;
  /// The addresses and sizes of the host's words that it updated atomically.
  std::map<std::uint64_t, unsigned> hostAtomics;
  /// Whether some block passes its dependency wait before it lets the next
  /// launch start, which therefore overlaps none but this one.
  bool holdsBackDependents = false;
  /// Null unless bytes are counted.
  ByteTally *tally = nullptr;

private:
  friend class GlobalAccess;

  GlobalMemory &memory;
  int device;
  bool checkUnwritten;
  std::span<const Footprint> unfinished;
  std::uint64_t clusterFirst = 0, clusterSynchronized = 0;
};

/// Global memory as one block sees it. Each access is 1 to 16 bytes, aligned
/// to its size, except where a name says "span".
class GlobalAccess {
public:
  explicit GlobalAccess(LaunchMemory &launch);

  void beginBlock();
  void renumber();
  /// Later accesses are by a warp for which `waited` is 0 until it is past the
  /// dependency wait.
  void actFor(const std::uint32_t &waited) { hasWaited = &waited; }
  /// After an atomic or an acquire, a block may touch what others wrote.
  void noteSynchronization() { synchronized = true; }

  const std::uint8_t *read(std::uint64_t address, unsigned bytes,
                           bool nonCoherent = false);
  /// Reads the first `bytes` of an access aligned to `alignment`.
  const std::uint8_t *readPrefix(std::uint64_t address, unsigned bytes,
                                 unsigned alignment);
  void write(std::uint64_t address, unsigned bytes, const void *data);
  std::uint8_t *updateAtomically(std::uint64_t address, unsigned bytes);
  /// Bytes that were never written come back as poison and are no fault.
  void readSpan(std::uint64_t address, std::uint64_t bytes, std::uint8_t *to);
  void writeSpan(std::uint64_t address, std::uint64_t bytes,
                 const std::uint8_t *from);
  /// Adds f32 values to those that are there.
  void addSpan(std::uint64_t address, std::uint64_t bytes,
               const std::uint8_t *from);

private:
  enum class Use : std::uint8_t { Read, Write, Update };

  void checkBeforeWait(std::uint64_t address, std::uint64_t bytes,
                       Use use) const;
  void findRecent(std::uint64_t address, std::uint64_t bytes);
  Allocation &locate(std::uint64_t address, std::uint64_t bytes,
                     unsigned alignment, Use use);
  void checkRead(const Allocation &allocation, std::uint64_t offset,
                 unsigned bytes, bool nonCoherent) const;
  void store(Allocation &allocation, std::uint64_t offset, std::uint64_t bytes,
             const std::uint8_t *from);
  bool isRival(std::uint64_t writer) const {
    return writer >= firstBlock && writer != block && !synchronized &&
           (writer < launch.clusterFirst ||
            writer >= launch.clusterSynchronized);
  }

  LaunchMemory &launch;
  const std::uint32_t *hasWaited = nullptr;
  bool checkUnwritten;
  std::uint64_t firstBlock, block = 0;
  bool synchronized = false;
  Allocation *recent = nullptr;
};

} // namespace gradfuse::sim
