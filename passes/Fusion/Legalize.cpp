// Rewrites a graph of primitives so that every op is elemental or can be the
// root of a kernel. Afterwards a long reduction reduces the last axis alone.
#include "passes/Fusion/Chains/Chain.h"
#include "passes/Fusion/Gemm.h"
#include "passes/Fusion/Reductions.h"
#include "passes/Support/TrainingPair.h"

namespace mlir::gf {

#define GEN_PASS_DEF_LEGALIZEPASS
#include "passes/Passes.h.inc"

/// A GEMM of more terms would keep too many operands alive.
static constexpr size_t kMaxTerms = 4;
/// An op of more operands becomes a tree, so that it can be split among
/// kernels.
static constexpr size_t kMaxFanIn = 64;

// A long sum over tokens with few result tiles would leave most of the device
// idle. Its runs become the groups of a GEMM that is ragged in K.
static Value splitAlongK(const FusionOptions &options, MatmulOp gemm,
                         GraphBuilder &g) {
  if (gemm.getOffsets() || !gemm.getTransposeLhs() || gemm.getTransposeRhs())
    return {};
  const Gemm whole = analyseGemm({gemm}, {}, options);
  const int64_t splits =
      options.target.chooseTile({whole.properties, whole.getElementType()})
          .splitsOfK;
  if (splits <= 1)
    return {};
  const Value offsets = buildEvenCuts(g, 1, getSize(gemm.getLhs(), 0), splits);
  return g.sum(g.matmul(gemm.getLhs(), gemm.getRhs(), offsets, true, false),
               {0});
}

static void mergeGemms(AccumulateOp sum, GraphBuilder &g) {
  llvm::MapVector<std::pair<Value, Type>, SmallVector<Value>> alike;
  SmallVector<Value> terms;
  for (const Value term : sum.getTerms()) {
    auto gemm = term.getDefiningOp<MatmulOp>();
    if (gemm && term.hasOneUse() && !gemm.getTransposeLhs())
      alike[{gemm.getOffsets(), getElementType(gemm.getLhs())}].push_back(term);
    else
      terms.push_back(term);
  }
  for (ArrayRef<Value> gemms : llvm::make_second_range(alike)) {
    for (; !gemms.empty();
         gemms = gemms.drop_front(std::min(kMaxTerms, gemms.size()))) {
      const ArrayRef<Value> merged = gemms.take_front(kMaxTerms);
      terms.push_back(merged.size() == 1
                          ? merged.front()
                          : g.create<GemmSumOp>(merged[0].getType(), merged));
    }
  }
  if (terms.size() != sum.getTerms().size())
    sum.getTermsMutable().assign(terms);
}

/// Combines `operands` a few at a time, until one op can take what is left.
static SmallVector<Value> narrow(ValueRange all,
                                 function_ref<Value(ValueRange)> combine) {
  SmallVector<Value> operands(all);
  while (operands.size() > kMaxFanIn) {
    SmallVector<Value> combined;
    for (size_t first = 0; first < operands.size(); first += kMaxFanIn)
      combined.push_back(combine(
          ValueRange(operands).drop_front(first).take_front(kMaxFanIn)));
    operands = std::move(combined);
  }
  return operands;
}

/// Interleaving is a concatenation along a new axis, up to a reshape.
static Value buildConcatTree(GraphBuilder &g, ConcatOp concat) {
  const int64_t axis = concat.getAxis() + concat.getInterleaved();
  SmallVector<Value> inputs(concat.getInputs());
  if (concat.getInterleaved())
    for (Value &input : inputs)
      input = g.unsqueeze(input, axis);
  const auto join = [&](ValueRange some) { return g.concat(some, axis); };
  return join(narrow(inputs, join));
}

/// A GEMM's loads give zeros for any negative index. So the NaN of a bad one
/// goes into the result: in its row, or everywhere if the GEMM sums over rows.
static void gatherInLoads(MatmulOp gemm, const FusionOptions &options) {
  const bool sumsRows = gemm.getTransposeLhs();
  for (const unsigned side :
       llvm::seq(sumsRows && !gemm.getTransposeRhs() ? 2 : 1)) {
    auto gather = gemm->getOperand(side).getDefiningOp<GatherOp>();
    if (!gather || gather.getUnpoisoned() || getRank(gather.getSource()) != 2 ||
        !options.mayMix(gather, gemm))
      continue;
    OpBuilder builder(gemm);
    GraphBuilder g(builder, gather);
    const Value index = gather.getIndex();
    gemm->setOperand(side,
                     g.create<GatherOp>(gather.getType(), gather.getSource(),
                                        g.maximum(index, kDropped),
                                        /*unpoisoned=*/true));
    const auto uses =
        llvm::to_vector(llvm::make_pointer_range(gemm->getUses()));
    builder.setInsertionPointAfter(gemm);
    Value isBad = g.unsqueeze(g.compare(index, Predicate::eq, kPoisoned), -1);
    if (sumsRows)
      isBad = g.compare(g.sumAll(g.widen(isBad)), Predicate::gt, 0);
    const Value result = g.select(
        isBad, std::numeric_limits<double>::quiet_NaN(), gemm.getResult());
    for (OpOperand *use : uses)
      use->set(result);
  }
}

static void legalizeOp(Operation *op, const ReductionLegalizer &reductions,
                       const FusionOptions &options) {
  OpBuilder builder(op);
  GraphBuilder g(builder, op);
  const auto replaceBy = [&](ValueRange values) {
    for (auto [result, value] : llvm::zip_equal(op->getResults(), values))
      result.replaceAllUsesWith(g.convert(g.reshape(value, getSizes(result)),
                                          getElementType(result)));
  };

  if (hasReducer(op) && !reductions.isLegal(op)) {
    replaceBy(reductions.rebuild(g, op));
  } else if (auto sum = dyn_cast<SegmentSumOp>(op)) {
    replaceBy(g.create<ColumnReduceOp>(sum.getType(), sum.getX(),
                                       sum.getOffsets(),
                                       ReducerAttr::getSum(op->getContext()))
                  ->getResults());
  } else if (auto gemm = dyn_cast<MatmulOp>(op)) {
    if (const Value split = splitAlongK(options, gemm, g))
      replaceBy(split);
  } else if (auto accumulate = dyn_cast<AccumulateOp>(op)) {
    if (options.acrossOps)
      mergeGemms(accumulate, g);
    accumulate.getTermsMutable().assign(
        narrow(accumulate.getTerms(),
               [&](ValueRange some) { return g.accumulate(some, g.f32()); }));
  } else if (auto concat = dyn_cast<ConcatOp>(op);
             concat && op->getNumOperands() > kMaxFanIn) {
    replaceBy(buildConcatTree(g, concat));
  }
}

static LogicalResult legalize(Block &block, const FusionOptions &options) {
  legalizeChains(block);
  for (MatmulOp gemm : llvm::to_vector(block.getOps<MatmulOp>()))
    gatherInLoads(gemm, options);
  const ReductionLegalizer reductions(block, options.target);
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block)))
    legalizeOp(op, reductions, options);
  eraseDeadOps(block);
  return success();
}

