#include "passes/fusion/IndexSpace.h"

#include "llvm/Support/MathExtras.h"

namespace mlir::gf {

static void collectTerms(AffineExpr expr, SmallVectorImpl<AffineExpr> &terms) {
  if (expr.getKind() != AffineExprKind::Add)
    return terms.push_back(expr);
  collectTerms(cast<AffineBinaryOpExpr>(expr).getLHS(), terms);
  collectTerms(cast<AffineBinaryOpExpr>(expr).getRHS(), terms);
}

AffineExpr IndexSpace::addVariable(Value index, std::optional<int64_t> extent) {
  if (extent == 1)
    return getAffineConstantExpr(0, index.getContext());
  variables.push_back(index);
  lowest.emplace_back(0);
  highest.push_back(extent ? std::optional(*extent - 1) : std::nullopt);
  return getAffineDimExpr(variables.size() - 1, index.getContext());
}

AffineExpr IndexSpace::simplify(AffineExpr expr) const {
  return simplifyAffineExpr(expr, variables.size(), 0);
}

std::optional<int64_t> IndexSpace::getBound(AffineExpr expr,
                                            bool isUpper) const {
  return getBoundForAffineExpr(expr, variables.size(), 0, lowest, highest,
                               isUpper);
}

std::optional<bool> IndexSpace::isWithin(AffineExpr expr, int64_t begin,
                                         int64_t end) const {
  const std::optional<int64_t> low = getBound(expr, false);
  const std::optional<int64_t> high = getBound(expr, true);
  if (begin >= end || (low && *low >= end) || (high && *high < begin))
    return false;
  if (low && high && *low >= begin && *high < end)
    return true;
  return std::nullopt;
}

std::pair<AffineExpr, AffineExpr> IndexSpace::split(AffineExpr expr,
                                                    int64_t divisor) const {
  AffineExpr quotient = getAffineConstantExpr(0, expr.getContext());
  AffineExpr rest = quotient;
  SmallVector<AffineExpr> terms;
  collectTerms(simplify(expr), terms);
  for (const AffineExpr term : terms) {
    if (auto constant = dyn_cast<AffineConstantExpr>(term)) {
      quotient =
          quotient + llvm::divideFloorSigned(constant.getValue(), divisor);
      rest = rest + llvm::mod(constant.getValue(), divisor);
    } else if (term.isMultipleOf(divisor)) {
      quotient = quotient + term.floorDiv(divisor);
    } else {
      rest = rest + term;
    }
  }
  if (isWithin(rest, 0, divisor) == true)
    return {simplify(quotient), simplify(rest)};
  return {simplify(quotient + rest.floorDiv(divisor)),
          simplify(rest % divisor)};
}

SmallVector<AffineExpr> IndexSpace::delinearize(AffineExpr offset,
                                                ArrayRef<int64_t> shape) const {
  SmallVector<AffineExpr> coordinates(shape.size());
  for (size_t axis = shape.size(); axis > 1; --axis)
    std::tie(offset, coordinates[axis - 1]) = split(offset, shape[axis - 1]);
  if (!shape.empty())
    coordinates.front() = offset;
  return coordinates;
}

AffineExpr IndexSpace::linearize(ArrayRef<AffineExpr> coordinates,
                                 ArrayRef<int64_t> shape,
                                 MLIRContext *context) const {
  AffineExpr offset = getAffineConstantExpr(0, context);
  for (auto [axis, coordinate] : llvm::enumerate(coordinates))
    offset = axis == 0 ? coordinate : offset * shape[axis] + coordinate;
  return simplify(offset);
}

std::pair<AffineMap, SmallVector<Value>>
IndexSpace::bind(AffineExpr expr) const {
  SmallVector<Value> used;
  SmallVector<AffineExpr> renamed;
  for (auto [position, variable] : llvm::enumerate(variables)) {
    renamed.push_back(getAffineDimExpr(used.size(), expr.getContext()));
    if (expr.isFunctionOfDim(position))
      used.push_back(variable);
  }
  return {AffineMap::get(used.size(), 0, expr.replaceDims(renamed)), used};
}

} // namespace mlir::gf
