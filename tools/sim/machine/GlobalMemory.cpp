#include "tools/sim/machine/GlobalMemory.h"

#include "tools/sim/Fault.h"
#include "tools/sim/machine/ByteTally.h"
#include "tools/sim/machine/Lanes.h"

#include <algorithm>
#include <cinttypes>
#include <sys/mman.h>
#include <utility>

namespace gradfuse::sim {
namespace {

constexpr unsigned kWord = 8;
/// Unmapped space between allocations, so that a stray index hits nothing.
constexpr std::uint64_t kGap = 1ULL << 34;
/// The driver promises this much alignment, so the simulator gives no more.
constexpr std::uint64_t kAlignment = 256;
constexpr std::size_t kFreedKept = 256;

/// Calls `visit(word, byteMask)` for each eight-byte word of a range.
template <class Visit>
void forEachWord(std::uint64_t offset, std::uint64_t bytes, Visit visit) {
  for (std::uint64_t end = offset + bytes; offset < end;) {
    unsigned first = offset % kWord;
    unsigned count = std::min<std::uint64_t>(kWord - first, end - offset);
    visit(offset / kWord, ((1U << count) - 1) << first);
    offset += count;
  }
}

} // namespace

Allocation::Allocation(std::uint64_t deviceAddress, std::uint64_t bytes,
                       int device, bool onHost)
    : address(deviceAddress), bytes(bytes), device(device), onHost(onHost) {
  void *mapping = mmap(nullptr, 2 * mappedBytes(), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED)
    fail(CUDA_ERROR_OUT_OF_MEMORY, "the host cannot map %" PRIu64 " bytes",
         bytes);
  data = static_cast<std::uint8_t *>(mapping);
  shadow = reinterpret_cast<Shadow *>(data + mappedBytes());
  if (onHost) {
    address = reinterpret_cast<std::uintptr_t>(data);
    std::memset(data, kPoisonByte, bytes);
    markWritten(0, bytes);
  }
}

Allocation::~Allocation() { munmap(data, 2 * mappedBytes()); }

std::uint64_t Allocation::mappedBytes() const {
  return (bytes + kWord - 1) / kWord * kWord;
}

void Allocation::markWritten(std::uint64_t offset, std::uint64_t count) {
  std::uint64_t end = offset + count;
  auto range = hostWrites.upper_bound(offset);
  if (range != hostWrites.begin() && std::prev(range)->second >= offset)
    --range;
  while (range != hostWrites.end() && range->first <= end) {
    offset = std::min(offset, range->first);
    end = std::max(end, range->second);
    range = hostWrites.erase(range);
  }
  hostWrites.emplace(offset, end);
  hostWroteAll = end - offset == bytes;
}

bool Allocation::wasWrittenBy(const Footprint &launch) const {
  return lastWriter >= launch.firstBlock;
}

bool Allocation::hostWrote(std::uint64_t offset, std::uint64_t count) const {
  if (hostWroteAll)
    return true;
  auto after = hostWrites.upper_bound(offset);
  return after != hostWrites.begin() &&
         std::prev(after)->second >= offset + count;
}

bool Allocation::isWritten(std::uint64_t offset) const {
  return (shadow[offset / kWord].writtenBytes >> offset % kWord & 1) ||
         hostWrote(offset, 1);
}

void Allocation::readOrPoison(std::uint64_t offset, std::uint64_t count,
                              std::uint8_t *to) const {
  std::memmove(to, data + offset, count);
  if (hostWrote(offset, count))
    return;
  forEachWord(offset, count, [&](std::uint64_t word, unsigned mask) {
    for (unsigned byte : EachLane{mask & ~unsigned(shadow[word].writtenBytes)})
      if (!hostWrote(word * kWord + byte, 1))
        to[word * kWord + byte - offset] = kPoisonByte;
  });
}

Allocation &GlobalMemory::allocate(std::uint64_t bytes, int device,
                                   bool onHost) {
  auto allocation = std::make_unique<Allocation>(nextAddress + kAlignment,
                                                 bytes, device, onHost);
  nextAddress += (bytes / kGap + 2) * kGap;
  std::uint64_t address = allocation->address;
  return *(allocations[address] = std::move(allocation));
}

void GlobalMemory::free(std::uint64_t address) {
  freed.emplace_back(address, allocations.at(address)->bytes);
  if (freed.size() > kFreedKept)
    freed.pop_front();
  hostAtomics.erase(hostAtomics.lower_bound(address),
                    hostAtomics.lower_bound(address + freed.back().second));
  allocations.erase(address);
}

Allocation *GlobalMemory::find(std::uint64_t address,
                               std::uint64_t bytes) const {
  auto after = allocations.upper_bound(address);
  if (after == allocations.begin())
    return nullptr;
  Allocation *allocation = std::prev(after)->second.get();
  return allocation->holds(address, bytes) ? allocation : nullptr;
}

std::string GlobalMemory::describeMiss(std::uint64_t address,
                                       std::uint64_t bytes) const {
  std::string range = format("%" PRIu64 " bytes at %#" PRIx64, bytes, address);
  for (auto [start, size] : freed)
    if (address - start < size)
      return "use after free: " + range;
  for (const auto &[start, allocation] : allocations)
    if (address - start + kGap / 2 < allocation->bytes + kGap)
      return format("out of bounds: %s, offset %" PRId64
                    " of an allocation of %" PRIu64 " bytes",
                    range.c_str(), static_cast<std::int64_t>(address - start),
                    allocation->bytes);
  return "out of bounds: " + range + ", far from any allocation";
}

void GlobalMemory::watchHostAtomics(
    const std::map<std::uint64_t, unsigned> &words) {
  for (auto [address, bytes] : words)
    hostAtomics[address].resize(bytes);
  for (auto &[address, left] : hostAtomics)
    std::memcpy(left.data(), reinterpret_cast<void *>(address), left.size());
}

void GlobalMemory::checkHostAtomics() {
  for (const auto &[address, left] : hostAtomics) {
    if (std::memcmp(left.data(), reinterpret_cast<void *>(address),
                    left.size()) == 0)
      continue;
    std::uint64_t changed = address;
    hostAtomics.clear();
    fail(kUndefinedBehavior,
         "host race: the host wrote to %#" PRIx64
         " while a kernel may still update it with an atomic, which is not "
         "atomic to the host",
         changed);
  }
}

void GlobalMemory::settleHostAtomics() {
  checkHostAtomics();
  hostAtomics.clear();
}

LaunchMemory::LaunchMemory(GlobalMemory &memory, int device,
                           bool checkUnwritten, const std::string &kernel,
                           std::span<const Footprint> unfinished)
    : footprint{kernel, memory.blocksRun + 1}, memory(memory), device(device),
      checkUnwritten(checkUnwritten), unfinished(unfinished) {}

GlobalAccess::GlobalAccess(LaunchMemory &launch)
    : launch(launch), checkUnwritten(launch.checkUnwritten),
      firstBlock(launch.footprint.firstBlock) {}

void GlobalAccess::beginBlock() {
  renumber();
  synchronized = false;
}

void GlobalAccess::renumber() {
  block = launch.footprint.lastBlock = ++launch.memory.blocksRun;
}

void GlobalAccess::findRecent(std::uint64_t address, std::uint64_t bytes) {
  recent = launch.memory.find(address, bytes);
  if (!recent)
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "%s",
         launch.memory.describeMiss(address, bytes).c_str());
  if (recent->device != launch.device && !recent->onHost)
    fail(CUDA_ERROR_ILLEGAL_ADDRESS,
         "%#" PRIx64 " is on device %d, and the kernel on device %d", address,
         recent->device, launch.device);
  if (std::exchange(recent->lastLaunch, firstBlock) != firstBlock)
    launch.footprint.allocations.push_back(recent->address);
}

