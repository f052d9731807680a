// The types of tensors. After gf-prepare each knows its sizes, which its
// encoding lists for the dynamic axes:
//
//   tensor<?x64xbf16, #gf.size<8 * T>>                   {8 * T, 64}
//   tensor<?x?x64xbf16, [#gf.size<B>, #gf.size<S>]>      {B, S, 64}
#pragma once

#include "dialect/Types/Size.h"
#include "gradfuse/DType.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

namespace mlir::gf {

/// The element type's row in the table of gradfuse/DType.h, if it has one.
std::optional<gradfuse::DType> findDType(Type elementType);
/// The same for an element type that the dialect allows.
gradfuse::DType getDType(Type elementType);
Type getElementType(gradfuse::DType dtype, MLIRContext *context);
/// "f32, bf16, ... or i1".
std::string listElementTypes();

/// Whether `type` is a ranked tensor of a listed element type, within the
/// limits on sizes, that has no encoding but its sizes.
bool isSupportedTensor(Type type);
/// Whether `type` is static or carries its sizes. The getters below need that.
bool hasKnownSizes(Type type);

/// A negative `axis` counts from the end.
Size getSize(Type type, int64_t axis);
SmallVector<Size> getSizes(Type type);
Size getNumElements(ArrayRef<Size> sizes);
Size getNumElements(Type type);
inline Size getSize(Value value, int64_t axis) {
  return getSize(value.getType(), axis);
}
inline SmallVector<Size> getSizes(Value value) {
  return getSizes(value.getType());
}
inline Size getNumElements(Value value) {
  return getNumElements(value.getType());
}

RankedTensorType getTensorType(ArrayRef<Size> sizes, Type elementType);

inline RankedTensorType getTensorType(Value value) {
  return cast<RankedTensorType>(value.getType());
}
inline int64_t getRank(Value value) { return getTensorType(value).getRank(); }
inline Type getElementType(Value value) {
  return cast<TensorType>(value.getType()).getElementType();
}
/// Whether elements of this type are bytes that only a cast or an unpack reads.
inline bool isStorage(Type type) {
  return type.isIntOrFloat() && type.getIntOrFloatBitWidth() == 8;
}
/// Whether it is a float that ops compute with, as an 8-bit one is not.
inline bool isFloat(Type type) {
  return isa<FloatType>(type) && !isStorage(type);
}
inline bool isFloat(Value value) { return isFloat(getElementType(value)); }
inline bool isEmpty(Value tensor) {
  return llvm::is_contained(getTensorType(tensor).getShape(), 0);
}
/// What one of `tensor`'s elements takes in memory.
inline int64_t getElementBytes(Value tensor) {
  return llvm::divideCeil(getElementType(tensor).getIntOrFloatBitWidth(), 8);
}
/// `value`'s type, its sizes included, with other elements.
inline RankedTensorType withElementType(Value value, Type elementType) {
  RankedTensorType type = getTensorType(value);
  return RankedTensorType::get(type.getShape(), elementType,
                               type.getEncoding());
}

/// The type in which scalar code computes with elements of `elementType`. A
/// storage type's is an i32 that holds the byte.
inline Type getScalarType(Type elementType) {
  if (isStorage(elementType))
    return IntegerType::get(elementType.getContext(), 32);
  return isa<FloatType>(elementType)
             ? Float32Type::get(elementType.getContext())
             : elementType;
}

} // namespace mlir::gf
