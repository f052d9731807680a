#include "dialect/Interfaces/OpDefinitions.h"
#include "mlir/IR/PatternMatch.h"

#define GET_OP_CLASSES
#include "dialect/Graph/ArithmeticOps.cpp.inc"

namespace mlir::gf {

void GfDialect::registerArithmeticOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Graph/ArithmeticOps.cpp.inc"
      >();
}

// add

Value AddOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.binary<arith::AddFOp, arith::AddIOp>(operands);
}

void AddOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getLhs(), grads.of(getResult()));
  grads.add(getRhs(), grads.of(getResult()));
}

// sub

Value SubOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.binary<arith::SubFOp, arith::SubIOp>(operands);
}

void SubOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getLhs(), grads.of(getResult()));
  grads.add(getRhs(),
            g.neg(g.sumTo(grads.of(getResult()), getSizes(getRhs()))));
}

// mul

Value MulOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.binary<arith::MulFOp, arith::MulIOp>(operands);
}

Linearity MulOp::getLinearity() { return Linearity::Separately; }

void MulOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.wide(getResult());
  grads.add(getLhs(), g.mul(dy, g.widen(getRhs())));
  grads.add(getRhs(), g.mul(dy, g.widen(getLhs())));
}

// div

Value DivOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  Value lhs = operands[0];
  Value rhs = operands[1];
  Type type = lhs.getType();
  if (isa<FloatType>(type))
    return s.create<arith::DivFOp>(lhs, rhs);
  if (auto constant = getRhs().getDefiningOp<ConstantOp>();
      constant && constant.getValue().isSplat() &&
      constant.getValue().getSplatValue<APInt>().isStrictlyPositive())
    return s.create<arith::FloorDivSIOp>(lhs, rhs);
  // Dividing by 0 or -1 can trap. For both, lhs * rhs is the answer.
  Value one = s.integer(1, type);
  Value traps =
      s.create<arith::OrIOp>(s.create<arith::CmpIOp>(arith::CmpIPredicate::eq,
                                                     rhs, s.integer(0, type)),
                             s.create<arith::CmpIOp>(arith::CmpIPredicate::eq,
                                                     rhs, s.integer(-1, type)));
  Value quotient = s.create<arith::FloorDivSIOp>(
      lhs, s.create<arith::SelectOp>(traps, one, rhs));
  return s.create<arith::SelectOp>(traps, s.create<arith::MulIOp>(lhs, rhs),
                                   quotient);
}

Linearity DivOp::getLinearity() { return Linearity::InFirst; }

void DivOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value rhs = g.widen(getRhs());
  Value scaled = g.div(grads.wide(getResult()), rhs);
  grads.add(getLhs(), scaled);
  Value product = g.mul(scaled, g.div(g.widen(getLhs()), rhs));
  grads.add(getRhs(), g.neg(g.sumTo(product, getSizes(getRhs()))));
}

// maximum and minimum

/// The operand for which `loses` holds gets nothing, and a tie is split.
static void buildExtremumVjp(GraphBuilder &g, Gradients &grads, Operation *op,
                             Predicate loses) {
  Value lhs = op->getOperand(0);
  Value rhs = op->getOperand(1);
  Value dy = grads.wide(op->getResult(0));
  Value tie = g.compare(lhs, Predicate::eq, rhs);
  Value share = g.select(tie, g.mul(dy, 0.5), dy);
  grads.add(lhs, g.select(g.compare(lhs, loses, rhs), 0, share));
  grads.add(rhs, g.select(g.compare(rhs, loses, lhs), 0, share));
}

Value MaximumOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.binary<arith::MaximumFOp, arith::MaxSIOp>(operands);
}

void MaximumOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  buildExtremumVjp(g, grads, *this, Predicate::lt);
}

Value MinimumOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.binary<arith::MinimumFOp, arith::MinSIOp>(operands);
}

void MinimumOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  buildExtremumVjp(g, grads, *this, Predicate::gt);
}

// neg

Value NegOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<arith::NegFOp>(operands[0]);
}

void NegOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), g.neg(grads.of(getResult())));
}

// abs

Value AbsOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::AbsFOp>(operands[0]);
}

void AbsOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.of(getResult());
  Value negative = g.compare(getX(), Predicate::lt, 0);
  Value otherwise = g.select(negative, g.neg(dy), 0);
  grads.add(getX(),
            g.select(g.compare(getX(), Predicate::gt, 0), dy, otherwise));
}

// exp

