#include "gradfuse/Value.h"

#include "dialect/Types/Tensors.h"
#include "lib/Graph/GraphState.h"
#include "runtime/core/Errors.h"

namespace gradfuse {

namespace gf = mlir::gf;
using detail::GraphAccess;
using detail::SizeState;

// Sizes

Size::Size(int64_t number)
    : state(std::make_shared<SizeState>(SizeState{number})) {}

bool Size::isStatic() const { return state->size.isStatic(); }

int64_t Size::number() const {
  return isStatic() ? state->size.getStatic() : kDynamicSize;
}

std::string Size::toString() const { return state->size.str(); }

static Size combine(const SizeState &lhs, const SizeState &rhs,
                    const auto &operation) {
  if (lhs.isMixed || rhs.isMixed ||
      (lhs.graph && rhs.graph && lhs.graph != rhs.graph))
    return GraphAccess::wrap(SizeState{.isMixed = true});
  const gf::Size size = operation(lhs.size, rhs.size);
  if (size.isStatic())
    return size.getStatic();
  return GraphAccess::wrap(SizeState{size, lhs.graph ? lhs.graph : rhs.graph});
}

Size operator+(const Size &lhs, const Size &rhs) {
  return combine(*lhs.state, *rhs.state, std::plus());
}

Size operator-(const Size &lhs, const Size &rhs) {
  return combine(*lhs.state, *rhs.state, std::minus());
}

Size operator*(const Size &lhs, const Size &rhs) {
  return combine(*lhs.state, *rhs.state, std::multiplies());
}

bool operator==(const Size &lhs, const Size &rhs) {
  return !lhs.state->isMixed && !rhs.state->isMixed &&
         lhs.state->size == rhs.state->size;
}

// Values

DType Value::type() const {
  return state && state->value ? gf::getDType(gf::getElementType(*state->value))
                               : DType::F32;
}

Shape Value::shape() const {
  Shape shape;
  if (state && state->value)
    for (const gf::Size &size : gf::getSizes(*state->value))
      shape.push_back(GraphAccess::wrap(
          SizeState{size, size.isStatic() ? nullptr : state->graph}));
  return shape;
}

int64_t Value::rank() const {
  return state && state->value ? gf::getRank(*state->value) : 0;
}

Size Value::size(int64_t axis, Where where) const {
  if (-rank() <= axis && axis < rank())
    return shape()[axis < 0 ? axis + rank() : axis];
  if (state && state->graph && !state->graph->firstError)
    state->graph->firstError =
        detail::locateError(where, invalidArgument("a value of rank ", rank(),
                                                   " has no axis ", axis));
  return 1;
}

// Operators. The right operand is the one that lies next to the sign, wherever
// a long expression starts.

Value operator-(const Operand &x) {
  const auto *value = std::get_if<Value>(&x.value);
  return ops::neg(value ? *value : Value(), x.where);
}

#define GRADFUSE_ARITHMETIC(sign, op)                                          \
  Value operator sign(const Operand &lhs, const Operand &rhs) {                \
    return ops::op(lhs, rhs, rhs.where);                                       \
  }                                                                            \
  Value &operator sign## = (Value & lhs, const Operand &rhs) {                 \
    return lhs = lhs sign rhs;                                                 \
  }
GRADFUSE_ARITHMETIC(+, add)
GRADFUSE_ARITHMETIC(-, sub)
GRADFUSE_ARITHMETIC(*, mul)
GRADFUSE_ARITHMETIC(/, div)
#undef GRADFUSE_ARITHMETIC

#define GRADFUSE_COMPARISON(sign, predicate)                                   \
  Value operator sign(const Operand &lhs, const Operand &rhs) {                \
    return ops::compare(lhs, rhs, ops::Predicate::predicate, rhs.where);       \
  }
GRADFUSE_COMPARISON(==, Eq)
GRADFUSE_COMPARISON(!=, Ne)
GRADFUSE_COMPARISON(<, Lt)
GRADFUSE_COMPARISON(<=, Le)
GRADFUSE_COMPARISON(>, Gt)
GRADFUSE_COMPARISON(>=, Ge)
#undef GRADFUSE_COMPARISON

} // namespace gradfuse
