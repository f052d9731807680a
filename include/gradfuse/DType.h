// The element types, and the one table that describes them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace gradfuse {

/// A tensor's element type. `I1` is a mask and takes one byte. Plans store
/// these values, so a new type goes at the end.
enum class DType : uint8_t {
  F32,
  BF16,
  F16,
  I32,
  I64,
  I1,
  U8,
  I8,
  F8E4M3FN,
  F8E5M2
};

/// A `Storage` type is a byte that only `gf.cast` and `gf.unpack` interpret.
enum class DTypeKind : uint8_t { Float, SignedInteger, Mask, Storage };

struct DTypeInfo {
  DType type;
  std::string_view name; ///< As the IR spells it.
  int64_t bytes;
  DTypeKind kind;
  /// The fields of a float, without its implicit bit. Both are 0 otherwise.
  int exponentBits, fractionBits;
  std::string_view safetensorsName;
  std::string_view torchName; ///< An attribute of the `torch` module.
  int dlpackCode, dlpackBits; ///< Those of a `DLDataType`.
  /// The C++ types that a CUDA kernel gives an element in memory, and a value.
  std::string_view cudaStorageName, cudaValueName;
  int tensorMapType; ///< A `CUtensorMapDataType`.
};

namespace detail {

// A type without a row, or a row without a column, does not compile.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
#pragma GCC diagnostic error "-Wmissing-field-initializers"

/// The table. A value that is not an enumerator gets a row with no name.
constexpr DTypeInfo describeDType(DType type) {
  using enum DTypeKind;
  // clang-format off
  switch (type) {
  //                              IR      bytes, kind       bits   safetensors, torch  DLPack CUDA storage, value       map
  case DType::F32:  return {type, "f32",  4, Float,         8, 23, "F32",  "float32",  2, 32, "float",     "float",     7};
  case DType::BF16: return {type, "bf16", 2, Float,         8,  7, "BF16", "bfloat16", 4, 16, "gf::bf16",  "gf::bf16",  9};
  case DType::F16:  return {type, "f16",  2, Float,         5, 10, "F16",  "float16",  2, 16, "gf::f16",   "gf::f16",   6};
  case DType::I32:  return {type, "i32",  4, SignedInteger, 0,  0, "I32",  "int32",    0, 32, "int",       "int",       3};
  case DType::I64:  return {type, "i64",  8, SignedInteger, 0,  0, "I64",  "int64",    0, 64, "long long", "long long", 5};
  case DType::I1:   return {type, "i1",   1, Mask,          0,  0, "BOOL", "bool",     6,  8, "gf::mask",  "bool",      0};
  case DType::U8:   return {type, "ui8",  1, Storage,       0,  0, "U8",   "uint8",    1,  8, "gf::byte",  "int",       0};
  case DType::I8:   return {type, "i8",   1, Storage,       0,  0, "I8",   "int8",     0,  8, "gf::byte",  "int",       0};
  case DType::F8E4M3FN:
    return {type, "f8E4M3FN", 1, Storage, 4, 3, "F8_E4M3", "float8_e4m3fn", 10, 8, "gf::byte", "int", 0};
  case DType::F8E5M2:
    return {type, "f8E5M2",   1, Storage, 5, 2, "F8_E5M2", "float8_e5m2",   12, 8, "gf::byte", "int", 0};
  }
  // clang-format on
  return {};
}

#pragma GCC diagnostic pop

constexpr size_t countDTypes() {
  size_t count = 0;
  while (!describeDType(static_cast<DType>(count)).name.empty())
    ++count;
  return count;
}

inline constexpr auto kDTypes = [] {
  std::array<DTypeInfo, countDTypes()> rows{};
  for (size_t i = 0; i < rows.size(); ++i)
    rows[i] = describeDType(static_cast<DType>(i));
  return rows;
}();

} // namespace detail

/// In the order of `DType`.
constexpr std::span<const DTypeInfo> allDTypes() { return detail::kDTypes; }

/// Whether `type` is an enumerator, which one read from a file need not be.
constexpr bool isKnown(DType type) {
  return static_cast<size_t>(type) < allDTypes().size();
}

/// `type` must be known.
constexpr const DTypeInfo &info(DType type) {
  return detail::kDTypes[static_cast<size_t>(type)];
}

constexpr int64_t byteWidth(DType type) { return info(type).bytes; }

/// The type as the IR spells it.
constexpr std::string_view toString(DType type) { return info(type).name; }

constexpr bool isFloat(DType type) {
  return info(type).kind == DTypeKind::Float;
}

} // namespace gradfuse
