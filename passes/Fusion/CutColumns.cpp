// A GEMM whose rows are only gathered and summed is several times the size
// of that sum, and each column of the sum needs only the same column of it:
//
//   sum(gather(a w)) = concat over i of sum(gather(a w[:, slice i]))
//
// So the slices share one small buffer. The weights are still read
// once.
#include "dialect/Graph/Builder.h"
#include "passes/Fusion/Fusion.h"

namespace mlir::gf {

#define GEN_PASS_DEF_CUTCOLUMNSPASS
#include "passes/Passes.h.inc"

/// Each slice reads the left operand again, and costs two launches.
static constexpr int64_t kNarrowestSlice = 256;
static constexpr int64_t kMaxSlices = 6;
static constexpr int64_t kSliceUnit = 64;
static constexpr int kMaxDepth = 16;

/// The op behind `value`, if it can be cut in its place.
static Operation *getCuttableOp(Value value, int depth) {
  Operation *op = value.getDefiningOp();
  if (!op || !value.hasOneUse() || depth > kMaxDepth)
    return nullptr;
  if (auto gemm = dyn_cast<MatmulOp>(op))
    return gemm.getTransposeLhs() ? nullptr : op;
  if (auto gather = dyn_cast<GatherOp>(op))
    return getRank(gather.getSource()) == 2 ? op : nullptr;
  return isa<PointwiseOpInterface>(op) && !isa<MaterializeOp>(op) ? op
                                                                  : nullptr;
}

static bool hasColumns(OpOperand &use) {
  return getRank(use.get()) > 0 && getSize(use.get(), -1) != 1 &&
         (!isa<GatherOp>(use.getOwner()) || use.getOperandNumber() == 0);
}

static bool gathersGemm(Value value, int depth, bool isGathered) {
  Operation *op = getCuttableOp(value, depth);
  if (!op || isa<MatmulOp>(op))
    return op && isGathered;
  return llvm::any_of(op->getOpOperands(), [&](OpOperand &use) {
    return hasColumns(use) &&
           gathersGemm(use.get(), depth + 1, isGathered || isa<GatherOp>(op));
  });
}

/// A copy of `op` that computes only columns [begin, end).
static Value cut(OpBuilder &builder, Operation *op, int64_t begin, int64_t end,
                 int depth) {
  GraphBuilder g(builder, op);
  SmallVector<Value> operands = op->getOperands();
  if (auto gemm = dyn_cast<MatmulOp>(op)) {
    const Value rhs = gemm.getRhs();
    operands[1] = g.slice(rhs, getRank(rhs) - (gemm.getTransposeRhs() ? 2 : 1),
                          begin, end);
  } else {
    for (OpOperand &use :
         llvm::make_filter_range(op->getOpOperands(), hasColumns)) {
      Operation *source = getCuttableOp(use.get(), depth);
      operands[use.getOperandNumber()] =
          source ? cut(builder, source, begin, end, depth + 1)
                 : g.slice(use.get(), getRank(use.get()) - 1, begin, end);
    }
  }
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  Value result = copy->getResult(0);
  SmallVector<Size> sizes = getSizes(result);
  sizes.back() = end - begin;
  result.setType(getTensorType(sizes, getElementType(result)));
  return result;
}

static LogicalResult cutColumns(Block &block, const FusionOptions &options) {
  // Another device would pay for the slices in launches and in partial waves.
  if (!options.acrossOps || !options.target.hasCheapLaunches)
    return success();
  for (SumOp sum : llvm::to_vector(block.getOps<SumOp>())) {
    const Value terms = sum->getOperand(0);
    if (!isElemental(sum) || getReducedSize(sum).getStatic() < 2 ||
        llvm::is_contained(getReducedAxes(sum), getRank(terms) - 1) ||
        !getSize(terms, -1).isStatic() ||
        getNumColumns(terms) < 2 * kNarrowestSlice ||
        !gathersGemm(terms, 0, false))
      continue;
    const int64_t columns = getNumColumns(terms);
    const int64_t width = llvm::alignTo(
        llvm::divideCeil(columns,
                         std::min(kMaxSlices, columns / kNarrowestSlice)),
        kSliceUnit);
    OpBuilder builder(sum);
    GraphBuilder g(builder, sum);
    SmallVector<Value> slices;
    for (int64_t begin = 0; begin < columns; begin += width) {
      const Value slice =
          cut(builder, sum, begin, std::min(begin + width, columns), 0);
      slices.push_back(g.create<MaterializeOp>(
          slice.getType(), slice, /*reason=*/nullptr, /*urgent=*/true));
    }
    sum.replaceAllUsesWith(g.concat(slices, getRank(sum) - 1));
  }
  eraseDeadOps(block);
  return success();
}

namespace {

struct CutColumnsPass : impl::CutColumnsPassBase<CutColumnsPass> {
  void runOnOperation() override {
    if (failed(forEachGraph(getOperation(), Form::Legal, getArgument(),
                            cutColumns)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