/// Reads leave no trace in the shadow, so a write is held against every
/// allocation that an unfinished launch touched.
void GlobalAccess::checkBeforeWait(std::uint64_t address, std::uint64_t bytes,
                                   Use use) const {
  for (const Footprint &earlier : launch.unfinished) {
    if (std::ranges::count(earlier.allocations, recent->address) == 0)
      continue;
    if (use != Use::Read)
      fail(
          kUndefinedBehavior,
          "missing dependency wait: this write to %#" PRIx64
          " comes before griddepcontrol.wait, and kernel %s may still use that "
          "allocation",
          address, earlier.kernel.c_str());
    forEachWord(
        address - recent->address, bytes,
        [&](std::uint64_t word, unsigned mask) {
          Allocation::Shadow shadow = recent->shadow[word];
          if (shadow.writer >= earlier.firstBlock &&
              shadow.writer <= earlier.lastBlock && (shadow.writerBytes & mask))
            fail(
                kUndefinedBehavior,
                "missing dependency wait: this read of %#" PRIx64
                " comes before griddepcontrol.wait, and kernel %s writes there",
                address, earlier.kernel.c_str());
        });
  }
}

[[gnu::always_inline]] inline Allocation &
GlobalAccess::locate(std::uint64_t address, std::uint64_t bytes,
                     unsigned alignment, Use use) {
  if (!recent || !recent->holds(address, bytes))
    findRecent(address, bytes);
  if (address & (alignment - 1))
    fail(CUDA_ERROR_MISALIGNED_ADDRESS,
         "misaligned: %u bytes at %#" PRIx64 " in global memory", alignment,
         address);
  if (!*hasWaited) [[unlikely]]
    checkBeforeWait(address, bytes, use);
  if (launch.tally) [[unlikely]] {
    if (use != Use::Write)
      launch.tally->read(address, bytes);
    if (use != Use::Read)
      launch.tally->write(address, bytes);
  }
  return *recent;
}

