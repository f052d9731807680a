// f(transpose(x)) = transpose(f(x)), for what works along the last axis between
// a projection and attention. A chain reads the transpose in place, so a norm
// and a rotation take one kernel in each phase, in the GEMM's own order of
// rows.
#include "dialect/Graph/Builder.h"
#include "dialect/Graph/Signature.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/OpProperties.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::gf {

#define GEN_PASS_DEF_SINKTRANSPOSESPASS
#include "passes/Passes.h.inc"

namespace {

/// A value, as the transpose of another.
struct Transposed {
  Value source;
  ArrayRef<int64_t> permutation;
};

using TransposedValues = llvm::MapVector<Value, Transposed>;

} // namespace

static bool worksAlongLastAxis(Operation *op) {
  if (op->getNumResults() != 1)
    return false;
  const int64_t last = getRank(op->getResult(0)) - 1;
  if (auto slice = dyn_cast<SliceOp>(op))
    return slice.getAxis() == last;
  if (auto concat = dyn_cast<ConcatOp>(op))
    return concat.getAxis() == last;
  if (auto reduction = dyn_cast<ReductionOpInterface>(op))
    return reduction.getAxes() == ArrayRef(last) &&
           getRank(op->getOperand(0)) == last + 1;
  return isa<PointwiseOpInterface>(op);
}

/// What `permutation` takes to `operand`, which may lack leading axes.
static Value undo(GraphBuilder &g, Value operand, ArrayRef<int64_t> permutation,
                  const TransposedValues &known) {
  if (const Transposed own = known.lookup(operand);
      own.permutation == permutation)
    return own.source;
  if (getRank(operand) <= 1)
    return operand;
  SmallVector<Size> sizes(permutation.size() - getRank(operand), 1);
  sizes.append(getSizes(operand));
  return g.transpose(g.reshape(operand, sizes),
                     invertPermutationVector(permutation));
}

static void visit(Operation *op, TransposedValues &known) {
  if (auto transpose = dyn_cast<TransposeOp>(op)) {
    if (keepsLastAxis(transpose))
      known[transpose] = {transpose.getX(), transpose.getPermutation()};
    return;
  }
  if (!worksAlongLastAxis(op))
    return;
  const Value result = op->getResult(0);
  const SmallVector<Size> sizes = getSizes(result);
  const auto operands = op->getOperands();
  const auto like = llvm::find_if(operands, [&](Value operand) {
    return known.contains(operand) && ArrayRef(getSizes(operand)).drop_back() ==
                                          ArrayRef(sizes).drop_back();
  });
  if (like == operands.end())
    return;
  const ArrayRef<int64_t> permutation = known[*like].permutation;
  OpBuilder builder(op);
  GraphBuilder g(builder, op);
  const auto sources = llvm::map_to_vector(
      operands, [&](Value each) { return undo(g, each, permutation, known); });
  Operation *copy = builder.clone(*op);
  copy->setOperands(sources);
  copy->getResult(0).setType(getTensorType(
      applyPermutation(sizes, invertPermutationVector(permutation)),
      getElementType(result)));
  known[result] = {copy->getResult(0), permutation};
}

static bool isMatrixOfChain(Value value) {
  return llvm::any_of(value.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    return user->hasTrait<View>()
               ? isMatrixOfChain(user->getResult(0))
               : isa<ScoresOp>(user) ||
                     (isChain(user) && use.getOperandNumber() == 1);
  });
}

static void sinkTransposes(Block &block) {
  if (block.getOps<ScoresOp>().empty())
    return;
  TransposedValues known;
  for (Operation &op : block)
    visit(&op, known);
  for (auto [value, own] : known) {
    Operation *op = value.getDefiningOp();
    if (op->hasTrait<View>() || !isMatrixOfChain(value))
      continue;
    OpBuilder builder(op);
    op->replaceAllUsesWith(ValueRange(
        GraphBuilder(builder, op).transpose(own.source, own.permutation)));
  }
  eraseDeadOps(block);
}

namespace {

struct SinkTransposesPass : impl::SinkTransposesPassBase<SinkTransposesPass> {
  void runOnOperation() override {
    if (failed(rewriteForwards(getOperation(), getArgument(), sinkTransposes)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
