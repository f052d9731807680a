#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/Errors.h"
#include "runtime/core/Layout.h"
#include "runtime/core/PlanData.h"
#include "runtime/core/Strides.h"

#include <cstdint>
#include <span>
#include <vector>

namespace gradfuse::runtime {

/// `gf::Status` and `gf::StatusRecord`, of device/common/status.cuh. Stored
/// plans rely on their layout.
struct Status {
  Address record = 0;
  uint64_t call = 0;
};
struct StatusRecord {
  uint64_t call = 0;
  int64_t check = 0, value = 0;
  /// CPU kernels and those of format 1 plans know neither, and claim `call`.
  uint64_t claim = 0, base = 0;
};

struct Region {
  Address address = 0;
  int64_t bytes = 0;
};

constexpr int64_t padded(int64_t bytes) {
  return (bytes + plan::kBufferAlignment - 1) / plan::kBufferAlignment *
         plan::kBufferAlignment;
}

/// Evaluates a count of bytes, rows or blocks.
inline Result<int64_t> evaluateSize(const plan::SizeExpr &size,
                                    std::span<const int64_t> symbols) {
  const auto value = size.evaluate(symbols);
  if (!value || *value < 0 || *value > kMaxBytes)
    return invalidArgument("at these shapes one of the plan's sizes is not in "
                           "0 to 2^46; split the batch");
  return *value;
}

/// What a plan's symbols and buffers stand for in one call.
struct Frame {
  std::vector<int64_t> symbols;
  /// Even an empty buffer has a valid address.
  std::vector<Region> buffers;
  Status status;

  Result<Address> resolve(const plan::View &view) const {
    const Region &buffer = buffers[view.buffer];
    const auto offset = view.byteOffset.evaluate(symbols);
    if (!offset || *offset < 0 || (*offset > buffer.bytes && buffer.bytes > 0))
      return makeError(ErrorCode::Internal, "a view lies outside buffer ",
                       view.buffer, ", of ", buffer.bytes, " bytes");
    return buffer.address + (buffer.bytes > 0 ? *offset : 0);
  }
};

} // namespace gradfuse::runtime
