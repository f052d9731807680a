// The properties of ops that need no methods.
#pragma once

#include "mlir/IR/OpDefinition.h"

namespace mlir::gf {

#define GF_TRAIT(Name)                                                         \
  template <typename ConcreteOp>                                               \
  class Name : public OpTrait::TraitBase<ConcreteOp, Name> {}

/// The result is the sum of the operands.
GF_TRAIT(Adds);
/// A unary op whose result is in [-1, 1].
GF_TRAIT(Bounded);
/// The result is the operand, in another element type.
GF_TRAIT(Converts);
/// One thread can compute any one element of the result on its own, so each
/// consumer may do that in place of a load.
GF_TRAIT(Elemental);
/// The op roots a kernel that holds a tile of its result, from which an
/// epilogue can compute more.
GF_TRAIT(HasEpilogue);
/// The result is the operand. The op only tells something to differentiation.
GF_TRAIT(Mark);
/// The result's elements are copies of the float operands', or zeros. So
/// nothing is rounded, and a gradient passes through in whatever type it has.
GF_TRAIT(MovesElements);
/// A unary op whose result never falls as its operand rises.
GF_TRAIT(NeverFalls);
/// The op ranks its operand's elements, and gives their positions.
GF_TRAIT(Sorts);
/// The result is always written to memory, though the op is pointwise.
GF_TRAIT(Stored);
/// Each element of the result is an element of the only operand, at a position
/// that does not depend on data.
GF_TRAIT(View);

#undef GF_TRAIT

/// In which float operands an op is linear.
enum class Linearity : uint8_t {
  Jointly,    ///< In all together, as a sum is.
  Separately, ///< In each while the others are fixed, as a product is.
  InFirst,    ///< In the first alone, as a quotient is.
};

} // namespace mlir::gf
