// Solves equations between sizes, by substitution. Each plain `?` starts as an
// unknown of its own:
//
//   a = b          b := a
//   6 a = 4 b      a := 2 t and b := 3 t, for a new unknown t
//   a = b c        a := b c
//   a b = a c      c := b
//
// An equation of any other kind waits until the others have simplified it.
#pragma once

#include "dialect/Types/Size.h"

#include <vector>

namespace mlir::gf {

class SizeSolver {
public:
  explicit SizeSolver(MLIRContext *context)
      : unknownName(StringAttr::get(context, "?")) {}

  /// Of two unknowns, the later one is expressed by the earlier.
  Symbol addUnknown();
  bool isUnknown(Symbol symbol) const { return symbol.name == unknownName; }

  /// `size` in terms of what is still free.
  Size resolve(const Size &size);

  enum class Outcome : uint8_t { Solved, Impossible, Waiting };
  /// Makes the two equal, as `op` demands.
  Outcome equate(const Size &lhs, const Size &rhs, Operation *op);
  void bind(Symbol unknown, Size value, Operation *op = nullptr);

  /// The op that has made an unknown of `size` static, or else that has tied it
  /// to another. Null if there is none.
  Operation *findCause(const Size &size);

private:
  struct Unknown {
    std::optional<Size> value;
    Operation *cause = nullptr;
    /// `value` names only free unknowns if this is the solver's `version`.
    uint64_t version = 0;
  };

  Unknown *findBound(Symbol symbol);
  Size substitute(const Size &size);
  bool solveForOne(const Size &difference, Operation *op);
  bool solveForRatio(const Size &difference, Operation *op);

  StringAttr unknownName;
  /// An unknown's hint is its place here.
  std::vector<Unknown> unknowns;
  uint64_t version = 1;
};

} // namespace mlir::gf
