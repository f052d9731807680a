// Reads pointwise ops on a matrix as a product of factors, in whatever order
// they were written and whatever conversions lie between them:
//
//   convert(-(g * s) / 2)          -  g  s  / 2
//   select(m, (y + b) * c, 0)      y c where m,  plus  b c where m
#pragma once

#include "dialect/Graph/Builder.h"
#include "passes/Support/TrainingPair.h"

namespace mlir::gf {

struct Factor {
  enum class Kind : uint8_t {
    Times,
    Over,
    Where,  ///< Zero where the value is false.
    Unless, ///< Zero where it is true.
  };
  /// Of forward if it is known there, and otherwise of backward.
  Value value;
  Kind kind = Kind::Times;

  bool isMask() const { return kind == Kind::Where || kind == Kind::Unless; }
  bool operator==(const Factor &other) const;
};

struct Product {
  SmallVector<Factor, 4> factors;
  bool isNegated = false;

  bool isOne() const { return factors.empty() && !isNegated; }
  /// The sign, and the numbers that are the same along each row.
  Product getRowScale() const;
  /// All the rest.
  Product getCore() const;
  /// The masks among those that hide whole rows.
  Product getRowMasks() const;
  bool hasFactorsOf(const Product &other) const;
};

Product operator*(Product lhs, const Product &rhs);

/// `main`, which may be null, times `rest`.
struct Term {
  Value main;
  Product rest;
};

/// The factors of a matrix of backward. It stops at forward's values.
Product findFactors(Value matrix, TrainingPair &pair);
/// The terms of a matrix, as an affine function of the values that `isMain`
/// accepts. It opens only the ops that lead to one.
SmallVector<Term> findTerms(Value matrix, function_ref<bool(Value)> isMain);

/// `start`, which may be null, times `product`, in f32. `reach` gives a
/// factor's value as it can be used where `g` builds.
Value multiply(GraphBuilder &g, Value start, const Product &product,
               function_ref<Value(Value)> reach);

} // namespace mlir::gf
