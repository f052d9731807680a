#include "gradfuse/Tensor.h"

#include "runtime/core/Errors.h"
#include "runtime/core/Guard.h"
#include "runtime/core/ShapeBinder.h"
#include "runtime/core/Strides.h"

#include <algorithm>
#include <cstdlib>

namespace gradfuse {

// Products are unsigned, so that an absurd shape wraps until it is refused.

int64_t Tensor::elementCount() const {
  uint64_t count = 1;
  for (const int64_t size : shape)
    count *= size;
  return static_cast<int64_t>(count);
}

Dims denseStrides(const Dims &shape) {
  Dims strides = shape;
  uint64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = static_cast<int64_t>(stride);
    stride *= shape[axis];
  }
  return strides;
}

bool Tensor::isDense() const {
  if (strides.empty() || elementCount() == 0)
    return true;
  const Dims dense = denseStrides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] != 1 && strides[axis] != dense[axis])
      return false;
  return true;
}

Result<Tensor> hostTensor(DType type, const Dims &shape) {
  return guarded([&]() -> Result<Tensor> {
    Tensor tensor{.type = type, .shape = shape, .version = Version::create()};
    GRADFUSE_TRY(runtime::checkLayout(tensor));
    tensor.data = std::calloc(std::max<int64_t>(tensor.byteSize(), 1), 1);
    if (!tensor.data)
      return makeError(ErrorCode::OutOfMemory, "out of host memory for ",
                       plan::typeString(type, shape));
    tensor.owner = {tensor.data, [](void *data) { std::free(data); }};
    return tensor;
  });
}

} // namespace gradfuse
