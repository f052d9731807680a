// The JSON header of a safetensors file.
#pragma once

#include "gradfuse/Result.h"
#include "gradfuse/Tensor.h"

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gradfuse::files {

/// The Python library's own limit.
constexpr uint64_t kMaxSafetensorsHeaderBytes = 100'000'000;
constexpr int kMaxSafetensorsNesting = 16;

struct SafetensorsEntry {
  std::string dtype; ///< As the file spells it.
  /// Cut to `kMaxRank + 1` sizes, which is enough for `checkLayout` to refuse.
  std::vector<int64_t> shape;
  uint64_t begin = 0, end = 0; ///< From the start of the file.
};

using SafetensorsIndex = std::map<std::string, SafetensorsEntry>;

std::optional<DType> parseSafetensorsType(std::string_view dtype);

/// Reads a whole file's header, and checks that its tensors lie in the file and
/// do not overlap.
Result<SafetensorsIndex> readSafetensorsHeader(std::string_view file);
/// All that precedes the data of `tensors`, when they follow in this order.
Result<std::string>
writeSafetensorsHeader(const std::vector<const NamedTensor *> &tensors);

} // namespace gradfuse::files
