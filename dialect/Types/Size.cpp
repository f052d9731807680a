#include "dialect/Types/Size.h"

#include "dialect/Ops.h"
#include "llvm/Support/MathExtras.h"

namespace mlir::gf {

Size Size::operator*(Size other) const {
  return {factor * other.factor, symbol ? symbol : other.symbol};
}

bool Size::divides(Size other) const {
  return factor != 0 && other.factor % factor == 0 &&
         (isStatic() || symbol == other.symbol || other.factor == 0);
}

Size Size::operator/(Size other) const {
  return {factor / other.factor, other.symbol ? StringAttr() : symbol};
}

std::string Size::str() const {
  if (isStatic())
    return std::to_string(factor);
  if (factor == 1)
    return symbol.str();
  return std::to_string(factor) + " * " + symbol.str();
}

bool hasSupportedShape(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return false;
  // Sizes are multiplied freely later on, so their product must leave room.
  constexpr uint64_t kMaxElements = uint64_t{1} << 48;
  uint64_t elements = 1;
  for (auto [axis, size] : llvm::enumerate(tensor.getShape())) {
    if (ShapedType::isDynamic(size) && axis != 0)
      return false;
    elements = llvm::SaturatingMultiply<uint64_t>(elements,
                                                  std::max<int64_t>(size, 1));
  }
  if (Attribute encoding = tensor.getEncoding()) {
    auto size = dyn_cast<SizeAttr>(encoding);
    if (!size || !size.getSymbol() || tensor.hasStaticShape())
      return false;
    elements = llvm::SaturatingMultiply<uint64_t>(elements, size.getFactor());
  }
  return elements <= kMaxElements;
}

gradfuse::DType getDType(Type elementType) {
  using gradfuse::DType;
  if (isa<FloatType>(elementType))
    return elementType.isF32()    ? DType::F32
           : elementType.isBF16() ? DType::BF16
                                  : DType::F16;
  return elementType.isInteger(1)    ? DType::I1
         : elementType.isInteger(32) ? DType::I32
                                     : DType::I64;
}

bool hasKnownSizes(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  return tensor.getEncoding() || tensor.hasStaticShape();
}

Size getSize(Type type, int64_t axis) {
  auto tensor = cast<RankedTensorType>(type);
  int64_t size = tensor.getDimSize(axis < 0 ? axis + tensor.getRank() : axis);
  if (!ShapedType::isDynamic(size))
    return size;
  auto dynamic = cast<SizeAttr>(tensor.getEncoding());
  return {dynamic.getFactor(), dynamic.getSymbol()};
}

SmallVector<Size> getSizes(Type type) {
  SmallVector<Size> sizes;
  for (int64_t axis : llvm::seq(cast<RankedTensorType>(type).getRank()))
    sizes.push_back(getSize(type, axis));
  return sizes;
}

Size getNumElements(ArrayRef<Size> sizes) {
  Size product = 1;
  for (Size size : sizes)
    product = product * size;
  return product;
}

Size getNumElements(Type type) { return getNumElements(getSizes(type)); }

RankedTensorType getTensorType(ArrayRef<Size> sizes, Type elementType) {
  SmallVector<int64_t> shape;
  for (Size size : sizes)
    shape.push_back(size.isStatic() ? size.factor : ShapedType::kDynamic);
  Attribute encoding;
  if (!sizes.empty() && !sizes[0].isStatic())
    encoding = SizeAttr::get(elementType.getContext(), sizes[0].factor,
                             sizes[0].symbol);
  return RankedTensorType::get(shape, elementType, encoding);
}

} // namespace mlir::gf
