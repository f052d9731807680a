#include "gradfuse/DLPack.h"

#include "runtime/core/DTypes.h"
#include "runtime/core/Errors.h"
#include "runtime/core/Strides.h"

#include <algorithm>
#include <span>

namespace gradfuse::detail {
namespace {

// The values of DLDeviceType, which DLPack's ABI fixes.
constexpr int kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13;

Result<Place> placeOf(const DLPackFields &fields) {
  if (fields.deviceType == kCpu || fields.deviceType == kCudaHost)
    return Place{};
  if (fields.deviceType == kCuda || fields.deviceType == kCudaManaged)
    return Place::cuda(fields.deviceId);
  return invalidArgument("DLPack tensor: expected CPU or CUDA memory, found "
                         "device type ",
                         fields.deviceType);
}

} // namespace

Result<Tensor> fromDLPackFields(const DLPackFields &fields) {
  const auto row =
      std::ranges::find_if(allDTypes(), [&](const DTypeInfo &each) {
        return each.dlpackCode == fields.typeCode &&
               each.dlpackBits == fields.bits;
      });
  if (row == allDTypes().end() || fields.lanes != 1)
    return invalidArgument("DLPack tensor: expected ",
                           listDTypes(&DTypeInfo::name), ", found type code ",
                           fields.typeCode, " with ", fields.bits, " bits and ",
                           fields.lanes, " lanes");
  const auto place = placeOf(fields);
  GRADFUSE_TRY(place);
  const size_t rank = fields.rank;
  if (rank > kMaxRank)
    return invalidArgument("DLPack tensor: expected a rank of 0 to ", kMaxRank,
                           ", found ", fields.rank);
  if (rank > 0 && !fields.shape)
    return invalidArgument("DLPack tensor: its shape is a null pointer");

  const auto data = runtime::addressOf(fields.data);
  Tensor tensor{
      .data = reinterpret_cast<void *>(data ? data + fields.byteOffset : 0),
      .type = row->type,
      .shape = std::span(fields.shape, rank),
      .strides = std::span(fields.strides, fields.strides ? rank : 0),
      .place = *place};
  if (const auto checked = runtime::checkTensor(tensor); !checked)
    return about("DLPack tensor", checked.error());
  return tensor;
}

DLPackFields toDLPackFields(const Tensor &tensor) {
  DLPackFields fields{.data = tensor.data,
                      .deviceType =
                          tensor.place.kind == Place::Kind::Cuda ? kCuda : kCpu,
                      .deviceId = tensor.place.ordinal,
                      .lanes = 1,
                      .rank = static_cast<int>(tensor.shape.size())};
  if (isKnown(tensor.type)) {
    fields.typeCode = info(tensor.type).dlpackCode;
    fields.bits = info(tensor.type).dlpackBits;
  }
  return fields;
}

} // namespace gradfuse::detail
