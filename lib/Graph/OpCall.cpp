#include "lib/Graph/OpCall.h"

#include "dialect/Interfaces/Rules.h"
#include "dialect/Ops.h"
#include "lib/Graph/GraphState.h"
#include "runtime/core/Errors.h"

#include "mlir/AsmParser/AsmParser.h"

namespace gradfuse::detail {
namespace {

namespace gf = mlir::gf;

struct AttributeMaker {
  mlir::Attribute operator()(bool) { return builder.getUnitAttr(); }
  mlir::Attribute operator()(int64_t value) {
    return builder.getI64IntegerAttr(value);
  }
  mlir::Attribute operator()(double value) {
    return builder.getF64FloatAttr(value);
  }
  mlir::Attribute operator()(const std::vector<int64_t> &values) {
    return builder.getDenseI64ArrayAttr(values);
  }
  mlir::Attribute operator()(OpCall::Choice choice) {
    return mlir::parseAttribute(
        concatText("#gf.", choice.mnemonic, "<", choice.name, ">"),
        builder.getContext());
  }

  mlir::Builder builder;
};

bool holdsExactly(mlir::FloatType type, double number) {
  bool isInexact = false;
  llvm::APFloat(number).convert(type.getFloatSemantics(),
                                llvm::RoundingMode::NearestTiesToEven,
                                &isInexact);
  return !isInexact;
}

class OpAdder {
public:
  OpAdder(const OpCall &call, GraphState &graph)
      : call(call), graph(graph), context(graph.builder.getContext()),
        state(graph.locate(call.where), call.name) {}

  Result<mlir::ValueRange> add() {
    GRADFUSE_TRY(addValues());
    GRADFUSE_TRY(addNumbers());
    GRADFUSE_TRY(addAttributes());
    GRADFUSE_TRY(addResults());
    const auto op = graph.builder.addOp(state);
    GRADFUSE_TRY(op);
    if (!narrowType)
      return mlir::ValueRange((*op)->getResults());
    const auto narrowed = cast((*op)->getResult(0), narrowType);
    GRADFUSE_TRY(narrowed);
    return mlir::ValueRange((*narrowed).getDefiningOp()->getResults());
  }

private:
  std::string describe(std::string_view part) const {
    return concatText("'", part, "' of ", call.name);
  }

  Result<mlir::Value> cast(mlir::Value value, mlir::Type elementType) {
    return graph.addUnary(gf::CastOp::getOperationName(), value, elementType,
                          call.where);
  }

  /// Leaves a null operand for each number.
  Result<void> addValues() {
    for (const OpCall::NamedOperand &operand : call.operands) {
      mlir::Value &added = state.operands.emplace_back();
      if (const auto *value = std::get_if<Value>(&operand.value)) {
        const auto unwrapped = graph.unwrap(*value, describe(operand.name));
        GRADFUSE_TRY(unwrapped);
        added = *unwrapped;
      }
    }
    return {};
  }

  /// As in PyTorch, arithmetic does not round a number to 16 bits first: 0.999
  /// would be 1 in bf16. It computes in f32 then, and rounds its result.
  Result<void> addNumbers() {
    const mlir::Type f32 = mlir::Float32Type::get(context);
    mlir::Value *peer = nullptr;
    for (auto [operand, value] : llvm::zip_equal(call.operands, state.operands))
      if (operand.isPeer && value)
        peer = &value;
    mlir::Type type = peer ? gf::getElementType(*peer) : f32;
    const bool isComparison = call.results.front().elements == DType::I1;
    for (auto [operand, value] :
         llvm::zip_equal(call.operands, state.operands)) {
      if (value)
        continue;
      const double number = std::get<double>(operand.value);
      if (auto real = llvm::dyn_cast<mlir::FloatType>(type);
          real && type != f32 && !isComparison && !holdsExactly(real, number)) {
        const auto widened = cast(*peer, f32);
        GRADFUSE_TRY(widened);
        *peer = *widened;
        narrowType = std::exchange(type, f32);
      }
      const auto constant =
          graph.addConstant(number, gf::getDType(type), {}, call.where);
      if (!constant)
        return about(describe(operand.name), constant.error());
      value = *constant;
    }
    return {};
  }

  Result<void> addAttributes() {
    for (const auto &[name, value] : call.attributes) {
      if (const bool *flag = std::get_if<bool>(&value); flag && !*flag)
        continue;
      const mlir::Attribute made =
          std::visit(AttributeMaker{mlir::Builder(context)}, value);
      if (!made)
        return invalidArgument(describe(name), " is none of its enum's cases");
      state.addAttribute(name, made);
    }
    return {};
  }

  Result<void> addResults() {
    for (const auto &[elements, shape] : call.results) {
      const auto elementType =
          elements ? graph.unwrap(*elements) : mlir::Type();
      GRADFUSE_TRY(elementType);
      const auto open =
          llvm::cast<mlir::TensorType>(gf::getOpenType(context, *elementType));
      const auto type = shape ? graph.unwrap(*shape, open.getElementType(),
                                             describe("result"))
                              : mlir::Type(open);
      GRADFUSE_TRY(type);
      state.addTypes(*type);
    }
    return {};
  }

  const OpCall &call;
  GraphState &graph;
  mlir::MLIRContext *context;
  mlir::OperationState state;
  /// What the result is rounded to, if a number made the op compute in f32.
  mlir::Type narrowType;
};

} // namespace

int64_t OpCall::countAxes(int64_t axis) const {
  const Value *first =
      operands.empty() ? nullptr : std::get_if<Value>(&operands.front().value);
  const int64_t rank = first ? first->rank() : 0;
  return -rank <= axis && axis < 0 ? axis + rank : axis;
}

std::vector<int64_t> OpCall::countAxes(std::vector<int64_t> axes) const {
  for (int64_t &axis : axes)
    axis = countAxes(axis);
  return axes;
}

std::vector<Value> OpCall::add() const {
  // With no graph to hold the error, the results do, until they meet one.
  std::optional<Error> error;
  for (const NamedOperand &operand : operands) {
    const Value *value = std::get_if<Value>(&operand.value);
    const ValueState *state =
        value ? GraphAccess::state(*value).get() : nullptr;
    if (state && state->graph)
      return state->graph->attempt(where, results.size(), [&] {
        return OpAdder(*this, *state->graph).add();
      });
    if (state && !error)
      error = state->value.error();
  }
  if (!error)
    error = locateError(
        where, invalidArgument("expected an operand of ", name,
                               " to be a value of a graph, found none"));
  return std::vector(results.size(),
                     GraphAccess::wrap(ValueState{nullptr, *error}));
}

} // namespace gradfuse::detail
