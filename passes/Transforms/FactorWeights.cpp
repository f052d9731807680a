// x (W + s B A)ᵀ = x Wᵀ + s (x Aᵀ) Bᵀ, for any of the user's products.
#include "dialect/Graph/Builder.h"
#include "dialect/Graph/Signature.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/OpProperties.h"

namespace mlir::gf {

#define GEN_PASS_DEF_FACTORWEIGHTSPASS
#include "passes/Passes.h.inc"

namespace {

/// A value that is `source`, but for its type, some scalars and a transpose.
struct Scaled {
  Value source;
  SmallVector<Value> scales;
  bool isTransposed = false;
};

} // namespace

static SmallVector<int64_t> swapLastTwo(int64_t rank) {
  auto permutation = llvm::to_vector(llvm::seq(rank));
  std::swap(permutation[rank - 2], permutation[rank - 1]);
  return permutation;
}

static Scaled peel(Value value, bool mayScale) {
  Scaled scaled{value, {}};
  while (Operation *op = scaled.source.getDefiningOp()) {
    unsigned next = 0;
    if (auto transpose = dyn_cast<TransposeOp>(op)) {
      if (transpose.getPermutation() != ArrayRef(swapLastTwo(getRank(value))))
        break;
      scaled.isTransposed ^= true;
    } else if (isa<MulOp>(op) && mayScale) {
      next = getRank(op->getOperand(0)) == 0;
      if (getRank(op->getOperand(1 - next)) != 0)
        break;
      scaled.scales.push_back(op->getOperand(1 - next));
    } else if (!op->hasTrait<Converts>() || !isFloat(op->getOperand(0))) {
      break;
    }
    scaled.source = op->getOperand(next);
  }
  return scaled;
}

static bool isLowRank(CheckedMatmulOp product, Value weight) {
  constexpr int64_t kMinSaving = 4;
  const auto isAlike = [&](Value factor) {
    return getRank(factor) == getRank(weight) &&
           ArrayRef(getSizes(factor)).drop_back(2) ==
               ArrayRef(getSizes(weight)).drop_back(2);
  };
  return product && !product.getOffsets() &&
         getRank(product) == getRank(weight) && isAlike(product.getLhs()) &&
         isAlike(product.getRhs()) &&
         kMinSaving * (getTypicalElements(product.getLhs()) +
                       getTypicalElements(product.getRhs())) <=
             getTypicalElements(weight);
}

/// Whether `op` sums over the last axis of its weight.
static bool sumsLastAxis(Operation *op) {
  auto matmul = dyn_cast<CheckedMatmulOp>(op);
  return !matmul || matmul.getTransposeRhs();
}

/// What `op` gives in f32 for other rows and another weight, with no bias.
static Value apply(GraphBuilder &g, Operation *op, Value x, Value weight) {
  weight = g.convert(weight, getElementType(x));
  const Type f32 = g.open(g.f32());
  if (auto matmul = dyn_cast<CheckedMatmulOp>(op))
    return g.create<CheckedMatmulOp>(f32, x, weight, matmul.getOffsets(), false,
                                     matmul.getTransposeRhs());
  if (isa<LinearOp>(op))
    return g.create<LinearOp>(f32, x, weight, Value());
  return g.create<GroupedGemmOp>(f32, x, weight, op->getOperands().back());
}

/// Takes one low-rank term out of the weight of `op`, if it has one.
static bool factor(Operation *op) {
  const Value x = op->getOperand(0), weight = op->getOperand(1);
  const Scaled whole = peel(weight, /*mayScale=*/false);
  Operation *sum = whole.source.getDefiningOp();
  // In f16 the narrow product could overflow where the written ones do not.
  if (!isa_and_present<AddOp, SubOp>(sum) || getElementType(x).isF16() ||
      !llvm::all_equal(sum->getOperandTypes()))
    return false;
  for (const unsigned side : {1, 0}) {
    const Scaled change = peel(sum->getOperand(side), /*mayScale=*/true);
    auto product = change.source.getDefiningOp<CheckedMatmulOp>();
    if (!isLowRank(product, weight) || (isa<SubOp>(sum) && side == 0))
      continue;
    OpBuilder builder(op);
    GraphBuilder g(builder, op);
    const auto orient = [&](Value matrix, bool flips) {
      return flips ? g.transpose(matrix, swapLastTwo(getRank(matrix))) : matrix;
    };
    const Type type = getElementType(x);
    op->setOperand(
        1,
        g.convert(orient(sum->getOperand(1 - side), whole.isTransposed), type));

    // The rows meet `left` first.
    const bool flips = whole.isTransposed != change.isTransposed;
    Value left = orient(product.getLhs(), product.getTransposeLhs() != flips);
    Value right = orient(product.getRhs(), product.getTransposeRhs() != flips);
    if (flips != sumsLastAxis(op))
      std::swap(left, right);
    g.setSource(product);
    Value narrow = apply(g, op, x, left);
    for (const Value scale : change.scales)
      narrow = g.mul(narrow, g.widen(scale));
    if (isa<SubOp>(sum))
      narrow = g.neg(narrow);
    const Value term = apply(g, op, g.convert(narrow, type), right);

    Value result = op->getResult(0);
    const Type rounded = getElementType(result);
    const auto uses =
        llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    result.setType(term.getType());
    builder.setInsertionPointAfter(op);
    g.setSource(sum);
    const Value total = g.convert(g.add(result, term), rounded);
    for (OpOperand *use : uses)
      use->set(total);
    return true;
  }
  return false;
}

static bool takesWeight(Operation &op) {
  auto matmul = dyn_cast<CheckedMatmulOp>(op);
  return matmul ? !matmul.getTransposeLhs()
                : isa<LinearOp, GroupedGemmOp, GroupedLinearOp>(op);
}

static void factorWeights(Block &block) {
  for (Operation &op : block)
    for (bool again = takesWeight(op); again;)
      again = factor(&op);
  eraseDeadOps(block);
}

namespace {

struct FactorWeightsPass : impl::FactorWeightsPassBase<FactorWeightsPass> {
  void runOnOperation() override {
    if (failed(rewriteForwards(getOperation(), getArgument(), factorWeights)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
