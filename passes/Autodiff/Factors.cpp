#include "passes/Autodiff/Factors.h"

#include "passes/Support/OpProperties.h"

namespace mlir::gf {

/// How many ops one analysis looks at. A value that is used twice counts twice.
static constexpr int kMaxVisits = 512;

bool Factor::operator==(const Factor &other) const {
  // Each function has its own copy of a constant.
  auto own = value.getDefiningOp<ConstantOp>();
  auto theirs = other.value.getDefiningOp<ConstantOp>();
  return kind == other.kind &&
         (value == other.value ||
          (own && theirs && own.getValue() == theirs.getValue()));
}

/// A mask is none: what it hides may be NaN, and must not reach a GEMM.
static bool isRowScale(const Factor &factor) {
  return !factor.isMask() && isSameAlongRow(factor.value);
}

Product Product::getRowScale() const {
  return {llvm::filter_to_vector<4>(factors, isRowScale), isNegated};
}

Product Product::getCore() const {
  return {llvm::filter_to_vector<4>(factors, std::not_fn(isRowScale))};
}

Product Product::getRowMasks() const {
  return {llvm::filter_to_vector<4>(factors, [](const Factor &factor) {
    return factor.isMask() && isSameAlongRow(factor.value);
  })};
}

bool Product::hasFactorsOf(const Product &other) const {
  return std::ranges::is_permutation(factors, other.factors);
}

Product operator*(Product lhs, const Product &rhs) {
  lhs.factors.append(rhs.factors);
  lhs.isNegated ^= rhs.isNegated;
  return lhs;
}

/// Whether `op` gives its operand's numbers back, but for rounding.
static bool isTransparent(Operation *op) {
  return (op->hasTrait<Converts>() && isFloat(op->getOperand(0))) ||
         isa<StopGradientOp, BroadcastOp>(op);
}

/// For an op that is one operand times something else: that operand, and the
/// rest. `isMain` chooses where both would do.
static std::optional<std::pair<Value, Product>>
matchScaling(Operation *op, function_ref<bool(Value)> isMain) {
  using Kind = Factor::Kind;
  const auto scaled = [](Value main, Value other, Kind kind) {
    return std::pair(main, Product{{{other, kind}}});
  };
  if (isTransparent(op) || isa<NegOp>(op))
    return std::pair(op->getOperand(0), Product{{}, isa<NegOp>(op)});
  if (auto mul = dyn_cast<MulOp>(op))
    return isMain(mul.getLhs())
               ? scaled(mul.getLhs(), mul.getRhs(), Kind::Times)
               : scaled(mul.getRhs(), mul.getLhs(), Kind::Times);
  if (auto div = dyn_cast<DivOp>(op))
    return scaled(div.getLhs(), div.getRhs(), Kind::Over);
  auto select = dyn_cast<SelectOp>(op);
  if (select && matchNumber(select.getOnFalse()) == 0.0)
    return scaled(select.getOnTrue(), select.getMask(), Kind::Where);
  if (select && matchNumber(select.getOnTrue()) == 0.0)
    return scaled(select.getOnFalse(), select.getMask(), Kind::Unless);
  return std::nullopt;
}

static Product factorise(Factor factor, ArrayRef<Size> shape,
                         TrainingPair &pair, int &visits) {
  const Value value = stripWidening(factor.value);
  if (const Value known = pair.getForwardValue(value))
    return {{{stripWidening(known), factor.kind}}};
  Operation *op = value.getDefiningOp();
  const auto scaling = op && factor.kind == Factor::Kind::Times &&
                               shape == ArrayRef(getSizes(value)) &&
                               ++visits < kMaxVisits
                           ? matchScaling(
                                 op, [](Value) { return true; })
                           : std::nullopt;
  if (!scaling)
    return {{{value, factor.kind}}};
  Product product = factorise({scaling->first}, shape, pair, visits);
  product.isNegated ^= scaling->second.isNegated;
  for (const Factor &other : scaling->second.factors)
    product = product * factorise(other, shape, pair, visits);
  return product;
}

Product findFactors(Value matrix, TrainingPair &pair) {
  int visits = 0;
  return factorise({matrix}, getSizes(matrix), pair, visits);
}

static bool hasMain(ArrayRef<Term> terms) {
  return llvm::any_of(terms,
                      [](const Term &term) { return term.main != nullptr; });
}

static SmallVector<Term> expand(Value value, ArrayRef<Size> shape,
                                function_ref<bool(Value)> isMain, int &visits) {
  if (isMain(value))
    return {{value}};
  SmallVector<Term> whole{{{}, {{{stripWidening(value)}}}}}, terms;
  Operation *op = value.getDefiningOp();
  if (!op || shape != ArrayRef(getSizes(value)) || ++visits > kMaxVisits)
    return whole;
  const auto add = [&](Value operand, Product scale) {
    for (Factor &factor : scale.factors)
      factor.value = stripWidening(factor.value);
    for (const Term &term : expand(operand, shape, isMain, visits))
      terms.push_back({term.main, term.rest * scale});
  };
  const auto leadsToMain = [&](Value operand) {
    return hasMain(expand(operand, shape, isMain, visits));
  };
  if (op->hasTrait<Adds>() || isa<SubOp>(op)) {
    for (OpOperand &use : op->getOpOperands())
      add(use.get(), {{}, isa<SubOp>(op) && use.getOperandNumber() == 1});
  } else if (const auto scaling = matchScaling(op, leadsToMain)) {
    add(scaling->first, scaling->second);
  } else if (auto select = dyn_cast<SelectOp>(op)) {
    add(select.getOnTrue(), {{{select.getMask(), Factor::Kind::Where}}});
    add(select.getOnFalse(), {{{select.getMask(), Factor::Kind::Unless}}});
  }
  return hasMain(terms) ? terms : whole;
}

SmallVector<Term> findTerms(Value matrix, function_ref<bool(Value)> isMain) {
  int visits = 0;
  return expand(matrix, getSizes(matrix), isMain, visits);
}

Value multiply(GraphBuilder &g, Value start, const Product &product,
               function_ref<Value(Value)> reach) {
  Value result = start ? g.widen(start) : Value();
  // Masks come last, so that they hide every factor.
  for (const bool masks : {false, true}) {
    for (const Factor &factor : product.factors) {
      if (factor.isMask() != masks)
        continue;
      const Value value = reach(factor.value);
      if (!result && factor.kind == Factor::Kind::Times) {
        result = g.widen(value);
        continue;
      }
      result = result ? result : g.scalar(1, g.f32());
      switch (factor.kind) {
      case Factor::Kind::Times:
        result = g.mul(result, g.widen(value));
        break;
      case Factor::Kind::Over:
        result = g.div(result, g.widen(value));
        break;
      case Factor::Kind::Where:
        result = g.select(value, result, 0);
        break;
      case Factor::Kind::Unless:
        result = g.select(value, 0, result);
        break;
      }
    }
  }
  result = result ? result : g.scalar(1, g.f32());
  return product.isNegated ? g.neg(result) : result;
}

} // namespace mlir::gf
