// Lets a head whose gradients are in forward keep its logits in 16 bits.
//
//   y = 30 * t,  t = tanh(x W / 30)      f32, in the GEMM's epilogue
//   max, sum = softmax_stats(y)          the same
//   y' = coarsen(y)                      all that is stored
//   g = bf16(.. exp(y' - max) .. y' / 30 ..)
#include "dialect/Graph/Indices.h"
#include "dialect/Graph/Signature.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/Heads.h"
#include "passes/Support/TrainingPair.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Analysis/TopologicalSortUtils.h"

#include <cmath>

namespace mlir::gf {

#define GEN_PASS_DEF_NARROWLOGITSPASS
#include "passes/Passes.h.inc"

static bool isInvertible(double factor) {
  return std::isnormal(static_cast<float>(factor)) &&
         std::isnormal(static_cast<float>(1 / factor));
}

/// `value` without the constants that scale it, and their product.
static std::pair<Value, double> stripScales(Value value) {
  double scale = 1;
  for (Operation *op = value.getDefiningOp(); op; op = value.getDefiningOp()) {
    unsigned side = 0;
    if (auto scaled = dyn_cast<MulOp>(op)) {
      side = matchNumber(scaled.getLhs()) ? 1 : 0;
      const std::optional<double> factor =
          matchNumber(op->getOperand(1 - side));
      if (!factor)
        break;
      scale *= *factor;
    } else if (isa<NegOp>(op)) {
      scale = -scale;
    } else if (!isa<ReshapeOp, StopGradientOp>(op)) {
      break;
    }
    value = op->getOperand(side);
  }
  return {value, scale};
}

/// Whether `op` is one of a head's gradients, given that it reads the logits'.
static bool isGradient(Operation *op) {
  return isa<MatmulOp>(op) ||
         (isa<SumOp>(op) &&
          !llvm::is_contained(getReducedAxes(op),
                              getRank(op->getOperand(0)) - 1));
}

static void multiplyByReciprocal(DivOp quotient) {
  const std::optional<double> divisor = matchNumber(quotient.getRhs());
  if (!divisor || !isInvertible(*divisor) ||
      getSizes(quotient.getLhs()) != getSizes(quotient))
    return;
  OpBuilder builder(quotient);
  GraphBuilder g(builder, quotient);
  quotient.replaceAllUsesWith(
      g.convert(g.mul(g.widen(quotient.getLhs()), 1 / *divisor),
                getElementType(quotient)));
  quotient.erase();
}

/// Has a bias's gradient read `rounded` too, which is in memory anyway.
static void sumRounded(ConvertOp rounded) {
  OpBuilder builder(rounded.getContext());
  builder.setInsertionPointAfter(rounded);
  for (Operation *user : llvm::to_vector(rounded.getX().getUsers()))
    if (isa<SumOp>(user) && isGradient(user))
      user->setOperand(0,
                       GraphBuilder(builder, user)
                           .convert(rounded, getElementType(rounded.getX())));
}

namespace {

class Narrower {
public:
  Narrower(MatmulOp gemm, SoftmaxStatsOp stats);

  bool canNarrow();
  void narrow();

private:
  void findCap();
  SubOp matchShift(Value value) const;
  bool isPrediction(Operation *op) const;
  bool findLateValues();
  Value pickColumn(GraphBuilder &g, Value value, Value index);
  Value buildColumn(GraphBuilder &g, Value value, Value index);
  Value pickOperand(GraphBuilder &g, Value operand, Value result, Value index);
  void replacePick(GatherAlongOp pick);

