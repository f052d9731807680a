// Sizes that may be known only at run time. After gf-prepare every type knows
// its own: tensor<?x64xbf16, #gf.size<8 * T>> has the sizes {8 * T, 64}.
#pragma once

#include "gradfuse/DType.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

#include <optional>
#include <string>

namespace mlir::gf {

/// `factor`, times the symbol if there is one.
struct Size {
  int64_t factor = 1;
  StringAttr symbol;

  Size() = default;
  /// Implicit, so that a list of sizes can hold plain numbers.
  Size(int64_t factor, StringAttr symbol = {})
      : factor(factor), symbol(factor == 0 ? StringAttr() : symbol) {}

  bool isStatic() const { return !symbol; }
  bool operator==(const Size &other) const = default;
  /// At most one of the two is dynamic.
  Size operator*(Size other) const;
  /// Whether `other` is a multiple of this, whatever the symbols' values.
  bool divides(Size other) const;
  /// Exact: `other` divides this.
  Size operator/(Size other) const;
  /// "64", "T" or "8 * T".
  std::string str() const;
};

/// Whether `type` is a ranked tensor that is dynamic in its first axis at most,
/// and has no encoding but that axis's size.
bool hasSupportedShape(Type type);
/// Whether `type` is static or carries its size. The getters below need that.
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

/// Only the first of `sizes` may be dynamic.
RankedTensorType getTensorType(ArrayRef<Size> sizes, Type elementType);

/// The DType of an element type that the dialect allows.
gradfuse::DType getDType(Type elementType);

inline RankedTensorType getTensorType(Value value) {
  return cast<RankedTensorType>(value.getType());
}
inline int64_t getRank(Value value) { return getTensorType(value).getRank(); }
inline Type getElementType(Value value) {
  return getTensorType(value).getElementType();
}
inline bool isFloat(Value value) {
  return isa<FloatType>(getElementType(value));
}
/// `value`'s type, its size included, with other elements.
inline RankedTensorType withElementType(Value value, Type elementType) {
  RankedTensorType type = getTensorType(value);
  return RankedTensorType::get(type.getShape(), elementType,
                               type.getEncoding());
}

} // namespace mlir::gf
