#include "dialect/Interfaces/OpDefinitions.h"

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

Value CastOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  Value x = operands[0];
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
