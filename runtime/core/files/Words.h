// The 64-bit little-endian integers of our files.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace gradfuse::files {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kWordBytes = 8;

inline void appendWord(std::string &bytes, uint64_t word) {
  bytes.append(reinterpret_cast<const char *>(&word), kWordBytes);
}

/// `bytes` must hold at least a word.
inline uint64_t takeWord(std::string_view &bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes.data(), kWordBytes);
  bytes.remove_prefix(kWordBytes);
  return word;
}

} // namespace gradfuse::files
