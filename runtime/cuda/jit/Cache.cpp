// An entry is named after its key's hash. It holds a checksum of the rest, that
// hash again, and the value.
#include "runtime/cuda/jit/Cache.h"

#include "runtime/core/Errors.h"
#include "runtime/core/Hash.h"
#include "runtime/core/files/Files.h"
#include "runtime/core/files/Words.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <vector>

namespace gradfuse::jit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".gfcache";
constexpr size_t kHashDigits = 32;
constexpr uint32_t kDefaultMegabytes = 1024;
/// A partial file of this age has lost its writer.
constexpr std::chrono::hours kAbandonedAfter{1};

std::string_view environment(const char *name) {
  const char *value = std::getenv(name);
  return value ? value : "";
}

std::string defaultFolder() {
  if (const auto xdg = environment("XDG_CACHE_HOME"); xdg.starts_with('/'))
    return concatText(xdg, "/gradfuse");
  const auto home = environment("HOME");
  return home.empty() ? "" : concatText(home, "/.cache/gradfuse");
}

} // namespace

Cache Cache::fromEnvironment() {
  const std::string folder(environment("GRADFUSE_CACHE_DIR"));
  const auto limit = environment("GRADFUSE_CACHE_MAX_MB");
  uint32_t megabytes = kDefaultMegabytes;
  std::from_chars(limit.data(), limit.data() + limit.size(), megabytes);
  return {folder.empty() ? defaultFolder() : folder, uint64_t{megabytes} << 20};
}

std::optional<std::string> Cache::get(std::string_view key) const {
  if (folder.empty())
    return std::nullopt;
  const std::string hash = contentHash(key);
  const std::string path = concatText(folder, "/", hash, kSuffix);
  const auto entry = files::read(path, maxBytes);
  if (!entry || entry->size() < files::kWordBytes)
    return std::nullopt;
  std::string_view rest = *entry;
  const uint64_t sum = files::takeWord(rest);
  if (sum != checksum(rest) || !rest.starts_with(hash))
    return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return std::string(rest.substr(hash.size()));
}

void Cache::put(std::string_view key, std::string_view value) const {
  const std::string hash = contentHash(key);
  const std::string body = concatText(hash, value);
  std::string sum;
  files::appendWord(sum, checksum(body));
  if (folder.empty() || sum.size() + body.size() > maxBytes)
    return;
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  const std::string_view parts[] = {sum, body};
  static_cast<void>(files::writeWhole(concatText(folder, "/", hash, kSuffix),
                                      parts, files::Durable::No));
  evict();
}

void Cache::evict() const {
  struct Entry {
    fs::file_time_type used;
    uint64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  uint64_t total = 0;
  const auto now = fs::file_time_type::clock::now();
  std::error_code error, ignored;
  for (fs::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    // The folder may hold the user's own files too.
    const std::string name = file->path().filename();
    if (name.find(kSuffix) != kHashDigits)
      continue;
    std::error_code noTime, noSize;
    const auto used = file->last_write_time(noTime);
    const uint64_t bytes = file->file_size(noSize);
    if (noTime || noSize)
      continue;
    if (name.ends_with(files::kPartialSuffix) && now - used > kAbandonedAfter) {
      fs::remove(file->path(), ignored);
    } else {
      entries.push_back({used, bytes, file->path()});
      total += bytes;
    }
  }
  std::ranges::sort(entries, {}, &Entry::used);
  for (const Entry &entry : entries) {
    if (total <= maxBytes)
      break;
    fs::remove(entry.path, ignored);
    total -= entry.bytes;
  }
}

} // namespace gradfuse::jit
