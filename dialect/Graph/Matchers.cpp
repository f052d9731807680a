#include "dialect/Graph/Matchers.h"

namespace mlir::gf {

Value stripReshapes(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getX();
  return value;
}

Value stripConverts(Value value) {
  while (auto convert = value.getDefiningOp<ConvertOp>())
    value = convert.getX();
  return value;
}

Value stripWidening(Value value) {
  for (Operation *op = value.getDefiningOp();
       op && op->hasTrait<Converts>() && getElementType(value).isF32() &&
       isFloat(op->getOperand(0));
       op = value.getDefiningOp())
    value = op->getOperand(0);
  return value;
}

std::optional<double> matchNumber(Value value) {
  auto constant = stripWidening(value).getDefiningOp<ConstantOp>();
  if (!constant || !isFloat(value) || !constant.getValue().isSplat())
    return std::nullopt;
  return constant.getValue().getSplatValue<FloatAttr>().getValueAsDouble();
}

} // namespace mlir::gf
