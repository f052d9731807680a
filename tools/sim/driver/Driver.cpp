// Configuration, error reports, and the entry points of Control.h.
#include "tools/sim/driver/Driver.h"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>

using namespace gradfuse::sim;

namespace {

template <class T>
bool parseNumber(std::string_view text, T &number) {
  auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

bool parseFlag(std::string_view text, bool &flag) {
  flag = text == "1";
  return flag || text == "0";
}

bool parseArch(std::string_view text, int &arch) {
  if (text.ends_with('a'))
    text.remove_suffix(1);
  return text.starts_with("sm_") && parseNumber(text.substr(3), arch);
}

bool parseCompletion(std::string_view text, Completion &completion) {
  completion = text == "early"    ? Completion::Early
               : text == "random" ? Completion::Random
                                  : Completion::Late;
  return completion != Completion::Late || text == "late";
}

bool parseBlocks(std::string_view text, std::vector<std::int64_t> &blocks) {
  for (;;) {
    std::size_t comma = text.find(',');
    if (!parseNumber(text.substr(0, comma), blocks.emplace_back()))
      return false;
    if (comma == std::string_view::npos)
      return true;
    text.remove_prefix(comma + 1);
  }
}

} // namespace

namespace gradfuse::sim {

/// Never destroyed, since callers may release things as the process exits.
Driver &driver() {
  static Driver &instance = *new Driver;
  return instance;
}

bool &isInCallback() {
  thread_local bool inCallback = false;
  return inCallback;
}

Driver::Driver() {
  for (int device = 0; device < kMaxDevices; ++device)
    contexts.push_back({device});
  readEnvironment();
}

void Driver::readEnvironment() {
  config = {};
  chosenBlocks.clear();
  environmentError.clear();
  auto read = [&]<class T>(const char *name, T &field, const char *expected,
                           bool (*parse)(std::string_view, T &)) {
    const char *text = std::getenv(name);
    if (text && *text && !parse(text, field))
      environmentError =
          format("%s is '%s': expected %s", name, text, expected);
  };
  auto number = [&]<class T>(const char *name, T &field) {
    read(name, field, "a number", parseNumber<T>);
  };
  auto flag = [&](const char *name, bool &field) {
    read(name, field, "0 or 1", parseFlag);
  };
  read("GRADFUSE_SIM_ARCH", config.arch, "a name like sm_80", parseArch);
  read("GRADFUSE_SIM_COMPLETION", config.completion, "early, late or random",
       parseCompletion);
  read("GRADFUSE_SIM_BLOCKS", chosenBlocks, "a list like 0,5,-1", parseBlocks);
  number("GRADFUSE_SIM_DEVICES", config.deviceCount);
  number("GRADFUSE_SIM_SMS", config.smCount);
  number("GRADFUSE_SIM_DRIVER_VERSION", config.driverVersion);
  number("GRADFUSE_SIM_SEED", config.seed);
  number("GRADFUSE_SIM_MEMORY", config.memoryBytes);
  number("GRADFUSE_SIM_ALLOCATIONS", config.allocationsLeft);
  flag("GRADFUSE_SIM_EXECUTE", config.execute);
  flag("GRADFUSE_SIM_RECORD", config.record);
  flag("GRADFUSE_SIM_CHECK_UNWRITTEN", config.checkUnwritten);
  flag("GRADFUSE_SIM_CP_ASYNC_FENCE", config.cpAsyncFence);
  flag("GRADFUSE_SIM_LAG", config.lag);
  flag("GRADFUSE_SIM_COUNT_BYTES", config.countBytes);
  flag("GRADFUSE_SIM_QUIET", config.quiet);
  const char *path = std::getenv("GRADFUSE_SIM_LOG");
  log.path = path ? path : "";
}

const Gpu &Driver::gpu() const {
  if (!environmentError.empty())
    fail(CUDA_ERROR_INVALID_VALUE, "%s", environmentError.c_str());
  if (config.deviceCount < 0 || config.deviceCount > kMaxDevices)
    fail(CUDA_ERROR_INVALID_VALUE, "cannot play %d devices, only up to %d",
         config.deviceCount, kMaxDevices);
  if (const Gpu *found = std::ranges::find(kGpus, config.arch, &Gpu::arch);
      found != std::end(kGpus))
    return *found;
  std::string known;
  for (const Gpu &gpu : kGpus)
    known += format(" sm_%d", gpu.arch);
  fail(CUDA_ERROR_INVALID_VALUE, "cannot play sm_%d, only%s", config.arch,
       known.c_str());
}

std::uint64_t Driver::memoryBytes() const {
  return config.memoryBytes ? config.memoryBytes : gpu().memoryGiB << 30;
}

int Driver::smCount() const {
  return config.smCount ? config.smCount : gpu().smCount;
}

void Driver::noteHostWait() {
  ++log.totals.synchronizations;
  for (CUctx_st &context : contexts)
    context.unfinished.clear();
  memory.settleHostAtomics();
}

void Driver::report(const std::string &message) {
  lastFault = message;
  if (!config.quiet)
    std::fprintf(stderr, "gradfuse-sim: %s\n", message.c_str());
}

CUresult refuseCall(const char *name) {
  try {
    throw;
  } catch (const Fault &fault) {
    // A sticky fault has no message: it was reported when it happened.
    if (!fault.message.empty())
      driver().report(format("%s: %s", name, fault.message.c_str()));
    return fault.code;
  } catch (const std::bad_alloc &) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception &error) {
    driver().report(format("%s: %s", name, error.what()));
    return CUDA_ERROR_UNKNOWN;
  }
}

} // namespace gradfuse::sim

