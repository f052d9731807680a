#pragma once

#include <cstdint>
#include <string_view>

namespace gradfuse {

/// A tensor's element type. `I1` is a mask and takes one byte.
enum class DType : uint8_t { F32, BF16, F16, I32, I64, I1 };

constexpr int64_t byteWidth(DType type) {
  constexpr int64_t widths[] = {4, 2, 2, 4, 8, 1};
  return widths[static_cast<int>(type)];
}

/// The type as the IR spells it.
constexpr std::string_view toString(DType type) {
  constexpr std::string_view names[] = {"f32", "bf16", "f16",
                                        "i32", "i64",  "i1"};
  return names[static_cast<int>(type)];
}

} // namespace gradfuse
