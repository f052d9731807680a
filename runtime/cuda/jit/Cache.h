#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace gradfuse::jit {

/// A folder of checksummed files that any number of processes share. It only
/// ever saves time: a damaged entry is a miss, and a failed write is dropped.
class Cache {
public:
  /// With no folder, it keeps nothing.
  Cache(std::string folder, uint64_t maxBytes)
      : folder(std::move(folder)), maxBytes(maxBytes) {}
  /// As GRADFUSE_CACHE_DIR and GRADFUSE_CACHE_MAX_MB say.
  static Cache fromEnvironment();

  /// `key` holds all that the value depends on, at any length.
  std::optional<std::string> get(std::string_view key) const;
  /// Then drops the entries used longest ago, until the rest fit.
  void put(std::string_view key, std::string_view value) const;

private:
  void evict() const;

  std::string folder;
  uint64_t maxBytes;
};

} // namespace gradfuse::jit
