#include "dialect/Interfaces/OpDefinitions.h"

#include <cmath>

#define GET_OP_CLASSES
#include "dialect/Graph/ConversionOps.cpp.inc"

namespace mlir::gf {

void GfDialect::registerConversionOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Graph/ConversionOps.cpp.inc"
      >();
}

// cast

void CastOp::stateRules(Rules &rules) {
  rules.sameShape({"result", getResult()}, {"x", getX()});
}

/// The f32 that the `byte` of an 8-bit float stands for. No step has a
/// subnormal f32, which some processors are slow with.
static Value decodeFloat(ScalarBuilder &s, Value byte, FloatType type) {
  const gradfuse::DTypeInfo &row = info(getDType(type));
  const int bias = (1 << (row.exponentBits - 1)) - 1;
  const auto number = [&](int64_t value) {
    return s.integer(value, byte.getType());
  };
  const auto compare = [&](arith::CmpIPredicate predicate, Value lhs,
                           int64_t rhs) {
    return s.create<arith::CmpIOp>(predicate, lhs, number(rhs));
  };
  Value magnitude = s.create<arith::AndIOp>(byte, number(0x7f));
  Value shifted =
      s.create<arith::ShLIOp>(magnitude, number(23 - row.fractionBits));
  Value bits = s.create<arith::AddIOp>(shifted, number((127 - bias) << 23));
  const int64_t largest = APFloat::getLargest(type.getFloatSemantics())
                              .bitcastToAPInt()
                              .getSExtValue();
  bits = s.create<arith::SelectOp>(
      compare(arith::CmpIPredicate::sgt, magnitude, largest),
      s.create<arith::OrIOp>(shifted, number(0x7f800000)), bits);
  Type f32 = s.builder.getF32Type();
  Value small = s.create<arith::MulFOp>(
      s.create<arith::SIToFPOp>(f32, magnitude),
      s.real(std::ldexp(1.0, 1 - bias - row.fractionBits)));
  Value size = s.create<arith::SelectOp>(
      compare(arith::CmpIPredicate::slt, magnitude, 1 << row.fractionBits),
      small, s.create<arith::BitcastOp>(f32, bits));
  return s.create<arith::SelectOp>(
      compare(arith::CmpIPredicate::sgt, byte, 0x7f),
      s.create<arith::NegFOp>(size), size);
}

/// The number that an element of a storage type stands for.
static Value decode(ScalarBuilder &s, Value byte, Type type) {
  if (auto real = dyn_cast<FloatType>(type))
    return decodeFloat(s, byte, real);
  if (type.isUnsignedInteger())
    return byte;
  Value sign = s.integer(0x80, byte.getType());
  return s.create<arith::SubIOp>(s.create<arith::XOrIOp>(byte, sign), sign);
}

Value CastOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  Value x = operands[0];
  if (isStorage(getElementType(getX())))
    x = decode(s, x, getElementType(getX()));
  Type from = x.getType();
  Type to = isFloat(getResult()) ? s.builder.getF32Type()
                                 : getElementType(getResult());
  if (from == to)
    return x;
  if (from.isF32()) {
    if (to.isInteger(1))
      return s.create<arith::CmpFOp>(arith::CmpFPredicate::UNE, x, s.real(0));
    return s.create<arith::FPToSIOp>(to, x);
  }
  if (from.isInteger(1))
    return to.isF32() ? s.create<arith::UIToFPOp>(to, x)
                      : s.create<arith::ExtUIOp>(to, x);
  if (to.isF32())
    return s.create<arith::SIToFPOp>(to, x);
  if (to.isInteger(1))
    return s.create<arith::CmpIOp>(arith::CmpIPredicate::ne, x,
                                   s.integer(0, from));
  return to.isInteger(64) ? s.create<arith::ExtSIOp>(to, x)
                          : s.create<arith::TruncIOp>(to, x);
}

void CastOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), grads.of(getResult()));
}

// unpack

static int64_t countFields(UnpackOp op) {
  return 8 * getElementBytes(op.getX()) / op.getBits();
}

void UnpackOp::stateRules(Rules &rules) {
  Named x{"x", getX()};
  rules.hasLastAxis(x);
  if (rules.require(llvm::is_contained({1, 2, 4, 8}, getBits()),
                    "'bits' to be 1, 2, 4 or 8", getBits()))
    rules.shape({"result", getResult()},
                x.with(-1, {(x[-1] * countFields(*this)).size,
                            std::to_string(countFields(*this)) +
                                " fields for each word of 'x'"}));
}

SmallVector<Value> UnpackOp::decompose(GraphBuilder &g) {
  const int64_t fields = countFields(*this);
  Value place = g.iota({fields}, 0);
  if (getHighFirst())
    place = g.sub(g.integer(fields - 1, g.i32()), place);
  Value codes =
      g.create<FieldOp>(g.open(g.i32()), g.unsqueeze(getX(), -1),
                        g.mul(place, g.integer(getBits(), g.i32())), getBits());
  return {g.reshape(codes, getSizes(getResult()))};
}

// convert

void ConvertOp::stateRules(Rules &rules) {
  rules.sameShape({"result", getResult()}, {"x", getX()});
}

Value ConvertOp::buildScalar(ScalarBuilder &, ValueRange operands) {
  return operands[0];
}

void ConvertOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), grads.of(getResult()));
}

OpFoldResult ConvertOp::fold(FoldAdaptor) {
  if (getX().getType() == getType())
    return getX();
  // Widening loses nothing.
  auto inner = getX().getDefiningOp<ConvertOp>();
  if (!inner || !getElementType(getX()).isF32())
    return {};
  if (inner.getX().getType() == getType())
    return inner.getX();
  getXMutable().assign(inner.getX());
  return getResult();
}

// stop_gradient

Value StopGradientOp::buildScalar(ScalarBuilder &, ValueRange operands) {
  return operands[0];
}

bool StopGradientOp::isDifferentiable(unsigned) { return false; }

void StopGradientOp::buildVjp(GraphBuilder &, Gradients &) {}

// save

Value SaveOp::buildScalar(ScalarBuilder &, ValueRange operands) {
  return operands[0];
}

void SaveOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), grads.of(getResult()));
}

// recompute

Value RecomputeOp::buildScalar(ScalarBuilder &, ValueRange operands) {
  return operands[0];
}

void RecomputeOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), grads.of(getResult()));
}

// check

void CheckOp::stateRules(Rules &rules) {
  Named value{"value", getValue()};
  rules.sameShape({"ok", getOk()}, value);
  rules.sameType({"result", getResult()}, value);
}

Value CheckOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<arith::SelectOp>(operands[1], operands[0],
                                   s.integer(kPoisoned, operands[0].getType()));
}

} // namespace mlir::gf
