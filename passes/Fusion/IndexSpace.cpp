#include "passes/Fusion/IndexSpace.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/Support/MathExtras.h"

namespace mlir::gf {

/// The coefficient of each variable, quotient and remainder, and of 1.
using Terms = llvm::SmallMapVector<AffineExpr, int64_t, 8>;

static void addTerms(AffineExpr expr, int64_t scale, Terms &terms) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (auto constant = dyn_cast<AffineConstantExpr>(expr)) {
    terms[getAffineConstantExpr(1, expr.getContext())] +=
        scale * constant.getValue();
  } else if (expr.getKind() == AffineExprKind::Add) {
    addTerms(binary.getLHS(), scale, terms);
    addTerms(binary.getRHS(), scale, terms);
  } else if (expr.getKind() == AffineExprKind::Mul) {
    addTerms(binary.getLHS(),
             scale * cast<AffineConstantExpr>(binary.getRHS()).getValue(),
             terms);
  } else {
    terms[expr] += scale;
  }
}

static Terms getTerms(AffineExpr expr) {
  Terms terms;
  addTerms(expr, 1, terms);
  // n * (x / n) + x % n = x
  for (size_t i = 0; i < terms.size(); ++i) {
    const auto [term, scale] = terms.begin()[i];
    if (term.getKind() != AffineExprKind::Mod || scale == 0)
      continue;
    const AffineExpr x = cast<AffineBinaryOpExpr>(term).getLHS();
    const int64_t n =
        cast<AffineConstantExpr>(cast<AffineBinaryOpExpr>(term).getRHS())
            .getValue();
    if (terms.lookup(x.floorDiv(n)) != scale * n)
      continue;
    terms[x.floorDiv(n)] = terms[term] = 0;
    addTerms(x, scale, terms);
  }
  terms.remove_if([](const auto &entry) { return entry.second == 0; });
  return terms;
}

AffineExpr IndexSpace::addVariable(Value index, std::optional<int64_t> extent) {
  if (extent == 1)
    return getAffineConstantExpr(0, index.getContext());
  variables.push_back(index);
  highest.push_back(extent ? std::optional(*extent - 1) : std::nullopt);
  return getAffineDimExpr(variables.size() - 1, index.getContext());
}

// MLIR's simplifier turns a remainder into a difference. That hides its bounds,
// and leads to negative dividends, which C++ would divide the wrong way.
AffineExpr IndexSpace::simplify(AffineExpr expr) const {
  Terms terms = getTerms(expr);
  AffineExpr sum = getAffineConstantExpr(0, expr.getContext());
  for (const unsigned position : llvm::seq(variables.size())) {
    const AffineExpr variable = getAffineDimExpr(position, expr.getContext());
    sum = sum + variable * terms.lookup(variable);
  }
  for (auto [term, scale] : terms)
    if (!isa<AffineDimExpr>(term))
      sum = sum + term * scale;
  return sum;
}

// MLIR 22's getBoundForAffineExpr gives 1 as the least of (d0 + 1) mod 3.
std::optional<int64_t> IndexSpace::getBound(AffineExpr expr,
                                            bool isUpper) const {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto variable = dyn_cast<AffineDimExpr>(expr))
    return isUpper ? highest[variable.getPosition()] : 0;
  auto binary = cast<AffineBinaryOpExpr>(expr);
  const std::optional<int64_t> rhs = getBound(binary.getRHS(), isUpper);
  if (expr.getKind() == AffineExprKind::Mod)
    return isUpper ? *rhs - 1 : 0;
  const bool flips = expr.getKind() == AffineExprKind::Mul && *rhs < 0;
  const std::optional<int64_t> lhs =
      getBound(binary.getLHS(), isUpper != flips);
  if (!lhs || !rhs)
    return std::nullopt;
  if (expr.getKind() == AffineExprKind::FloorDiv)
    return llvm::divideFloorSigned(*lhs, *rhs);
  return expr.getKind() == AffineExprKind::Add ? *lhs + *rhs : *lhs * *rhs;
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
  for (auto [term, scale] : getTerms(expr)) {
    if (isa<AffineConstantExpr>(term) || scale % divisor == 0) {
      quotient = quotient + term * llvm::divideFloorSigned(scale, divisor);
      scale = llvm::mod(scale, divisor);
    }
    rest = rest + term * scale;
  }
  rest = simplify(rest);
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
