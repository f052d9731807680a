#pragma once

#include "mlir/IR/AffineMap.h"
#include "mlir/IR/Value.h"

#include <optional>

namespace mlir::gf {

/// Affine expressions over a kernel's index variables, which are never negative
/// and may have a known extent. With `c` below 64, splitting `128 * r + c + 64`
/// by 128 gives `r` and `c + 64`, where MLIR alone would keep a division.
class IndexSpace {
public:
  /// The variable for `index`, which stays below `extent` if that is given.
  AffineExpr addVariable(Value index, std::optional<int64_t> extent = {});

  AffineExpr simplify(AffineExpr expr) const;
  /// The quotient and the remainder.
  std::pair<AffineExpr, AffineExpr> split(AffineExpr expr,
                                          int64_t divisor) const;
  /// Whether `expr` is in [begin, end) always, never, or only sometimes.
  std::optional<bool> isWithin(AffineExpr expr, int64_t begin,
                               int64_t end) const;

  /// The coordinates of a row-major offset. The leading extent is not used.
  SmallVector<AffineExpr> delinearize(AffineExpr offset,
                                      ArrayRef<int64_t> shape) const;
  AffineExpr linearize(ArrayRef<AffineExpr> coordinates,
                       ArrayRef<int64_t> shape, MLIRContext *context) const;

  /// `expr` as a map of just the variables that it uses.
  std::pair<AffineMap, SmallVector<Value>> bind(AffineExpr expr) const;

private:
  std::optional<int64_t> getBound(AffineExpr expr, bool isUpper) const;

  SmallVector<Value> variables;
  SmallVector<std::optional<int64_t>> highest;
};

} // namespace mlir::gf
