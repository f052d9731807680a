// DLPack views. These are templates so that they take the `DLTensor` of
// whichever dlpack.h the caller has.
#pragma once

#include "gradfuse/Result.h"
#include "gradfuse/Tensor.h"

#include <cstdint>

namespace gradfuse {
namespace detail {

/// The fields of a `DLTensor`.
struct DLPackFields {
  void *data;
  int deviceType, deviceId;
  int typeCode, bits, lanes;
  int rank;
  const int64_t *shape, *strides;
  uint64_t byteOffset;
};

Result<Tensor> fromDLPackFields(const DLPackFields &fields);
DLPackFields toDLPackFields(const Tensor &tensor);

} // namespace detail

/// A view of `source`'s memory. Set its `owner` to keep that memory alive.
template <typename DLTensor>
Result<Tensor> fromDLPack(const DLTensor &source) {
  return detail::fromDLPackFields(
      {source.data, static_cast<int>(source.device.device_type),
       source.device.device_id, source.dtype.code, source.dtype.bits,
       source.dtype.lanes, source.ndim, source.shape, source.strides,
       source.byte_offset});
}

/// A `DLTensor` whose shape and strides point into `tensor`. It first spells
/// out a dense tensor's strides, which DLPack 1.2 and later require.
template <typename DLTensor>
DLTensor toDLPack(Tensor &tensor) {
  if (tensor.strides.empty())
    tensor.strides = denseStrides(tensor.shape);
  const detail::DLPackFields fields = detail::toDLPackFields(tensor);
  using DeviceType = decltype(DLTensor::device.device_type);
  return {
      .data = fields.data,
      .device = {static_cast<DeviceType>(fields.deviceType), fields.deviceId},
      .ndim = fields.rank,
      .dtype = {static_cast<uint8_t>(fields.typeCode),
                static_cast<uint8_t>(fields.bits), 1},
      .shape = &tensor.shape[0],
      .strides = &tensor.strides[0],
      .byte_offset = 0};
}

} // namespace gradfuse
