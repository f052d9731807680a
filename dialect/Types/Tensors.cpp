#include "dialect/Types/Tensors.h"

#include "dialect/Ops.h"

#include "mlir/AsmParser/AsmParser.h"
#include "llvm/ADT/StringExtras.h"

namespace mlir::gf {

using gradfuse::DType;

void GfDialect::parseElementTypes() {
  for (const gradfuse::DTypeInfo &info : gradfuse::allDTypes())
    elementTypes.push_back(mlir::parseType(info.name, getContext()));
}

static ArrayRef<Type> getElementTypes(MLIRContext *context) {
  return context->getLoadedDialect<GfDialect>()->elementTypes;
}

std::optional<DType> findDType(Type elementType) {
  const ArrayRef<Type> types = getElementTypes(elementType.getContext());
  const Type *found = llvm::find(types, elementType);
  if (found == types.end())
    return std::nullopt;
  return gradfuse::allDTypes()[found - types.begin()].type;
}

DType getDType(Type elementType) {
  const std::optional<DType> dtype = findDType(elementType);
  if (!dtype)
    llvm::reportFatalInternalError("gradfuse met an unlisted element type");
  return *dtype;
}

Type getElementType(DType dtype, MLIRContext *context) {
  return getElementTypes(context)[static_cast<size_t>(dtype)];
}

std::string listElementTypes() {
  const auto names =
      llvm::map_to_vector(gradfuse::allDTypes(), [](const auto &info) {
        return StringRef(info.name);
      });
  return llvm::join(ArrayRef(names).drop_back(), ", ") + " or " +
         names.back().str();
}

static SmallVector<Attribute> getDynamicSizes(RankedTensorType tensor) {
  const Attribute encoding = tensor.getEncoding();
  if (auto list = dyn_cast_if_present<ArrayAttr>(encoding))
    return llvm::to_vector(list);
  return SmallVector<Attribute>(encoding ? 1 : 0, encoding);
}

bool isSupportedTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || !findDType(tensor.getElementType()))
    return false;
  // Sizes are multiplied freely later on, so their product must leave room.
  constexpr uint64_t kMaxElements = uint64_t{1} << 48;
  constexpr uint64_t kMaxTerms = 256;
  uint64_t elements = 1, terms = 1;
  for (const int64_t size : tensor.getShape())
    elements = llvm::SaturatingMultiply<uint64_t>(elements,
                                                  std::max<int64_t>(size, 1));
  const SmallVector<Attribute> sizes = getDynamicSizes(tensor);
  if (tensor.getEncoding() &&
      (sizes.size() != tensor.getNumDynamicDims() ||
       isa<ArrayAttr>(tensor.getEncoding()) != (sizes.size() > 1)))
    return false;
  for (const Attribute each : sizes) {
    auto attribute = dyn_cast<SizeAttr>(each);
    if (!attribute || attribute.getSize().isStatic())
      return false;
    const Size &size = attribute.getSize();
    uint64_t weight = std::abs(size.getConstant());
    for (const Size::Term &term : size.getTerms())
      weight = llvm::SaturatingAdd<uint64_t>(weight, std::abs(term.factor));
    elements = llvm::SaturatingMultiply(elements, weight);
    terms = llvm::SaturatingMultiply<uint64_t>(
        terms, size.getTerms().size() + (size.getConstant() != 0));
  }
  return elements <= kMaxElements && terms <= kMaxTerms;
}

bool hasKnownSizes(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  return tensor.getEncoding() || tensor.hasStaticShape();
}

Size getSize(Type type, int64_t axis) {
  auto tensor = cast<RankedTensorType>(type);
  if (axis < 0)
    axis += tensor.getRank();
  if (!tensor.isDynamicDim(axis))
    return tensor.getDimSize(axis);
  Attribute size = tensor.getEncoding();
  if (auto list = dyn_cast<ArrayAttr>(size))
    size = list[tensor.getDynamicDimIndex(axis)];
  return cast<SizeAttr>(size).getSize();
}

SmallVector<Size> getSizes(Type type) {
  SmallVector<Size> sizes;
  for (const int64_t axis : llvm::seq(cast<RankedTensorType>(type).getRank()))
    sizes.push_back(getSize(type, axis));
  return sizes;
}

Size getNumElements(ArrayRef<Size> sizes) {
  Size product = 1;
  for (const Size &size : sizes)
    product = product * size;
  return product;
}

Size getNumElements(Type type) { return getNumElements(getSizes(type)); }

RankedTensorType getTensorType(ArrayRef<Size> sizes, Type elementType) {
  MLIRContext *context = elementType.getContext();
  SmallVector<int64_t> shape;
  SmallVector<Attribute> dynamic;
  for (const Size &size : sizes) {
    shape.push_back(size.isStatic() ? size.getStatic() : ShapedType::kDynamic);
    if (!size.isStatic())
      dynamic.push_back(SizeAttr::get(context, size));
  }
  if (dynamic.size() > 1)
    dynamic = {ArrayAttr::get(context, dynamic)};
  return RankedTensorType::get(shape, elementType,
                               dynamic.empty() ? nullptr : dynamic.front());
}

} // namespace mlir::gf
