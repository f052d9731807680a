// Shorthand for the `arith` and `math` ops of a scalar body or a combiner.
#pragma once

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::gf {

struct ScalarBuilder {
  OpBuilder &builder;
  Location loc;

  template <typename Op, typename... Args>
  Value create(Args... args) const {
    return Op::create(builder, loc, args...);
  }
  Value real(double value) const {
    return create<arith::ConstantOp>(
        builder.getFloatAttr(builder.getF32Type(), value));
  }
  Value integer(int64_t value, Type type) const {
    return create<arith::ConstantOp>(builder.getIntegerAttr(type, value));
  }
  /// Chooses the op by the operands' type.
  template <typename FloatOp, typename IntegerOp>
  Value binary(ValueRange operands) const {
    if (isa<FloatType>(operands[0].getType()))
      return create<FloatOp>(operands[0], operands[1]);
    return create<IntegerOp>(operands[0], operands[1]);
  }
};

} // namespace mlir::gf
