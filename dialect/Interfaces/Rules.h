// An op states once how its types relate:
//
//   Named x{"x", getX()}, w{"w", getW()}, y{"result", getResult()};
//   rules.rank(x, 2);
//   rules.shape(w, {w[0], x[1]});
//   rules.shape(y, {x[0], w[0]});
//
// The verifier checks these rules, and size inference solves them. A builder
// leaves a result's type open, and the first rules that name it decide it.
//
// The first broken rule is reported and the rest are ignored, so a rule may
// rely on those before it.
#pragma once

#include "dialect/Types/Tensors.h"

#include "mlir/IR/Operation.h"

#include <string>

namespace mlir::gf {

/// A type for a result that the rules decide, with `elementType` if it is set.
Type getOpenType(MLIRContext *context, Type elementType = {});

/// A size in a rule.
struct Extent {
  /// Nothing for a plain `?`.
  std::optional<Size> size;
  /// For messages: "axis 1 of 'x'". Empty for a plain number.
  std::string origin;

  Extent(int64_t size, std::string origin = {})
      : size(size), origin(std::move(origin)) {}
  Extent(std::optional<Size> size, std::string origin)
      : size(std::move(size)), origin(std::move(origin)) {}

  bool isStatic() const { return size && size->isStatic(); }
  /// The value, or `otherwise` unless it is static.
  int64_t getStaticOr(int64_t otherwise) const {
    return isStatic() ? size->getStatic() : otherwise;
  }
};

/// Either is unknown if an operand is.
Extent operator+(const Extent &lhs, const Extent &rhs);
Extent operator*(const Extent &lhs, int64_t factor);
inline Extent operator-(const Extent &lhs, const Extent &rhs) {
  return lhs + rhs * -1;
}

/// An operand or result, with the name that messages call it by.
struct Named {
  std::string name;
  Value value;

  int64_t getRank() const;
  /// A negative `axis` counts from the end.
  Extent operator[](int64_t axis) const;
  SmallVector<Extent> getExtents() const;
  /// The extents, with `replacement` in place of that of `axis`.
  SmallVector<Extent> with(int64_t axis, const Extent &replacement) const;
  /// Of the axes from `begin` up to `end`, by default all.
  Extent getNumElements(int64_t begin = 0, int64_t end = INT64_MAX) const;
};

class Rules {
public:
  explicit Rules(Operation *op) : op(op) {}
  virtual ~Rules() = default;

  // Each rule returns whether it and all before it hold.

  /// The message reads "expected <expectation>".
  bool require(bool condition, const Twine &expectation);
  /// The same, followed by ", found <number>".
  bool require(bool condition, const Twine &expectation, int64_t found);
  bool requireReal(bool condition, const Twine &expectation, double found);

  bool rank(const Named &tensor, int64_t expected);
  bool hasAxis(const Named &tensor, int64_t axis);
  bool hasLastAxis(const Named &tensor);
  /// `lhs <= rhs`. If that depends on symbols, each call checks it. The message
  /// is that of `require`.
  bool atMost(const Extent &lhs, const Extent &rhs, const Twine &expectation);
  /// `extent / divisor`, which must be whole. `like` is the size that the
  /// result was written with, if it was.
  Extent divide(const Extent &extent, int64_t divisor, const Extent &like);

  bool equal(const Extent &found, const Extent &expected);
  bool shape(const Named &tensor, ArrayRef<Extent> expected);
  bool sameShape(const Named &tensor, const Named &like);
  bool sameElements(const Named &tensor, const Named &like);
  bool sameElementsOrF32(const Named &tensor, const Named &like);
  bool sameType(const Named &tensor, const Named &like);
  /// NumPy's rule, where a dynamic axis never stands for a 1.
  bool broadcastsTo(const Named &tensor, const Named &result);
  /// The smallest shape that all of `operands` broadcast to, without their last
  /// `ignoredAxes`.
  SmallVector<Extent> broadcastExtents(ArrayRef<Named> operands,
                                       int64_t ignoredAxes = 0);
  /// `result` has that shape.
  bool broadcast(ArrayRef<Named> operands, const Named &result);
  /// The operands broadcast to the result and have its elements.
  bool uniform();
  /// The result is the operand without `axes`, or with 1 in their place.
  bool reduction(ArrayRef<int64_t> axes, bool keepDims);

  /// The tensor is a vector of E + 1 offsets, with E > 0. Returns E.
  Extent offsets(const Named &tensor);

  /// Whether `tensor` was written with plain `?`, which are being solved for.
  /// Where the other rules leave a choice, an op may then make it.
  virtual bool isSolvingFor(const Named &tensor) const { return false; }

  bool hold() const { return !broken; }

protected:
  /// Whether the two can be equal. Here, a plain `?` can equal anything.
  virtual bool unify(const Extent &lhs, const Extent &rhs);
  /// Hears of a size that the op needs to be 0 or more.
  virtual void noteSurplus(const Size &) {}
  /// What is known of an extent's value, for a message.
  virtual std::string describe(const Extent &extent);

private:
  bool requireOf(const Named &tensor, bool condition, const Twine &expectation);

  Operation *op;
  bool broken = false;
};

/// Decides the open types of a graph op's results, and verifies the op. Unlike
/// the verifier, this refuses to equate a `?` with a static size.
LogicalResult inferResultTypes(Operation *op);

} // namespace mlir::gf
