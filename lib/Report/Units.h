// Counts as people read them.
#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <string>

namespace gradfuse {

inline std::string withUnit(int64_t count, int base,
                            const std::array<const char *, 5> &units) {
  auto value = static_cast<double>(count);
  size_t unit = 0;
  for (; value >= base && unit + 1 < units.size(); ++unit)
    value /= base;
  char text[48];
  std::snprintf(text, sizeof text, "%.*f %s", unit ? 2 : 0, value, units[unit]);
  return text;
}

inline std::string asBytes(int64_t count) {
  return withUnit(count, 1024, {"B", "KiB", "MiB", "GiB", "TiB"});
}

inline std::string asFlops(int64_t count) {
  return withUnit(count, 1000, {"FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"});
}

} // namespace gradfuse
