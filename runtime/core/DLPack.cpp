#include "gradfuse/DLPack.h"

#include "runtime/core/Errors.h"
#include "runtime/core/Strides.h"

#include <algorithm>
#include <span>

namespace gradfuse::detail {
namespace {

// The values of DLDeviceType and DLDataTypeCode, which DLPack's ABI fixes.
constexpr int kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13;
constexpr int kInt = 0, kFloat = 2, kBfloat = 4, kBool = 6;

struct Encoding {
  DType type;
  int code, bits;
};
constexpr Encoding kEncodings[] = {
    {DType::F32, kFloat, 32}, {DType::BF16, kBfloat, 16},
    {DType::F16, kFloat, 16}, {DType::I32, kInt, 32},
    {DType::I64, kInt, 64},   {DType::I1, kBool, 8}};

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
  const auto *encoding = std::ranges::find_if(kEncodings, [&](Encoding each) {
    return each.code == fields.typeCode && each.bits == fields.bits;
  });
  if (encoding == std::end(kEncodings) || fields.lanes != 1)
    return invalidArgument("DLPack tensor: expected f32, bf16, f16, i32, i64 "
                           "or bool, found type code ",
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
      .type = encoding->type,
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
  for (const Encoding &encoding : kEncodings) {
    if (encoding.type == tensor.type) {
      fields.typeCode = encoding.code;
      fields.bits = encoding.bits;
    }
  }
  return fields;
}

} // namespace gradfuse::detail
