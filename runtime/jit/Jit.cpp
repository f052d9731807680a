#include "runtime/jit/Jit.h"

#include "runtime/Errors.h"
#include "runtime/Guard.h"
#include "runtime/files/Words.h"
#include "runtime/jit/Cache.h"
#include "runtime/jit/Nvrtc.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <functional>
#include <map>
#include <optional>
#include <sched.h>
#include <system_error>
#include <thread>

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
  std::string key = "cubin 1";
  appendField(key, nvrtc.identity());
  for (const std::string &option : nvrtc.optionsFor(target))
    appendField(key, option);
  appendField(key, kernel.source);
  for (const plan::Header &header : headers) {
    appendField(key, header.name);
    appendField(key, header.text);
  }
  return key;
}

std::optional<Binary> parseEntry(std::string_view entry) {
  if (entry.size() < files::kWordBytes)
    return std::nullopt;
  const uint64_t logBytes = files::takeWord(entry);
  if (logBytes >= entry.size())
    return std::nullopt;
  return Binary{.cubin = std::string(entry.substr(logBytes)),
                .log = std::string(entry.substr(0, logBytes)),
                .fromCache = true};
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
                       std::span<const plan::Header> headers) {
  return guarded([&]() -> Result<Binary> {
    const auto used = usedHeaders({&kernel, 1}, headers);
    GRADFUSE_TRY(used);
    const auto nvrtc = Nvrtc::find();
    GRADFUSE_TRY(nvrtc);
    const Cache cache = Cache::fromEnvironment();
    const std::string key = cacheKey(**nvrtc, kernel, target, *used);
    if (const auto entry = cache.get(key))
      if (auto binary = parseEntry(*entry))
        return *std::move(binary);

    ++compilations;
    auto binary = (*nvrtc)->compile(kernel, target, *used);
    GRADFUSE_TRY(binary);
    std::string entry;
    appendField(entry, binary->log);
    cache.put(key, entry + binary->cubin);
    return binary;
  });
}

Result<std::vector<Binary>> compileAll(std::span<const plan::Kernel> kernels,
                                       std::string_view target,
                                       std::span<const plan::Header> headers) {
  return guarded([&]() -> Result<std::vector<Binary>> {
    std::map<std::string_view, size_t> jobOf;
    std::vector<const plan::Kernel *> jobs;
    for (const plan::Kernel &kernel : kernels)
      if (jobOf.emplace(kernel.source, jobs.size()).second)
        jobs.push_back(&kernel);

    std::vector<Result<Binary>> results(jobs.size(), Binary{});
    parallelFor(jobs.size(), [&](size_t job) {
      results[job] = compile(*jobs[job], target, headers);
    });

    std::vector<Binary> binaries;
    for (const plan::Kernel &kernel : kernels) {
      const Result<Binary> &result = results[jobOf[kernel.source]];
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
