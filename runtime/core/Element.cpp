#include "runtime/core/Element.h"

#include "runtime/core/Errors.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace gradfuse {
namespace {

std::string spell(double value) {
  std::array<char, 32> text{};
  std::to_chars(text.data(), &text.back(), value);
  return text.data();
}

Result<uint64_t> encodeFloat(const DTypeInfo &row, double value) {
  const int fraction = row.fractionBits;
  const uint64_t infinity = ((uint64_t{1} << row.exponentBits) - 1) << fraction;
  if (std::isnan(value))
    return infinity | uint64_t{1} << (fraction - 1);
  const uint64_t sign = uint64_t{std::signbit(value)}
                        << (row.exponentBits + fraction);
  if (std::isinf(value))
    return sign | infinity;
  // A normal number's leading bit adds the 1 that its exponent lacks here.
  const int least = 2 - (1 << (row.exponentBits - 1));
  const int exponent = value == 0 ? least : std::max(std::ilogb(value), least);
  const uint64_t bits =
      (static_cast<uint64_t>(exponent - least) << fraction) +
      std::llrint(std::ldexp(std::abs(value), fraction - exponent));
  if (bits >= infinity)
    return invalidArgument("expected a number in the range of ", row.name,
                           ", found ", spell(value));
  return sign | bits;
}

Result<uint64_t> encodeWhole(const DTypeInfo &row, double value, int64_t least,
                             int64_t most) {
  // From 2^53 on, the caller's integer may have changed on its way to a double.
  constexpr int64_t kMaxExact = (int64_t{1} << 53) - 1;
  least = std::max(least, -kMaxExact);
  most = std::min(most, kMaxExact);
  if (value != std::trunc(value) || value < static_cast<double>(least) ||
      value > static_cast<double>(most))
    return invalidArgument("expected a whole number from ", least, " to ", most,
                           " for ", row.name, ", found ", spell(value));
  return static_cast<int64_t>(value) & UINT64_MAX >> (64 - 8 * row.bytes);
}

} // namespace

Result<uint64_t> encodeElement(DType type, double value) {
  const DTypeInfo &row = info(type);
  const int64_t most = INT64_MAX >> (64 - 8 * row.bytes);
  switch (row.kind) {
  case DTypeKind::Float:
    return encodeFloat(row, value);
  case DTypeKind::SignedInteger:
    return encodeWhole(row, value, -most - 1, most);
  case DTypeKind::Mask:
    return encodeWhole(row, value, 0, 1);
  case DTypeKind::Storage:
    if (value == 0)
      return uint64_t{0};
    return invalidArgument("expected 0 for the storage type ", row.name,
                           ", found ", spell(value));
  }
  return makeError(ErrorCode::Internal, row.name, " is of no known kind");
}

} // namespace gradfuse
