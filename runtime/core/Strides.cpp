#include "runtime/core/Strides.h"

#include "runtime/core/Errors.h"
#include "runtime/core/ShapeBinder.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

namespace gradfuse::runtime {
namespace {

/// In bytes, and 0 along an axis of one element, whose stride means nothing.
Dims byteStrides(const Tensor &tensor) {
  Dims strides =
      tensor.strides.empty() ? denseStrides(tensor.shape) : tensor.strides;
  for (size_t axis = 0; axis < strides.size(); ++axis)
    strides[axis] =
        tensor.shape[axis] > 1 ? strides[axis] * byteWidth(tensor.type) : 0;
  return strides;
}

/// Holds the tensor's bytes, once moves by multiples of `period` are ignored.
Extent extentModulo(const Tensor &tensor, int64_t period) {
  const Dims strides = byteStrides(tensor);
  const Address first = addressOf(tensor.data);
  Extent extent{first, first + byteWidth(tensor.type)};
  for (size_t axis = 0; axis < strides.size(); ++axis)
    if (period == 0 || strides[axis] % period != 0)
      (strides[axis] < 0 ? extent.begin : extent.end) +=
          strides[axis] * (tensor.shape[axis] - 1);
  return extent;
}

bool fitsInMemory(const Tensor &tensor) {
  const int64_t limit = kMaxBytes / byteWidth(tensor.type);
  int64_t count = 1, reach = 0;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const int64_t size = std::max<int64_t>(tensor.shape[axis], 1);
    if (__builtin_mul_overflow(count, size, &count) || count > limit)
      return false;
    int64_t step = 0;
    if (!tensor.strides.empty() &&
        (__builtin_mul_overflow(tensor.strides[axis], size - 1, &step) ||
         step < -limit || step > limit))
      return false;
    reach += std::abs(step);
  }
  return reach <= limit;
}

} // namespace

std::string toString(Place place) {
  return place.kind == Place::Kind::Host ? "host memory"
                                         : concatText("cuda:", place.ordinal);
}

Result<void> checkLayout(const Tensor &tensor) {
  if (!isKnown(tensor.type))
    return invalidArgument("unknown element type ",
                           static_cast<int>(tensor.type));
  if (tensor.shape.size() > kMaxRank)
    return invalidArgument("expected a rank of at most ", kMaxRank,
                           ", found more");
  if (!tensor.strides.empty() && tensor.strides.size() != tensor.shape.size())
    return invalidArgument("expected ", tensor.shape.size(),
                           " strides or none, found ", tensor.strides.size());
  for (const int64_t size : tensor.shape)
    if (size < 0)
      return invalidArgument("expected sizes of 0 or more, found ", size);
  if (!fitsInMemory(tensor))
    return invalidArgument(plan::typeString(tensor.type, tensor.shape),
                           tensor.strides.empty() ? "" : " with these strides",
                           " spans more than 2^46 bytes");
  return {};
}

Result<void> checkTensor(const Tensor &tensor) {
  GRADFUSE_TRY(checkLayout(tensor));
  if (!tensor.data && tensor.elementCount() > 0)
    return invalidArgument("expected memory for ",
                           plan::typeString(tensor.type, tensor.shape),
                           ", found a null pointer");
  return {};
}

Extent extentOf(const Tensor &tensor) {
  const int64_t bytes = tensor.byteSize();
  if (bytes == 0 || tensor.strides.empty())
    return {addressOf(tensor.data), addressOf(tensor.data) + bytes};
  return extentModulo(tensor, 0);
}

bool mayOverlapItself(const Tensor &tensor) {
  if (tensor.isDense())
    return false;
  // Each axis must step over all that the axes with smaller strides reach.
  const Dims strides = byteStrides(tensor);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    int64_t reach = byteWidth(tensor.type);
    for (size_t other = 0; other < strides.size(); ++other)
      if (other != axis && std::abs(strides[other]) <= std::abs(strides[axis]))
        reach += std::abs(strides[other]) * (tensor.shape[other] - 1);
    if (tensor.shape[axis] > 1 && std::abs(strides[axis]) < reach)
      return true;
  }
  return false;
}

bool areInterleaved(const Tensor &lhs, const Tensor &rhs) {
  const auto separates = [&](int64_t stride) {
    const Address period = std::abs(stride);
    if (period == 0)
      return false;
    const Extent left = extentModulo(lhs, stride);
    const Extent right = extentModulo(rhs, stride);
    const Address gap =
        (right.begin % period + period - left.begin % period) % period;
    return gap >= left.end - left.begin &&
           gap + (right.end - right.begin) <= period;
  };
  return std::ranges::any_of(byteStrides(lhs), separates) ||
         std::ranges::any_of(byteStrides(rhs), separates);
}

bool areSameView(const Tensor &lhs, const Tensor &rhs) {
  return lhs.elementCount() == 0 ||
         (lhs.data == rhs.data && byteStrides(lhs) == byteStrides(rhs));
}

StridedCopy packing(const Tensor &from, Address to) {
  // The bytes of an element are one more axis, which merges like any other.
  StridedCopy copy{.to = to, .from = addressOf(from.data), .rank = 1};
  copy.axes[0] = {byteWidth(from.type), 1, 1};
  const Dims strides = byteStrides(from);
  for (size_t axis = strides.size(); axis-- > 0;) {
    StridedCopy::Axis &inner = copy.axes[copy.rank - 1];
    const int64_t size = from.shape[axis];
    if (size == 1 || strides[axis] == inner.size * inner.fromStride)
      inner.size *= size;
    else
      copy.axes[copy.rank++] = {size, inner.size * inner.toStride,
                                strides[axis]};
  }

  uint64_t offsets = 16 | copy.from | copy.axes[0].size;
  for (int axis = 1; axis < copy.rank; ++axis)
    offsets |= copy.axes[axis].fromStride;
  copy.unitBytes = 1 << std::countr_zero(offsets);
  copy.axes[0] = {copy.axes[0].size / copy.unitBytes, copy.unitBytes,
                  copy.unitBytes};
  copy.count = from.byteSize() / copy.unitBytes;
  return copy;
}

StridedCopy unpacking(Address from, const Tensor &to) {
  StridedCopy copy = packing(to, from);
  std::swap(copy.to, copy.from);
  for (StridedCopy::Axis &axis : copy.axes)
    std::swap(axis.toStride, axis.fromStride);
  return copy;
}

} // namespace gradfuse::runtime