  MatmulOp gemm;
  SoftmaxStatsOp stats;
  const llvm::SetVector<Value> wide;
  /// The softmax's input, but for `rowMask`, which fills the rows it ignores.
  Value logits;
  SelectOp rowMask;
  /// `logits` is `capScale * cap`, if there is a cap.
  Value cap;
  double capScale = 1;
  /// What the gradients compute once the softmax is known.
  llvm::SetVector<Value> late;
  /// Each `logits - max` that they exponentiate.
  llvm::SetVector<Value> shifts;
  /// The current pick's column of each value that it has reached.
  DenseMap<Value, Value> columns;
};

} // namespace

Narrower::Narrower(MatmulOp gemm, SoftmaxStatsOp stats)
    : gemm(gemm), stats(stats), wide(followPositions(gemm)),
      logits(stats.getX()) {
  if (auto select = logits.getDefiningOp<SelectOp>();
      select && isSameAlongRow(select.getMask()) &&
      select.getOnTrue().getType() == logits.getType() &&
      isSameAlongRow(select.getOnFalse()) &&
      matchNumber(select.getOnFalse()) == 0.0) {
    rowMask = select;
    logits = select.getOnTrue();
  }
  findCap();
}

/// A cap is bounded, so it follows from the coarse logits to a fixed accuracy.
void Narrower::findCap() {
  const auto [value, scale] = stripScales(logits);
  capScale = scale;
  if (Operation *op = value.getDefiningOp();
      op && op->hasTrait<Bounded>() && isInvertible(capScale))
    cap = value;
}

/// Null unless `value` is `exp(x - max)`, for the softmax's own `x` and `max`.
SubOp Narrower::matchShift(Value value) const {
  auto power = value.getDefiningOp<ExpOp>();
  auto shift = power ? power.getX().getDefiningOp<SubOp>() : SubOp();
  return shift && shift.getLhs() == stats->getOperand(0) &&
                 shift.getRhs() == stats->getResult(0)
             ? shift
             : SubOp();
}

/// False if a gradient reads the logits in a way that needs all their bits.
bool Narrower::findLateValues() {
  for (const Value value : wide)
    if (llvm::any_of(value.getUsers(), isGradient))
      late.insert(value);
  for (size_t i = 0; i < late.size(); ++i) {
    const Value value = late[i];
    if (value == gemm)
      return false;
    if (SubOp shift = matchShift(value)) {
      shifts.insert(shift);
      continue;
    }
    for (const Value operand : value.getDefiningOp()->getOperands())
      if (wide.contains(operand) && operand != cap)
        late.insert(operand);
  }
  return !shifts.empty();
}

/// Whether `op` finds the largest of the softmax's own logits. If only its
/// place is used, a temperature may lie between them.
bool Narrower::isPrediction(Operation *op) const {
  auto topK = dyn_cast<TopKOp>(op);
  if (!topK || topK.getK() != 1 || topK.getX().getType() != logits.getType())
    return false;
  const auto [own, ownScale] = stripScales(topK.getX());
  const auto [other, otherScale] = stripScales(logits);
  const double ratio = otherScale / ownScale;
  return own == other && (ratio == 1 || (ratio > 0 && isInvertible(ratio) &&
                                         topK.getValues().use_empty()));
}

bool Narrower::canNarrow() {
  if (!findLateValues())
    return false;
  llvm::SetVector<Operation *> afterStats;
  getForwardSlice(stats, &afterStats);
  const auto isLate = [&](Operation *op) {
    return op->getNumResults() == 1 && late.contains(op->getResult(0));
  };
  return llvm::all_of(wide, [&](Value value) {
    if (getRank(value) == 0 || getSize(value, -1) != getNumColumns(gemm))
      return false;
    if (late.contains(value))
      return llvm::all_of(value.getUsers(), [&](Operation *user) {
        return isLate(user) || isGradient(user);
      });
    if (shifts.contains(value))
      return llvm::all_of(value.getUsers(), isLate);
    // Logits that are rounded anyway are stored as they are, and so are those
    // that something needs which no epilogue can do.
    const auto fitsEpilogue = [&](OpOperand &use) {
      return isSamePosition(use) || isReducedAlongColumns(use) ||
             isa<ReductionOpInterface>(use.getOwner()) ||
             isPrediction(use.getOwner());
    };
    return llvm::all_of(value.getUses(), fitsEpilogue) &&
           !afterStats.contains(value.getDefiningOp()) &&
           getElementBytes(value) != 2;
  });
}

/// The element of `operand` that the picked element of `result` needs.
Value Narrower::pickOperand(GraphBuilder &g, Value operand, Value result,
                            Value index) {
  if (isSameAlongRow(operand))
    return operand;
  if (wide.contains(operand))
    return pickColumn(g, operand, index);
  SmallVector<Size> sizes = getSizes(result);
  const Type type = getElementType(operand);
  const Value all =
      g.broadcast(type == g.i1() ? g.widen(operand) : operand, sizes);
  sizes.back() = 1;
  return g.convert(g.gatherAlong(all, g.reshape(index, sizes)), type);
}

/// `value`'s element at each row's `index`, from the GEMM's operands.
Value Narrower::pickColumn(GraphBuilder &g, Value value, Value index) {
  if (const Value known = columns.lookup(value))
    return known;
  const Value column = buildColumn(g, value, index);
  return columns[value] = column;
}

Value Narrower::buildColumn(GraphBuilder &g, Value value, Value index) {
  SmallVector<Size> sizes = getSizes(value);
  sizes.back() = 1;
  if (value == gemm) {
    const Value table = gemm.getTransposeRhs()
                            ? gemm.getRhs()
                            : g.transpose(gemm.getRhs(), {1, 0});
    const Value rows = g.gather(table, g.reshape(index, {sizes.front()}));
    return g.sum(g.mul(g.widen(gemm.getLhs()), g.widen(rows)), {1},
                 /*keepDims=*/true);
  }
  Operation *op = value.getDefiningOp();
  if (!isa<PointwiseOpInterface>(op))
    return g.reshape(pickColumn(g, op->getOperand(0), index), sizes);
  const auto operands =
      llvm::map_to_vector(op->getOperands(), [&](Value operand) {
        return pickOperand(g, operand, value, index);
      });
  Operation *copy = g.getBuilder().clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(getTensorType(sizes, getElementType(value)));
  return copy->getResult(0);
}

// In the epilogue a pick would cost a comparison and a select for each logit.
void Narrower::replacePick(GatherAlongOp pick) {
  OpBuilder builder(pick);
  GraphBuilder g(builder, pick);
  const Value index = pick.getIndex();
  columns.clear();
  const Value column = pickColumn(g, pick.getSource(), index);
  pick.replaceAllUsesWith(
      g.select(g.compare(index, Predicate::ge, 0), column,
               getMissingElement(g, index, getElementType(column))));
}

void Narrower::narrow() {
  for (const Value value : wide)
    for (OpOperand &use : value.getUses())
      if (auto pick = dyn_cast<GatherAlongOp>(use.getOwner());
          pick && isReducedAlongColumns(use))
        replacePick(pick);

  OpBuilder builder(stats);
  GraphBuilder g(builder, stats);
  SmallVector<Operation *> predictions;
  for (const Value value : wide)
    llvm::copy_if(value.getUsers(), std::back_inserter(predictions),
                  [&](Operation *user) { return isPrediction(user); });
  Value coarse =
      g.create<CoarsenOp>(logits.getType(), logits, !predictions.empty());
  for (Operation *prediction : predictions)
    prediction->setOperand(0, coarse);
  if (cap)
    cap.replaceUsesWithIf(g.reshape(g.mul(coarse, 1 / capScale), getSizes(cap)),
                          [&](OpOperand &use) {
                            return late.contains(use.getOwner()->getResult(0));
                          });
  // The mask then costs one select for each row, and not for each logit.
  if (rowMask) {
    const Value live = rowMask.getMask();
    SoftmaxStatsOp unmasked = g.softmaxStats(logits);
    stats.getMax().replaceAllUsesWith(g.select(live, unmasked.getMax(), 0));
    stats.getSum().replaceAllUsesWith(g.select(
        live, unmasked.getSum(), static_cast<double>(getNumColumns(logits))));
    coarse = g.select(live, coarse, 0);
  }
  for (const Value shift : shifts)
    shift.getDefiningOp()->setOperand(0, coarse);
}

static void narrowHead(MatmulOp gemm) {
  const llvm::SetVector<Value> wide = followPositions(gemm);
  SmallVector<ConvertOp> operands;
  SmallVector<SoftmaxStatsOp> softmaxes;
  for (const Value value : wide) {
    if (auto rounded = value.getDefiningOp<ConvertOp>();
        rounded && llvm::any_of(value.getUsers(), llvm::IsaPred<MatmulOp>))
      operands.push_back(rounded);
    for (Operation *user : value.getUsers())
      if (auto stats = dyn_cast<SoftmaxStatsOp>(user))
        softmaxes.push_back(stats);
  }
  llvm::for_each(operands, sumRounded);
  for (const Value value : wide)
    if (auto quotient = value.getDefiningOp<DivOp>())
      multiplyByReciprocal(quotient);
  if (softmaxes.size() == 1)
    if (Narrower narrower(gemm, softmaxes.front()); narrower.canNarrow())
      narrower.narrow();
  sortTopologically(gemm->getBlock());
}

namespace {

struct NarrowLogitsPass : impl::NarrowLogitsPassBase<NarrowLogitsPass> {
  void runOnOperation() override {
    const SmallVector<Entry> entries = getDifferentiatedEntries(getOperation());
    if (!entries.empty() &&
        failed(enterPass(getOperation(), Form::Primitive, getArgument())))
      return signalPassFailure();
    for (Entry entry : entries) {
      for (MatmulOp gemm : llvm::to_vector(entry.forward.getOps<MatmulOp>()))
        if (getElementType(gemm.getLhs()).isBF16() &&
            getSize(gemm.getResult(), 1).isStatic() && isHead(gemm) &&
            isGradientInForward(gemm))
          narrowHead(gemm);
      eraseDeadOps(entry.forward.front());
    }
  }
};

} // namespace
} // namespace mlir::gf
