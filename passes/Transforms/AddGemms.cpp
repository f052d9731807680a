// rnd(x W + b) + s rnd(t B) = rnd(x W + rnd(s t) B + b), where t is narrow. An
// adapter then costs its GEMM one more step, and no pass over the result.
#include "dialect/Graph/Builder.h"
#include "dialect/Graph/Signature.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/OpProperties.h"

#include "mlir/Analysis/TopologicalSortUtils.h"

namespace mlir::gf {

#define GEN_PASS_DEF_ADDGEMMSPASS
#include "passes/Passes.h.inc"

static constexpr int kMaxDepth = 16;

/// Whether `op` gives its operand's numbers back in their order, but for
/// rounding.
static bool isTransparent(Operation *op) {
  return isa<ReshapeOp>(op) ||
         (op->hasTrait<Converts>() && isFloat(op->getOperand(0)) &&
          isFloat(op->getResult(0)));
}

/// The GEMM that `value` is `scales` times, if it serves nothing else.
static MatmulOp findScaledGemm(Value value, SmallVectorImpl<Value> &scales) {
  for (Operation *op = value.getDefiningOp(); op && value.hasOneUse();
       op = value.getDefiningOp()) {
    if (!isa<MulOp>(op) && !isTransparent(op))
      return dyn_cast<MatmulOp>(op);
    const unsigned next = isa<MulOp>(op) && getRank(op->getOperand(0)) == 0;
    if (isa<MulOp>(op) &&
        getRank(scales.emplace_back(op->getOperand(1 - next))) != 0)
      break;
    value = op->getOperand(next);
  }
  return {};
}

static bool canTake(MatmulOp wide, MatmulOp narrow) {
  constexpr int64_t kMinRatio = 2;
  return !wide.getTransposeLhs() && wide.getType() == narrow.getType() &&
         wide.isRaggedM() == narrow.isRaggedM() &&
         getElementType(wide.getLhs()) == getElementType(narrow.getLhs()) &&
         getSize(wide.getLhs(), 1).getHint() >=
             kMinRatio * getSize(narrow.getLhs(), 1).getHint();
}

/// A GEMM that is a term of `value` and of nothing else, and can take `narrow`.
static MatmulOp findHost(Value value, MatmulOp narrow, int depth = 0) {
  Operation *op = value.getDefiningOp();
  if (!op || !value.hasOneUse() || depth > kMaxDepth ||
      getNumElements(value) != getNumElements(narrow.getResult()))
    return {};
  if (auto gemm = dyn_cast<MatmulOp>(op))
    return canTake(gemm, narrow) ? gemm : nullptr;
  if (isTransparent(op) || op->hasTrait<Adds>())
    for (const Value operand : op->getOperands())
      if (MatmulOp host = findHost(operand, narrow, depth + 1))
        return host;
  return {};
}

static void moveIntoHost(MatmulOp narrow, ArrayRef<Value> scales,
                         MatmulOp host) {
  OpBuilder builder(narrow);
  GraphBuilder g(builder, narrow);
  Value rows = narrow.getLhs();
  if (!scales.empty()) {
    // The scale comes before the rounding, which is then the only one.
    Value scaled =
        g.widen(stripConverts(rows).hasOneUse() ? stripConverts(rows) : rows);
    for (const Value scale : scales)
      scaled = g.mul(scaled, g.widen(scale));
    rows = g.convert(scaled, getElementType(rows));
  }
  const Value term = g.matmul(rows, narrow.getRhs(), narrow.getOffsets(), false,
                              narrow.getTransposeRhs());
  OpOperand &use = *host->use_begin();
  if (auto sum = dyn_cast<AccumulateOp>(use.getOwner()))
    return sum.getTermsMutable().append(term);
  use.set(GraphBuilder(builder, host).accumulate({host, term}, g.f32()));
}

static bool addGemms(AddOp sum) {
  for (const unsigned side : {1, 0}) {
    SmallVector<Value> scales;
    MatmulOp narrow = findScaledGemm(sum->getOperand(side), scales);
    const Value rest = sum->getOperand(1 - side);
    // In f16 a scale could take the narrow operand out of range.
    if (!narrow || narrow.getTransposeLhs() ||
        rest.getType() != sum.getType() ||
        (!scales.empty() && getElementType(narrow.getLhs()).isF16()))
      continue;
    if (MatmulOp host = findHost(rest, narrow)) {
      moveIntoHost(narrow, scales, host);
      sum.replaceAllUsesWith(sum->getOperand(1 - side));
      sum.erase();
      return true;
    }
  }
  return false;
}

static void addAllGemms(Block &block) {
  if (llvm::count_if(llvm::to_vector(block.getOps<AddOp>()), addGemms) == 0)
    return;
  sortTopologically(&block);
  eraseDeadOps(block);
}

namespace {

struct AddGemmsPass : impl::AddGemmsPassBase<AddGemmsPass> {
  void runOnOperation() override {
    if (failed(rewriteForwards(getOperation(), getArgument(), addAllGemms)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