inline void GlobalAccess::checkRead(const Allocation &allocation,
                                    std::uint64_t offset, unsigned bytes,
                                    bool nonCoherent) const {
  bool mayBeUnwritten = checkUnwritten && !allocation.hostWroteAll;
  if (!mayBeUnwritten && allocation.lastWriter < firstBlock)
    return;
  forEachWord(offset, bytes, [&](std::uint64_t word, unsigned mask) {
    Allocation::Shadow shadow = allocation.shadow[word];
    if (shadow.writer >= firstBlock && (shadow.writerBytes & mask) &&
        (nonCoherent || isRival(shadow.writer)))
      fail(kUndefinedBehavior, "global race: this read of %#" PRIx64 " %s",
           allocation.address + offset,
           nonCoherent ? "is non-coherent, and the launch wrote there"
                       : "follows another block's write in the same launch");
    unsigned missing = mask & ~unsigned(shadow.writtenBytes);
    if (!mayBeUnwritten || !missing || allocation.hostWrote(offset, bytes))
      return;
    for (unsigned byte : EachLane{missing})
      if (!allocation.isWritten(word * kWord + byte))
        fail(kUndefinedBehavior,
             "uninitialised read at offset %" PRIu64 " of the %" PRIu64
             " bytes of global memory at %#" PRIx64,
             word * kWord + byte, allocation.bytes, allocation.address);
  });
}

const std::uint8_t *GlobalAccess::read(std::uint64_t address, unsigned bytes,
                                       bool nonCoherent) {
  Allocation &allocation = locate(address, bytes, bytes, Use::Read);
  checkRead(allocation, address - allocation.address, bytes, nonCoherent);
  return allocation.data + (address - allocation.address);
}

const std::uint8_t *GlobalAccess::readPrefix(std::uint64_t address,
                                             unsigned bytes,
                                             unsigned alignment) {
  Allocation &allocation = locate(address, bytes, alignment, Use::Read);
  checkRead(allocation, address - allocation.address, bytes, false);
  return allocation.data + (address - allocation.address);
}

inline void GlobalAccess::store(Allocation &allocation, std::uint64_t offset,
                                std::uint64_t bytes, const std::uint8_t *from) {
  forEachWord(offset, bytes, [&](std::uint64_t word, unsigned mask) {
    Allocation::Shadow shadow = allocation.shadow[word];
    if (isRival(shadow.writer))
      for (unsigned byte : EachLane{mask & unsigned(shadow.writerBytes)})
        if (std::uint64_t at = word * kWord + byte;
            allocation.data[at] != from[at - offset])
          fail(kUndefinedBehavior,
               "global race: another block of this launch wrote a different "
               "value to %#" PRIx64,
               allocation.address + at);
    shadow.writerBytes =
        (shadow.writer == block ? shadow.writerBytes : 0) | mask;
    shadow.writtenBytes |= mask;
    shadow.writer = block;
    allocation.shadow[word] = shadow;
  });
  allocation.lastWriter = block;
  copyBytes(allocation.data + offset, from, bytes);
}

void GlobalAccess::write(std::uint64_t address, unsigned bytes,
                         const void *data) {
  Allocation &allocation = locate(address, bytes, bytes, Use::Write);
  store(allocation, address - allocation.address, bytes,
        static_cast<const std::uint8_t *>(data));
}

std::uint8_t *GlobalAccess::updateAtomically(std::uint64_t address,
                                             unsigned bytes) {
  noteSynchronization();
  Allocation &allocation = locate(address, bytes, bytes, Use::Update);
  checkRead(allocation, address - allocation.address, bytes, false);
  if (allocation.onHost)
    launch.hostAtomics[address] = bytes;
  return allocation.data + (address - allocation.address);
}

void GlobalAccess::readSpan(std::uint64_t address, std::uint64_t bytes,
                            std::uint8_t *to) {
  Allocation &allocation = locate(address, bytes, 1, Use::Read);
  std::uint64_t offset = address - allocation.address;
  if (checkUnwritten)
    allocation.readOrPoison(offset, bytes, to);
  else
    std::memcpy(to, allocation.data + offset, bytes);
}

void GlobalAccess::writeSpan(std::uint64_t address, std::uint64_t bytes,
                             const std::uint8_t *from) {
  Allocation &allocation = locate(address, bytes, 1, Use::Write);
  store(allocation, address - allocation.address, bytes, from);
}

/// The order of float additions shows, so two blocks that add to one value are
/// a race, as two that write it are.
void GlobalAccess::addSpan(std::uint64_t address, std::uint64_t bytes,
                           const std::uint8_t *from) {
  Allocation &allocation = locate(address, bytes, sizeof(float), Use::Update);
  std::uint64_t offset = address - allocation.address;
  checkRead(allocation, offset, bytes, false);
  std::vector<float> sums(bytes / sizeof(float)), terms(sums.size());
  std::memcpy(sums.data(), allocation.data + offset, bytes);
  std::memcpy(terms.data(), from, bytes);
  for (std::size_t i = 0; i < sums.size(); ++i)
    sums[i] += terms[i];
  store(allocation, offset, bytes,
        reinterpret_cast<const std::uint8_t *>(sums.data()));
}

} // namespace gradfuse::sim