Value ExpOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::ExpOp>(operands[0]);
}

void ExpOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.wide(getResult());
  grads.add(getX(), g.mul(dy, getUnroundedResult(g, *this)));
}

// exp2

Value Exp2Op::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::Exp2Op>(operands[0]);
}

void Exp2Op::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value scaled = g.mul(grads.wide(getResult()), llvm::numbers::ln2);
  grads.add(getX(), g.mul(scaled, getUnroundedResult(g, *this)));
}

// expm1

Value Expm1Op::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::ExpM1Op>(operands[0]);
}

void Expm1Op::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.wide(getResult());
  grads.add(getX(), g.mul(dy, g.exp(g.widen(getX()))));
}

// log

Value LogOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::LogOp>(operands[0]);
}

void LogOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.wide(getResult());
  grads.add(getX(), g.div(dy, g.widen(getX())));
}

// log1p

Value Log1pOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::Log1pOp>(operands[0]);
}

void Log1pOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.wide(getResult());
  grads.add(getX(), g.div(dy, g.add(g.widen(getX()), 1)));
}

// sqrt

Value SqrtOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::SqrtOp>(operands[0]);
}

void SqrtOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.wide(getResult());
  grads.add(getX(), g.div(dy, g.mul(getUnroundedResult(g, *this), 2)));
}

// rsqrt

Value RsqrtOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::RsqrtOp>(operands[0]);
}

void RsqrtOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value scaled = g.mul(grads.wide(getResult()), -0.5);
  Value y = getUnroundedResult(g, *this);
  grads.add(getX(), g.mul(scaled, g.mul(g.mul(y, y), y)));
}

// sin and cos

Value SinOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::SinOp>(operands[0]);
}

void SinOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.wide(getResult());
  grads.add(getX(), g.mul(dy, g.unary<CosOp>(g.widen(getX()))));
}

Value CosOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::CosOp>(operands[0]);
}

void CosOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.wide(getResult());
  grads.add(getX(), g.neg(g.mul(dy, g.unary<SinOp>(g.widen(getX())))));
}

// floor and round

Value FloorOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::FloorOp>(operands[0]);
}

void FloorOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), g.zeros(getSizes(getX()), g.f32()));
}

Value RoundEvenOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::RoundEvenOp>(operands[0]);
}

void RoundEvenOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), g.zeros(getSizes(getX()), g.f32()));
}

// pow

Value PowOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<math::PowFOp>(operands[0], operands[1]);
}

void PowOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.wide(getResult());
  Value x = g.widen(getLhs()), y = g.widen(getRhs());
  const std::optional<double> number = matchNumber(y);
  Value lower = number ? g.scalarLike(*number - 1, y) : g.sub(y, 1);
  Value slope = g.mul(dy, g.mul(y, g.binary<PowOp>(x, lower)));
  grads.add(getLhs(), number && number != 0.0 && getRank(y) == 0
                          ? slope
                          : g.select(g.compare(y, Predicate::eq, 0), 0, slope));
  Value growth = g.mul(g.binary<PowOp>(x, y), g.log(x));
  Value isFlat =
      g.both(g.compare(x, Predicate::eq, 0), g.compare(y, Predicate::ge, 0));
  grads.add(getRhs(), g.mul(dy, g.select(isFlat, 0, growth)));
}

// x^1 = x, x^2 = x x and x^3 = x x x, in f32.
LogicalResult PowOp::canonicalize(PowOp op, PatternRewriter &rewriter) {
  const double power = matchNumber(op.getRhs()).value_or(0);
  if ((power != 1 && power != 2 && power != 3) ||
      op.getLhs().getType() != op.getType() || !hasKnownSizes(op.getType()))
    return failure();
  GraphBuilder g(rewriter, op);
  const Value x = g.widen(op.getLhs());
  Value product = x;
  for (int count = 1; count < power; ++count)
    product = g.mul(product, x);
  rewriter.replaceOp(op, g.convert(product, getElementType(op.getResult())));
  return success();
}

// compare

void CompareOp::stateRules(Rules &rules) {
  Named lhs{"lhs", getLhs()}, rhs{"rhs", getRhs()};
  rules.sameElements(rhs, lhs);
  rules.broadcast({lhs, rhs}, {"result", getResult()});
}

