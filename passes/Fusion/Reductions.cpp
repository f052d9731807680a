#include "passes/Fusion/Reductions.h"

namespace mlir::gf {

/// One block reduces this many rows of a column, or elements of a row.
static constexpr int64_t kShortColumn = 1024;
static constexpr int64_t kShortRow = 65536;
/// The columns that one block takes, and the fewest that fill a line of memory.
static constexpr int64_t kTileColumns = 128, kLineColumns = 16;
/// So many times fewer blocks than the target asks for still keep it busy.
static constexpr int64_t kTolerance = 8;

Value buildEvenCuts(GraphBuilder &g, const Size &outer, const Size &length,
                    int64_t parts) {
  constexpr int64_t kTile = 64;
  const Value total = g.size(length, g.i64());
  const Value run =
      g.mul(g.div(g.add(total, parts * kTile - 1), parts * kTile), kTile);
  const Value number = g.convert(g.iota({outer * parts + 1}, 0), g.i64());
  if (outer == 1)
    return g.convert(g.minimum(g.mul(number, run), total), g.i32());
  const Value which = g.div(number, parts);
  const Value part = g.sub(number, g.mul(which, parts));
  return g.convert(
      g.add(g.mul(which, total), g.minimum(g.mul(part, run), total)), g.i32());
}

ReductionLegalizer::ReductionLegalizer(Block &block, const TargetInfo &target)
    : target(target) {
  const auto add = [&](Value value) {
    if (!getTensorType(value).hasStaticShape())
      volumes.insert(SizeAttr::get(value.getContext(), getNumElements(value)));
  };
  llvm::for_each(block.getArguments(), add);
  for (Operation &op : block)
    llvm::for_each(op.getResults(), add);
}

/// Whether the graph has so much more work, whatever the sizes, that one block
/// can take `terms` unnoticed. That holds for the mean of a loss over tokens.
bool ReductionLegalizer::isDwarfed(const Size &terms) const {
  return llvm::any_of(volumes, [&](SizeAttr volume) {
    const std::optional<Size> ratio = volume.getSize().divideExactly(terms);
    return ratio && ratio->getHint() >= target.blocksToFill / 4;
  });
}

/// Into how many runs the middle axis is cut. Their number is fixed, and so is
/// the order of the terms.
int64_t ReductionLegalizer::countParts(const Shape &shape) const {
  const auto &[outer, length, inner] = shape;
  if (length.isStaticAtMost(inner == 1 ? kShortRow : kShortColumn))
    return 1;
  const int64_t blocks =
      std::max<int64_t>(outer.getHint(), 1) *
      llvm::divideCeilSigned(std::max<int64_t>(inner.getHint(), 1),
                             kTileColumns);
  const int64_t enough = target.blocksToFill / kTolerance;
  // The step that merges so few runs fuses with whatever follows it.
  const int64_t usual =
      inner != 1 && (outer == 1 || blocks < enough) ? kMaxUnrolledTerms : 1;
  const int64_t terms =
      length.getHint() * std::min(inner.getHint(), kTileColumns);
  // A hint says little of a dynamic length, unless there are other sizes to go
  // by.
  const bool isLong =
      terms / usual > kShortRow ||
      (!length.isStatic() && outer.isStatic() && inner.isStatic());
  if (blocks * usual >= enough || !isLong || isDwarfed(outer * length * inner))
    return usual;
  const int64_t parts = target.blocksToFill / blocks;
  return length.isStatic() ? std::clamp(terms / (kShortRow / 16), usual, parts)
                           : parts;
}

Value ReductionLegalizer::reduceMiddle(GraphBuilder &g, ReducerAttr reducer,
                                       Value x, const Shape &shape) const {
  const auto &[outer, length, inner] = shape;
  const auto reduce = [&](Value terms, int64_t axis) {
    return g.reduce(reducer.getReduction(), terms, {axis});
  };
  const auto view = [&](bool hasInner) {
    SmallVector<Size> sizes(outer != 1, outer);
    sizes.push_back(length);
    sizes.append(hasInner, inner);
    return g.reshape(x, sizes);
  };
  const int64_t parts = countParts(shape);
  if (length.isStaticAtMost(kMaxUnrolledTerms) || (inner == 1 && parts == 1))
    return reduce(view(inner != 1), outer != 1);
  // Segments count their rows in 32 bits.
  if (outer != 1 && ((parts == 1 && inner.isStaticAtMost(kLineColumns - 1)) ||
                     (outer * length).getFactor() > INT32_MAX))
    return reduce(g.transpose(view(true), {0, 2, 1}), 2);
  const Value runs =
      g.create<ColumnReduceOp>(getTensorType({outer * parts, inner}, g.f32()),
                               g.reshape(x, {outer * length, inner}),
                               buildEvenCuts(g, outer, length, parts), reducer);
  return parts == 1 ? runs
                    : reduceMiddle(g, reducer, runs, {outer, parts, inner});
}

/// Takes each run of adjacent axes at once, the last run first. A sum of
/// everything leaves the leading axis to the end, to have rows to work on.
Value ReductionLegalizer::reduceAxes(GraphBuilder &g, ReducerAttr reducer,
                                     Value x, ArrayRef<int64_t> axes) const {
  SmallVector<Size> sizes = getSizes(x);
  while (!axes.empty()) {
    const int64_t end = axes.back() + 1;
    const bool isLast = end == std::ssize(sizes);
    const bool isShort = sizes[end - 1].isStaticAtMost(kMaxUnrolledTerms);
    const int64_t lowest = !isLast ? 0 : isShort ? 1 : end - 1;
    int64_t begin = end;
    const auto adjoins = [&](int64_t axis) {
      return getNumElements(
                 ArrayRef(sizes).slice(axis + 1, begin - axis - 1)) == 1;
    };
    do {
      begin = axes.consume_back();
    } while (!axes.empty() && adjoins(axes.back()) && axes.back() >= lowest);
    const ArrayRef<Size> all = sizes;
    x = reduceMiddle(g, reducer, x,
                     {getNumElements(all.take_front(begin)),
                      getNumElements(all.slice(begin, end - begin)),
                      getNumElements(all.drop_front(end))});
    sizes.erase(sizes.begin() + begin, sizes.begin() + end);
  }
  return x;
}

bool ReductionLegalizer::isLegal(Operation *op) const {
  const Size results = getNumElements(op->getResult(0));
  return isElemental(op) ||
         (isReducedAlongColumns(op->getOpOperand(0)) &&
          countParts({results, getSize(op->getOperand(0), -1), 1}) == 1);
}

SmallVector<Value> ReductionLegalizer::rebuild(GraphBuilder &g,
                                               Operation *op) const {
  const Value x = g.widen(op->getOperand(0));
  if (!isa<SoftmaxStatsOp>(op))
    return {reduceAxes(g, ReducerAttr::of(op), x, getReducedAxes(op))};
  constexpr double kLargest = std::numeric_limits<float>::max();
  MLIRContext *context = op->getContext();
  const int64_t axis = getRank(x) - 1;
  Value max = reduceAxes(g, ReducerAttr::get(context, "max"), x, axis);
  max = g.minimum(
      g.maximum(g.reshape(max, getSizes(op->getResult(0))), -kLargest),
      kLargest);
  return {max, reduceAxes(g, ReducerAttr::getSum(context), g.exp(g.sub(x, max)),
                          axis)};
}

} // namespace mlir::gf