void gradfuseSimGetConfig(Config *config) {
  std::scoped_lock lock(driver().mutex);
  *config = driver().config;
}

void gradfuseSimSetConfig(const Config *config) {
  std::scoped_lock lock(driver().mutex);
  driver().config = *config;
  driver().environmentError.clear();
}

void gradfuseSimSetBlockFilter(BlockFilter filter, void *user) {
  std::scoped_lock lock(driver().mutex);
  driver().blockFilter = filter;
  driver().blockFilterUser = user;
}

bool gradfuseSimMarkWritten(std::uint64_t address, std::uint64_t bytes) {
  std::scoped_lock lock(driver().mutex);
  Allocation *allocation = driver().memory.find(address, bytes);
  if (allocation)
    allocation->markWritten(address - allocation->address, bytes);
  return allocation != nullptr;
}

std::size_t gradfuseSimLaunchCount() {
  std::scoped_lock lock(driver().mutex);
  return driver().log.launches.size();
}

const LaunchRecord *gradfuseSimLaunch(std::size_t index) {
  std::scoped_lock lock(driver().mutex);
  const auto &launches = driver().log.launches;
  return index < launches.size() ? &launches[index] : nullptr;
}

std::size_t gradfuseSimAllocationCount() {
  std::scoped_lock lock(driver().mutex);
  return driver().log.allocations.size();
}

const AllocationRecord *gradfuseSimAllocation(std::size_t index) {
  std::scoped_lock lock(driver().mutex);
  const auto &allocations = driver().log.allocations;
  return index < allocations.size() ? &allocations[index] : nullptr;
}

const Totals *gradfuseSimTotals() {
  thread_local Totals totals;
  Driver &state = driver();
  std::scoped_lock lock(state.mutex);
  totals = state.log.totals;
  totals.liveAllocations = state.allocations.size();
  totals.liveModules = state.modules.size();
  totals.liveStreams = state.streams.size();
  totals.liveEvents = state.events.size();
  for (const CUctx_st &context : state.contexts)
    totals.contextRetains += context.retains;
  return &totals;
}

const char *gradfuseSimLastFault() {
  thread_local std::string text;
  std::scoped_lock lock(driver().mutex);
  text = driver().lastFault;
  return text.c_str();
}

void gradfuseSimClearLogs() {
  std::scoped_lock lock(driver().mutex);
  driver().log.clear();
}

void gradfuseSimReset() {
  Driver &state = driver();
  std::scoped_lock lock(state.mutex);
  state.log.clear();
  state.lastFault.clear();
  state.blockFilter = nullptr;
  for (CUctx_st &context : state.contexts)
    context.sticky = CUDA_SUCCESS;
  state.readEnvironment();
}
