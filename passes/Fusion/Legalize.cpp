// Rewrites a graph of primitives so that every op is elemental or leads a
// skeleton. Afterwards a long gf.sum or gf.max reduces trailing axes only.
#include "dialect/Graph/Builder.h"
#include "passes/Fusion/Fusion.h"

namespace mlir::gf {

/// One block reduces this many rows of a column, or elements of a lone row.
static constexpr int64_t kShortColumn = 1024;
static constexpr int64_t kShortRow = 65536;
/// A product of more terms would keep too many operands alive.
static constexpr size_t kMaxTerms = 4;

/// Offsets that cut `rows` into `parts` runs, each a whole number of tiles.
static Value buildEvenOffsets(GraphBuilder &g, Size rows, int64_t parts) {
  constexpr int64_t kTile = 64;
  const Value total = g.size(rows, g.i64());
  const Value length =
      g.mul(g.div(g.add(total, parts * kTile - 1), parts * kTile), kTile);
  const Value starts =
      g.mul(g.convert(g.iota({parts + 1}, 0), g.i64()), length);
  return g.convert(g.minimum(starts, total), g.i32());
}

namespace {

/// Builds a reduction over any axes from ones that a skeleton has.
struct ReductionBuilder {
  GraphBuilder g;
  Reducer reducer;

  Value reduce(Value x, int64_t axis) {
    return reducer == Reducer::Sum ? g.sum(x, {axis}) : g.max(x, {axis});
  }

  Value reduceColumns(Value matrix) {
    const Size rows = getSize(matrix, 0);
    const int64_t parts =
        rows.isStatic() && rows.factor <= kShortColumn ? 1 : kMaxUnrolledTerms;
    return reduce(g.create<ColumnReduceOp>(
                      getTensorType({parts, getSize(matrix, 1)}, g.f32()),
                      reducer, matrix, buildEvenOffsets(g, rows, parts)),
                  0);
  }

  /// Reduces the middle of `x`, taken as [outer, length, inner].
  Value reduceMiddle(Value x, Size outer, Size length, Size inner) {
    const bool isShort =
        length.isStatic() && length.factor <= kMaxUnrolledTerms;
    if (outer != 1) {
      x = g.reshape(x, {outer, length, inner});
      return isShort      ? reduce(x, 1)
             : inner == 1 ? reduce(g.reshape(x, {outer, length}), 1)
                          : reduce(g.transpose(x, {0, 2, 1}), 2);
    }
    if (inner == 1 && (!length.isStatic() || length.factor <= kShortRow))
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

// A long sum over tokens with few result tiles would leave most of the GPU
// idle. Its runs become the groups of a product that is ragged in K.
static Value splitAlongK(const Fusion &fusion, MatmulOp product,
                         GraphBuilder &g) {
  if (product.getOffsets() || !product.getTransposeLhs() ||
      product.getTransposeRhs())
    return {};
  Group trial{.leaders = {product}};
  analyseGemm(fusion, trial);
  const int64_t splits = chooseTile(fusion, trial, 0).splitsOfK;
  if (splits <= 1)
    return {};
  const Value offsets =
      buildEvenOffsets(g, getSize(product.getLhs(), 0), splits);
  return g.sum(
      g.matmul(product.getLhs(), product.getRhs(), offsets, true, false), {0});
}

static void mergeGemms(const Fusion &fusion, AccumulateOp sum,
                       GraphBuilder &g) {
  llvm::MapVector<std::pair<Value, Type>, SmallVector<Value>> alike;
  SmallVector<Value> terms;
  for (const Value term : sum.getTerms()) {
    auto product = term.getDefiningOp<MatmulOp>();
    if (product && term.hasOneUse() && !product.getTransposeLhs() &&
        fusion.options.acrossOps)
      alike[{product.getOffsets(), getElementType(product.getLhs())}].push_back(
          term);
    else
      terms.push_back(term);
  }
  for (ArrayRef<Value> products : llvm::make_second_range(alike)) {
    for (; !products.empty();
         products = products.drop_front(std::min(kMaxTerms, products.size()))) {
      const ArrayRef<Value> merged = products.take_front(kMaxTerms);
      terms.push_back(merged.size() == 1
                          ? merged.front()
                          : g.create<GemmSumOp>(merged[0].getType(), merged));
    }
  }
  if (terms.size() != sum.getTerms().size())
    sum.getTermsMutable().assign(terms);
}

static void legalizeOp(const Fusion &fusion, Operation *op) {
  OpBuilder builder(op);
  GraphBuilder g(builder, op->getLoc());
  const auto replaceBy = [&](Value value) {
    Value result = op->getResult(0);
    result.replaceAllUsesWith(
        g.convert(g.reshape(value, getSizes(result)), getElementType(result)));
  };

  if (isa<SumOp, MaxOp>(op) && !isElemental(op) && !isLongRowReduction(op)) {
    replaceBy(ReductionBuilder{g, *getReducer(op)}.reduceAxes(
        g.widen(op->getOperand(0)), getReducedAxes(op)));
  } else if (auto sum = dyn_cast<SegmentSumOp>(op)) {
    replaceBy(g.create<ColumnReduceOp>(sum.getType(), Reducer::Sum, sum.getX(),
                                       sum.getOffsets()));
  } else if (auto product = dyn_cast<MatmulOp>(op)) {
    if (const Value split = splitAlongK(fusion, product, g))
      replaceBy(split);
  } else if (auto accumulate = dyn_cast<AccumulateOp>(op)) {
    mergeGemms(fusion, accumulate, g);
  }
}

void legalize(Fusion &fusion) {
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(fusion.block)))
    legalizeOp(fusion, op);
  eraseDeadOps(fusion.block);
}

} // namespace mlir::gf