Value CompareOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  using F = arith::CmpFPredicate;
  using I = arith::CmpIPredicate;
  // In the order of gf::Predicate.
  constexpr F kFloat[] = {F::OEQ, F::UNE, F::OLT, F::OLE, F::OGT, F::OGE};
  constexpr I kInteger[] = {I::eq, I::ne, I::slt, I::sle, I::sgt, I::sge};
  auto index = static_cast<size_t>(getPredicate());
  Value lhs = operands[0];
  Value rhs = operands[1];
  if (isa<FloatType>(lhs.getType()))
    return s.create<arith::CmpFOp>(kFloat[index], lhs, rhs);
  // As a signed i1, true would be less than false.
  if (lhs.getType().isInteger(1)) {
    lhs = s.create<arith::ExtUIOp>(s.builder.getI32Type(), lhs);
    rhs = s.create<arith::ExtUIOp>(s.builder.getI32Type(), rhs);
  }
  return s.create<arith::CmpIOp>(kInteger[index], lhs, rhs);
}

// select

void SelectOp::stateRules(Rules &rules) {
  Named onTrue{"on_true", getOnTrue()}, onFalse{"on_false", getOnFalse()},
      result{"result", getResult()};
  rules.sameElements(onFalse, onTrue);
  rules.sameElements(result, onTrue);
  rules.broadcast({{"mask", getMask()}, onTrue, onFalse}, result);
}

Value SelectOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<arith::SelectOp>(operands[0], operands[1], operands[2]);
}

void SelectOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value dy = grads.of(getResult());
  grads.add(getOnTrue(), g.select(getMask(), dy, 0));
  grads.add(getOnFalse(), g.select(getMask(), 0, dy));
}

// accumulate

void AccumulateOp::stateRules(Rules &rules) {
  if (!rules.require(!getTerms().empty(), "at least one term"))
    return;
  Named result{"result", getResult()};
  rules.sameShape(result, {"terms", getTerms().front()});
  for (Value term : getTerms().drop_front())
    rules.sameShape({"terms", term}, result);
}

Value AccumulateOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  Value sum = operands[0];
  for (Value term : operands.drop_front())
    sum = s.create<arith::AddFOp>(sum, term);
  return sum;
}

void AccumulateOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  for (Value term : getTerms())
    grads.add(term, grads.of(getResult()));
}

/// Pads among `terms`, with the axis and step of `first`, that cover each
/// position once; or none.
static SmallVector<PadOp> findTiling(PadOp first, ValueRange terms) {
  const int64_t axis = first.getAxis();
  const int64_t step = first.getStep();
  const Size length = getSize(first.getResult(), axis);
  SmallVector<PadOp> tiles;
  for (Size start = 0; start != (step == 1 ? length : step);) {
    auto found = llvm::find_if(terms, [&](Value term) {
      auto pad = term.getDefiningOp<PadOp>();
      if (!pad || pad.getType() != first.getType() || pad.getAxis() != axis ||
          pad.getStep() != step || pad.getBegin() != start)
        return false;
      const Size count = getSize(pad.getX(), axis);
      return step == 1 ? count != 0 : count * step == length;
    });
    if (found == terms.end() || tiles.size() == terms.size())
      return {};
    tiles.push_back((*found).getDefiningOp<PadOp>());
    start = start + (step == 1 ? getSize(tiles.back().getX(), axis) : 1);
  }
  return tiles;
}

// pad(a) + pad(b) = concat(a, b), if a and b tile the axis.
LogicalResult AccumulateOp::canonicalize(AccumulateOp op,
                                         PatternRewriter &rewriter) {
  if (!llvm::all_of(op.getOperandTypes(), hasKnownSizes))
    return failure();
  GraphBuilder g(rewriter, op);
  SmallVector<Value> terms(op.getTerms());
  for (Value term : op.getTerms()) {
    auto pad = term.getDefiningOp<PadOp>();
    if (!pad || !hasKnownSizes(pad.getX().getType()) || pad.getBegin() != 0 ||
        !llvm::is_contained(terms, term))
      continue;
    SmallVector<PadOp> tiles = findTiling(pad, terms);
    if (tiles.size() < 2)
      continue;
    SmallVector<Value> pieces;
    for (PadOp tile : tiles) {
      pieces.push_back(tile.getX());
      terms.erase(llvm::find(terms, tile.getResult()));
    }
    terms.push_back(g.concat(pieces, pad.getAxis(), pad.getStep() != 1));
  }
  if (terms.size() > 1 && terms.size() == op.getNumOperands())
    return failure();
  rewriter.replaceOp(op, g.accumulate(terms, getElementType(op.getResult())));
  return success();
}

} // namespace mlir::gf
