#include "runtime/cuda/jit/Jit.h"

#include "runtime/core/Errors.h"
#include "runtime/core/Guard.h"
#include "runtime/core/files/Words.h"
#include "runtime/cuda/jit/Cache.h"
#include "runtime/cuda/jit/Nvrtc.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <functional>
#include <map>
#include <optional>
#include <sched.h>
#include <system_error>
#include <thread>
#include <utility>

namespace gradfuse::jit {
namespace {

/// A compilation takes hundreds of megabytes, and ranks share a host.
constexpr size_t kMaxThreads = 16;

std::atomic<int64_t> compilations = 0;

void appendField(std::string &bytes, std::string_view field) {
  files::appendWord(bytes, field.size());
  bytes += field;
}

std::string cacheKey(const Nvrtc &nvrtc, const plan::Kernel &kernel,
                     std::string_view target,
                     std::span<const plan::Header> headers) {
  std::string key = "cubin 2";
  appendField(key, nvrtc.identity());
  for (const std::string &option : nvrtc.optionsFor(target))
    appendField(key, option);
  appendField(key, kernel.source);
  appendField(key, kernel.leanSource);
  for (const plan::Header &header : headers) {
    appendField(key, header.name);
    appendField(key, header.text);
  }
  return key;
}

std::string toEntry(const Binary &binary) {
  std::string entry;
  files::appendWord(entry, binary.isLean);
  appendField(entry, binary.log);
  return entry + binary.cubin;
}

std::optional<Binary> parseEntry(std::string_view entry) {
  if (entry.size() < 2 * files::kWordBytes)
    return std::nullopt;
  const bool isLean = files::takeWord(entry) != 0;
  const uint64_t logBytes = files::takeWord(entry);
  if (logBytes >= entry.size())
    return std::nullopt;
  return Binary{.cubin = std::string(entry.substr(logBytes)),
                .log = std::string(entry.substr(0, logBytes)),
                .fromCache = true,
                .isLean = isLean};
}

/// A stack frame counts too: an array kept there costs as much as a spill.
Result<int> localBytes(const Binary &binary, std::string_view kernel) {
  const auto used = readResources(binary.log, kernel);
  GRADFUSE_TRY(used);
  return used->spillBytes + used->stackBytes;
}

Result<Binary> compileBestVariant(const Nvrtc &nvrtc,
                                  const plan::Kernel &kernel,
                                  std::string_view target,
                                  std::span<const plan::Header> headers) {
  ++compilations;
  auto full = nvrtc.compile(kernel, target, headers);
  if (!full || kernel.leanSource.empty())
    return full;
  const auto fullBytes = localBytes(*full, kernel.name);
  GRADFUSE_TRY(fullBytes);
  if (*fullBytes == 0)
    return full;

  ++compilations;
  auto lean = nvrtc.compile({kernel.name, kernel.leanSource}, target, headers);
  const auto leanBytes = lean ? localBytes(*lean, kernel.name) : lean.error();
  if (!leanBytes)
    return about("the lean variant", leanBytes.error());
  if (*leanBytes >= *fullBytes)
    return full;
  lean->isLean = true;
  return lean;
}

size_t usableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0)
    return std::thread::hardware_concurrency();
  return CPU_COUNT(&cores);
}

void parallelFor(size_t count, const std::function<void(size_t)> &body) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < count; i = next++)
      body(i);
  };
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < std::min({count, usableCores(), kMaxThreads}))
      helpers.emplace_back(work);
  } catch (const std::system_error &) { // NOLINT(bugprone-empty-catch)
    // At the limit on threads, those that we have do all the work.
  }
  work();
}

/// The integer that stands just before `unit`, as in "24 bytes stack frame".
std::optional<int> numberBefore(std::string_view text, std::string_view unit) {
  const size_t end = text.find(unit);
  if (end == std::string_view::npos)
    return std::nullopt;
  const size_t begin = text.find_last_not_of("0123456789", end - 1) + 1;
  int value = 0;
  if (std::from_chars(text.data() + begin, text.data() + end, value).ec !=
      std::errc())
    return std::nullopt;
  return value;
}

} // namespace

Result<Binary> compile(const plan::Kernel &kernel, std::string_view target,
                       std::span<const plan::Header> headers, int driverMajor) {
  return guarded([&]() -> Result<Binary> {
    const auto used = usedHeaders({&kernel, 1}, headers);
    GRADFUSE_TRY(used);
    const auto nvrtc = Nvrtc::find(driverMajor);
    GRADFUSE_TRY(nvrtc);
    const Cache cache = Cache::fromEnvironment();
    const std::string key = cacheKey(**nvrtc, kernel, target, *used);
    if (const auto entry = cache.get(key))
      if (auto binary = parseEntry(*entry))
        return *std::move(binary);

    auto binary = compileBestVariant(**nvrtc, kernel, target, *used);
    GRADFUSE_TRY(binary);
    cache.put(key, toEntry(*binary));
    return binary;
  });
}

Result<std::vector<Binary>> compileAll(std::span<const plan::Kernel> kernels,
                                       std::string_view target,
                                       std::span<const plan::Header> headers,
                                       int driverMajor) {
  return guarded([&]() -> Result<std::vector<Binary>> {
    std::map<std::pair<std::string_view, std::string_view>, size_t> jobOf;
    std::vector<const plan::Kernel *> jobs;
    for (const plan::Kernel &kernel : kernels)
      if (jobOf.try_emplace({kernel.source, kernel.leanSource}, jobs.size())
              .second)
        jobs.push_back(&kernel);

    std::vector<Result<Binary>> results(jobs.size(), Binary{});
    parallelFor(jobs.size(), [&](size_t job) {
      results[job] = compile(*jobs[job], target, headers, driverMajor);
    });

    std::vector<Binary> binaries;
    for (const plan::Kernel &kernel : kernels) {
      const Result<Binary> &result =
          results[jobOf[{kernel.source, kernel.leanSource}]];
      GRADFUSE_TRY(result);
      binaries.push_back(*result);
    }
    return binaries;
  });
}

Result<Resources> readResources(std::string_view log, std::string_view kernel) {
  const size_t begin =
      log.find(concatText("Function properties for ", kernel, "\n"));
  std::string_view text = log.substr(std::min(begin, log.size()));
  text = text.substr(0, text.find('\n', text.find(" registers")));
  const auto registers = numberBefore(text, " registers");
  const auto stack = numberBefore(text, " bytes stack frame");
  const auto stores = numberBefore(text, " bytes spill stores");
  const auto loads = numberBefore(text, " bytes spill loads");
  if (!registers || !stack || !stores || !loads)
    return makeError(ErrorCode::Internal, "ptxas's log has no figures for ",
                     kernel, ":\n", log);
  return Resources{.registers = *registers,
                   .spillBytes = *stores + *loads,
                   .stackBytes = *stack,
                   .staticSharedBytes =
                       numberBefore(text, " bytes smem").value_or(0)};
}

int64_t compilationCount() { return compilations; }

} // namespace gradfuse::jit
