// Rewrites a graph of primitives so that every op is elemental or can be the
// root of a kernel. Afterwards a long reduction reduces the last axis alone.
#include "dialect/Graph/Builder.h"
#include "passes/Fusion/Gemm.h"
#include "passes/Support/TrainingPair.h"

namespace mlir::gf {

#define GEN_PASS_DEF_LEGALIZEPASS
#include "passes/Passes.h.inc"

/// One block reduces this many rows of a column, or elements of a lone row.
static constexpr int64_t kShortColumn = 1024;
static constexpr int64_t kShortRow = 65536;
/// A GEMM of more terms would keep too many operands alive.
static constexpr size_t kMaxTerms = 4;
/// An op of more operands becomes a tree, so that it can be split among
/// kernels.
static constexpr size_t kMaxOperands = 64;

/// Offsets that cut `rows` into `parts` runs, each a whole number of tiles.
static Value buildEvenOffsets(GraphBuilder &g, const Size &rows,
                              int64_t parts) {
  constexpr int64_t kTile = 64;
  const Value total = g.size(rows, g.i64());
  const Value length =
      g.mul(g.div(g.add(total, parts * kTile - 1), parts * kTile), kTile);
  const Value starts =
      g.mul(g.convert(g.iota({parts + 1}, 0), g.i64()), length);
  return g.convert(g.minimum(starts, total), g.i32());
}

namespace {

/// Builds a reduction over any axes from ones that a kernel template has.
struct ReductionBuilder {
  GraphBuilder g;
  ReducerAttr reducer;

  Value reduce(Value x, int64_t axis) {
    return g.reduce(reducer.getReduction(), x, {axis});
  }

  Value reduceColumns(Value matrix) {
    const Size rows = getSize(matrix, 0);
    const int64_t parts =
        rows.isStaticAtMost(kShortColumn) ? 1 : kMaxUnrolledTerms;
    return reduce(g.create<ColumnReduceOp>(g.open(g.f32()), matrix,
                                           buildEvenOffsets(g, rows, parts),
                                           reducer),
                  0);
  }

  /// Reduces the middle of `x`, taken as [outer, length, inner].
  Value reduceMiddle(Value x, const Size &outer, const Size &length,
                     const Size &inner) {
    const bool isShort = length.isStaticAtMost(kMaxUnrolledTerms);
    if (outer != 1 || !inner.isStatic()) {
      x = g.reshape(x, {outer, length, inner});
      return isShort      ? reduce(x, 1)
             : inner == 1 ? reduce(g.reshape(x, {outer, length}), 1)
                          : reduce(g.transpose(x, {0, 2, 1}), 2);
    }
    if (inner == 1 && (!length.isStatic() || length.getStatic() <= kShortRow))
      return reduce(g.reshape(x, {length}), 0);
    x = g.reshape(x, {length, inner});
    return isShort ? reduce(x, 0) : reduceColumns(x);
  }

  /// Takes each run of adjacent axes at once, the last run first. A sum of
  /// everything leaves the leading axis to the end, to have rows to work on.
  Value reduceAxes(Value x, ArrayRef<int64_t> axes) {
    SmallVector<Size> sizes = getSizes(x);
    while (!axes.empty()) {
      const int64_t end = axes.back() + 1;
      const int64_t lowest = end == std::ssize(sizes) ? 1 : 0;
      int64_t begin = end;
      do {
        begin = axes.consume_back();
      } while (!axes.empty() && axes.back() == begin - 1 &&
               axes.back() >= lowest);
      const ArrayRef<Size> all = sizes;
      x = reduceMiddle(x, getNumElements(all.take_front(begin)),
                       getNumElements(all.slice(begin, end - begin)),
                       getNumElements(all.drop_front(end)));
      sizes.erase(sizes.begin() + begin, sizes.begin() + end);
    }
    return x;
  }
};

} // namespace

static bool isLongRowReduction(Operation *op) {
  return isReducedAlongColumns(op->getOpOperand(0)) &&
         getNumElements(op->getResult(0)) != 1;
}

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
  const Value offsets = buildEvenOffsets(g, getSize(gemm.getLhs(), 0), splits);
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
  while (operands.size() > kMaxOperands) {
    SmallVector<Value> combined;
    for (size_t first = 0; first < operands.size(); first += kMaxOperands)
      combined.push_back(combine(
          ValueRange(operands).drop_front(first).take_front(kMaxOperands)));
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

static void legalizeOp(Operation *op, const FusionOptions &options) {
  OpBuilder builder(op);
  GraphBuilder g(builder, op);
  const auto replaceBy = [&](Value value) {
    Value result = op->getResult(0);
    result.replaceAllUsesWith(
        g.convert(g.reshape(value, getSizes(result)), getElementType(result)));
  };

  if (isa<ReductionOpInterface>(op) && !isElemental(op) &&
      !isLongRowReduction(op)) {
    replaceBy(ReductionBuilder{g, ReducerAttr::of(op)}.reduceAxes(
        g.widen(op->getOperand(0)), getReducedAxes(op)));
  } else if (auto sum = dyn_cast<SegmentSumOp>(op)) {
    replaceBy(g.create<ColumnReduceOp>(sum.getType(), sum.getX(),
                                       sum.getOffsets(),
                                       ReducerAttr::getSum(op->getContext())));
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
             concat && op->getNumOperands() > kMaxOperands) {
    replaceBy(buildConcatTree(g, concat));
  }
}

static LogicalResult legalize(Block &block, const FusionOptions &options) {
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block)))
    legalizeOp(op, options);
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
    eraseIdentities(module, [](Operation *op) { return op->hasTrait<Mark>(); });
    llvm::for_each(getEntries(module), markUnpoisonedGathers);
    if (failed(forEachGraph(module, Form::Sized, getArgument(), legalize)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
