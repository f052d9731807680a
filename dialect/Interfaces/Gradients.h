// The gradients of a function's values, as a derivative rule sees them:
//
//   void ExpOp::buildVjp(GraphBuilder &g, Gradients &grads) {
//     grads.add(getX(), g.mul(grads.wide(getResult()), ...));
//   }
#pragma once

#include "dialect/Graph/Builder.h"

namespace mlir::gf {

class Gradients {
public:
  explicit Gradients(GraphBuilder &g) : g(g) {}

  /// Declares that `value` needs a gradient, with elements of `type`.
  void activate(Value value, Type type) { states[value].type = type; }
  bool wants(Value value) const { return states.contains(value); }
  /// Null unless the value is active.
  Type getType(Value value) const {
    auto found = states.find(value);
    return found == states.end() ? Type() : found->second.type;
  }

  /// Adds one use's gradient, of any float type: sums it over the axes that
  /// `value` was broadcast along, and rounds it. For a value that wants none
  /// this does nothing, and what was built for it is deleted later.
  void add(Value value, Value gradient) {
    if (auto found = states.find(value); found != states.end())
      found->second.terms.push_back(
          g.convert(g.sumTo(gradient, getSizes(value)), found->second.type));
  }

  bool has(Value value) const {
    auto found = states.find(value);
    return found != states.end() && !found->second.terms.empty();
  }

  /// The sum of what has been added, or null for zeros. A rule for an op with
  /// one float result never gets null.
  Value of(Value value) {
    if (!has(value))
      return {};
    auto &[type, terms] = states[value];
    terms = {g.accumulate(terms, type)};
    return terms.front();
  }

  /// The same, in f32.
  Value wide(Value value) { return g.widen(of(value)); }

  /// The same, with zeros spelled out.
  Value ofOrZeros(Value value) {
    if (has(value))
      return of(value);
    return g.zeros(getSizes(value),
                   wants(value) ? getType(value) : getElementType(value));
  }

  /// For a rule that cannot give a gradient that is wanted.
  InFlightDiagnostic refuse() {
    refused = true;
    return emitError(g.getLoc());
  }
  bool hasRefused() const { return refused; }

private:
  struct State {
    Type type;
    SmallVector<Value, 2> terms;
  };

  GraphBuilder &g;
  DenseMap<Value, State> states;
  bool refused = false;
};

/// A unary op's result before it was rounded. A rule that read the rounded one
/// would lose what 16 bits cannot hold, such as 1 - tanh(x)^2 for large x.
template <typename Op>
Value getUnroundedResult(GraphBuilder &g, Op op) {
  if (getElementType(op.getResult()).isF32())
    return op.getResult();
  return g.unary<Op>(g.widen(op.getX()));
}

} // namespace mlir::gf
