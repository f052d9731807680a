// What the runtime works out from the table of element types.
#pragma once

#include "gradfuse/DType.h"

#include <cstdint>
#include <string>

namespace gradfuse {

/// One column of the table, for a message: "f32, bf16, ... or i1".
inline std::string listDTypes(std::string_view DTypeInfo::*column) {
  std::string text;
  for (const DTypeInfo &row : allDTypes()) {
    if (!text.empty())
      text += &row == &allDTypes().back() ? " or " : ", ";
    text += row.*column;
  }
  return text;
}

/// The number 1. A float's is the bias of its exponent, with no fraction.
constexpr uint64_t bitsOfOne(const DTypeInfo &row) {
  if (row.kind != DTypeKind::Float)
    return 1;
  return ((uint64_t{1} << (row.exponentBits - 1)) - 1) << row.fractionBits;
}

} // namespace gradfuse
