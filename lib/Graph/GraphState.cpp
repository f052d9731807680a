#include "lib/Graph/GraphState.h"

#include "dialect/Interfaces/Rules.h"
#include "dialect/Ops.h"
#include "runtime/core/Element.h"
#include "runtime/core/Errors.h"

#include "llvm/ADT/StringExtras.h"

namespace gradfuse::detail {

namespace gf = mlir::gf;

static gf::SourcePosition toPosition(Where where) {
  return {where.file_name(), where.line(), where.column()};
}

Size GraphAccess::wrap(SizeState state) {
  Size size = 0;
  size.state = std::make_shared<SizeState>(std::move(state));
  return size;
}

Value GraphAccess::wrap(ValueState state) {
  Value value;
  value.state = std::make_shared<ValueState>(std::move(state));
  return value;
}

Error locateError(Where where, const Error &error) {
  return makeError(ErrorCode::InvalidProgram, where.file_name(), ":",
                   where.line(), ":", where.column(),
                   ": error: ", error.message);
}

GraphState::GraphState(const std::string &name, Where where)
    : builder(name, toPosition(where)) {
  if (name.empty())
    firstError =
        locateError(where, invalidArgument("expected a name for the graph"));
}

std::vector<Value>
GraphState::attempt(Where where, size_t count,
                    llvm::function_ref<Result<mlir::ValueRange>()> build) {
  if (firstError)
    return wrap({}, count);
  const Result<mlir::ValueRange> built = build();
  // An operand or a nested call may have brought an earlier error.
  if (!built && !firstError)
    firstError = locateError(where, built.error());
  return wrap(built ? *built : mlir::ValueRange(), count);
}

Value GraphState::attempt(Where where,
                          llvm::function_ref<Result<mlir::Value>()> build) {
  mlir::Value value;
  const auto buildRange = [&]() -> Result<mlir::ValueRange> {
    const Result<mlir::Value> built = build();
    GRADFUSE_TRY(built);
    value = *built;
    return mlir::ValueRange(value);
  };
  return attempt(where, 1, buildRange).front();
}

std::vector<Value> GraphState::wrap(mlir::ValueRange values, size_t count) {
  std::vector<Value> wrapped;
  wrapped.reserve(count);
  for (size_t i = 0; i < count; ++i)
    wrapped.push_back(GraphAccess::wrap(
        firstError ? ValueState{shared_from_this(), *firstError}
                   : ValueState{shared_from_this(), values[i]}));
  return wrapped;
}

mlir::Location GraphState::locate(Where where) {
  return builder.locate(toPosition(where));
}

Result<mlir::Value> GraphState::unwrap(const Value &value,
                                       std::string_view subject) {
  const auto &state = GraphAccess::state(value);
  if (!state)
    return invalidArgument(subject, " is an empty Value");
  if (state->graph && state->graph.get() != this)
    return invalidArgument(subject, " belongs to another graph");
  if (!state->value && !firstError)
    firstError = state->value.error();
  return state->value;
}

Result<mlir::Type> GraphState::unwrap(DType type) {
  if (!isKnown(type))
    return invalidArgument("expected one of the element types ",
                           gf::listElementTypes(), ", found DType ",
                           static_cast<int>(type));
  return gf::getElementType(type, builder.getContext());
}

Result<mlir::Type> GraphState::unwrap(const Shape &shape,
                                      mlir::Type elementType,
                                      std::string_view subject) {
  llvm::SmallVector<gf::Size> sizes;
  llvm::SmallVector<std::string> spelled;
  for (const Size &each : shape) {
    const SizeState &state = *GraphAccess::state(each);
    if (state.isMixed || (state.graph && state.graph.get() != this))
      return invalidArgument(subject, " has a size of another graph");
    if (state.size.isAtMost(0) && state.size != 0)
      return invalidArgument(
          "expected ", subject, " to have sizes of 0 or more, found ",
          state.size.str(), "; Graph::size gives a dynamic one");
    sizes.push_back(state.size);
    spelled.push_back(state.size.str());
  }
  const mlir::Type f32 = mlir::Float32Type::get(builder.getContext());
  if (!gf::isSupportedTensor(gf::getTensorType(sizes, f32)))
    return invalidArgument(subject, " has the shape {",
                           llvm::join(spelled, ", "),
                           "}, which is past the limits on tensors");
  return mlir::Type(gf::getTensorType(sizes, elementType));
}

Result<mlir::Value> GraphState::addConstant(llvm::ArrayRef<double> elements,
                                            DType type,
                                            llvm::ArrayRef<int64_t> shape,
                                            Where where) {
  const auto elementType = unwrap(type);
  GRADFUSE_TRY(elementType);
  const auto whole =
      unwrap(Shape(shape.begin(), shape.end()), *elementType, "the constant");
  GRADFUSE_TRY(whole);
  const auto tensor = llvm::cast<mlir::RankedTensorType>(*whole);
  if (tensor.getNumElements() != std::ssize(elements))
    return invalidArgument("expected ", tensor.getNumElements(),
                           " elements for the constant's shape, found ",
                           elements.size());
  auto real = llvm::dyn_cast<mlir::FloatType>(*elementType);
  llvm::SmallVector<llvm::APFloat> floats;
  llvm::SmallVector<llvm::APInt> integers;
  for (const double element : elements) {
    const Result<uint64_t> encoded = encodeElement(type, element);
    GRADFUSE_TRY(encoded);
    const llvm::APInt bits(tensor.getElementTypeBitWidth(), *encoded);
    if (real)
      floats.emplace_back(real.getFloatSemantics(), bits);
    else
      integers.push_back(bits);
  }
  mlir::OperationState state(locate(where), gf::ConstantOp::getOperationName());
  state.addAttribute("value",
                     real ? mlir::DenseElementsAttr::get(tensor, floats)
                          : mlir::DenseElementsAttr::get(tensor, integers));
  state.addTypes(tensor);
  const auto op = builder.addOp(state);
  GRADFUSE_TRY(op);
  return mlir::Value((*op)->getResult(0));
}

Result<mlir::Value> GraphState::addUnary(llvm::StringRef name, mlir::Value x,
                                         mlir::Type elementType, Where where) {
  mlir::OperationState state(locate(where), name);
  state.addOperands(x);
  state.addTypes(gf::getOpenType(builder.getContext(), elementType));
  const auto op = builder.addOp(state);
  GRADFUSE_TRY(op);
  return mlir::Value((*op)->getResult(0));
}

} // namespace gradfuse::detail