/// Marks the gathers whose index no failed check can reach.
static void markUnpoisonedGathers(Entry entry) {
  DenseSet<Value> suspect;
  const auto isSuspect = [&](Value operand) {
    return !isFloat(operand) && suspect.contains(operand);
  };
  const auto scan = [&](func::FuncOp func) {
    for (Operation &op : func.getOps()) {
      if (auto gather = dyn_cast<GatherOp>(op))
        gather.setUnpoisoned(!isSuspect(gather.getIndex()));
      const bool inherits = llvm::any_of(op.getOperands(), isSuspect);
      // A sort gives no place to a poisoned key, so only its ranks show one.
      if (auto sort = dyn_cast<SortByKeyOp>(op); sort && inherits)
        suspect.insert(sort.getRank());
      else if (inherits || isa<CheckOp, ChunksOp>(op))
        suspect.insert_range(op.getResults());
    }
  };
  scan(entry.forward);
  if (!entry.backward)
    return;
  TrainingPair pair(entry);
  for (const BlockArgument saved : pair.getSavedArguments())
    if (suspect.contains(pair.getForwardValue(saved)))
      suspect.insert(saved);
  scan(entry.backward);
}

namespace {

struct LegalizePass : impl::LegalizePassBase<LegalizePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(enterPass(module, Form::Primitive, getArgument())))
      return signalPassFailure();
    for (const Entry &entry : getEntries(module))
      markForwardOnly(entry, [](Operation &op) { return op.hasTrait<Mark>(); });
    eraseIdentities(module, [](Operation *op) { return op->hasTrait<Mark>(); });
    llvm::for_each(getEntries(module), markUnpoisonedGathers);
    if (failed(forEachGraph(module, legalize)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
