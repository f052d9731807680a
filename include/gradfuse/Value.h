// The values of a graph that is being built, and their sizes. See Graph.h.
#pragma once

#include "gradfuse/DType.h"

#include <cstdint>
#include <memory>
#include <source_location>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace gradfuse {
namespace detail {
struct GraphAccess;
struct SizeState;
struct ValueState;
} // namespace detail

/// Where the caller wrote something. Errors and reports name that place.
using Where = std::source_location;

/// The size of an axis: a number, or a polynomial in the dynamic sizes that
/// `Graph::size` names, such as `2 * tokens`.
class Size {
public:
  Size(int64_t number);

  bool isStatic() const;
  /// The number, or `kDynamicSize`.
  int64_t number() const;
  /// "64" or "2 * tokens".
  std::string toString() const;

  friend Size operator+(const Size &lhs, const Size &rhs);
  friend Size operator-(const Size &lhs, const Size &rhs);
  friend Size operator*(const Size &lhs, const Size &rhs);
  /// Whether the two are equal in every call.
  friend bool operator==(const Size &lhs, const Size &rhs);

private:
  friend detail::GraphAccess;
  std::shared_ptr<const detail::SizeState> state;
};

using Shape = std::vector<Size>;

/// A tensor in a graph. It never changes, is cheap to copy, and keeps its graph
/// alive. An op that is refused gives a value that looks like an f32 scalar,
/// and the graph holds the error.
class Value {
public:
  /// No op accepts this one.
  Value() = default;

  DType type() const;
  Shape shape() const;
  int64_t rank() const;
  /// A negative `axis` counts from the last. Unlike `shape()[axis]`, this is
  /// safe after an error.
  Size size(int64_t axis, Where where = Where::current()) const;

private:
  friend detail::GraphAccess;
  std::shared_ptr<const detail::ValueState> state;
};

/// A value, or a number that takes the other operand's element type. An
/// operator can have no default argument, so its operands note their place.
struct Operand {
  Operand(Value value, Where where = Where::current())
      : value(std::move(value)), where(where) {}
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number number, Where where = Where::current())
      : value(static_cast<double>(number)), where(where) {}

  std::variant<Value, double> value;
  Where where;
};

Value operator-(const Operand &x);
Value operator+(const Operand &lhs, const Operand &rhs);
Value operator-(const Operand &lhs, const Operand &rhs);
Value operator*(const Operand &lhs, const Operand &rhs);
Value operator/(const Operand &lhs, const Operand &rhs);

// Each makes `lhs` stand for a new value, and leaves its copies as they are.
Value &operator+=(Value &lhs, const Operand &rhs);
Value &operator-=(Value &lhs, const Operand &rhs);
Value &operator*=(Value &lhs, const Operand &rhs);
Value &operator/=(Value &lhs, const Operand &rhs);

// Each gives a mask.
Value operator==(const Operand &lhs, const Operand &rhs);
Value operator!=(const Operand &lhs, const Operand &rhs);
Value operator<(const Operand &lhs, const Operand &rhs);
Value operator<=(const Operand &lhs, const Operand &rhs);
Value operator>(const Operand &lhs, const Operand &rhs);
Value operator>=(const Operand &lhs, const Operand &rhs);

} // namespace gradfuse
