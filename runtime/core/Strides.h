// Which bytes a tensor covers.
#pragma once

#include "gradfuse/Result.h"
#include "gradfuse/Tensor.h"

#include <array>
#include <cstdint>
#include <string>

namespace gradfuse::runtime {

/// A pointer on any device.
using Address = uint64_t;

/// No tensor or buffer is larger, so sums of sizes cannot overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 46;

inline Address addressOf(const void *data) {
  return reinterpret_cast<Address>(data);
}

/// "host memory" or "cuda:0".
std::string toString(Place place);

/// Refuses a type, shape or strides that describe no tensor. The functions
/// below take only tensors that pass.
Result<void> checkLayout(const Tensor &tensor);
/// The same, and refuses null data unless the tensor is empty.
Result<void> checkTensor(const Tensor &tensor);

struct Extent {
  Address begin = 0, end = 0;

  bool overlaps(const Extent &other) const {
    return std::max(begin, other.begin) < std::min(end, other.end);
  }
};

/// From the tensor's lowest byte to just past its highest.
Extent extentOf(const Tensor &tensor);
/// Whether two indices may name one element.
bool mayOverlapItself(const Tensor &tensor);
/// Whether tensors whose extents overlap still share no byte, as different
/// columns of one matrix do not.
bool areInterleaved(const Tensor &lhs, const Tensor &rhs);
/// For tensors of one type and shape: whether each index names the same bytes.
bool areSameView(const Tensor &lhs, const Tensor &rhs);

/// A copy of `count` units of `unitBytes`, each aligned to its size.
struct StridedCopy {
  struct Axis {
    int64_t size, toStride, fromStride; ///< Strides are in bytes.
  };
  Address to = 0, from = 0;
  int64_t count = 1;
  int unitBytes = 1;
  int rank = 0;
  std::array<Axis, kMaxRank + 1> axes{}; ///< Innermost first.
};

/// From a tensor that is not empty to dense, 16-byte aligned memory, in as few
/// axes and as wide units as its layout allows.
StridedCopy packing(const Tensor &from, Address to);
StridedCopy unpacking(Address from, const Tensor &to);

} // namespace gradfuse::runtime
