#include "passes/Transforms/ReshapeSizes.h"

namespace mlir::gf {

namespace {

/// A shape's dynamic sizes, and the products of the static ones around them.
struct Pattern {
  SmallVector<Size> dynamic, between{1};

  explicit Pattern(Value value) {
    for (const Size &size : getSizes(value)) {
      if (size.isStatic()) {
        between.back() = between.back() * size;
        continue;
      }
      dynamic.push_back(size);
      between.emplace_back(1);
    }
  }
};

} // namespace

/// Where the static sizes have another product, a `?` stays, from each end, as
/// long as no static factor could have joined it.
static void keepInOrder(const Pattern &from, const Pattern &to, Operation *op,
                        SizeSolver &solver) {
  const size_t count = std::min(from.dynamic.size(), to.dynamic.size());
  if (getNumElements(from.between) == getNumElements(to.between)) {
    for (auto [before, after] : llvm::zip(from.dynamic, to.dynamic))
      solver.equate(before, after, op);
    return;
  }
  const auto agrees = [&](ptrdiff_t place, bool fromEnd) {
    return fromEnd
               ? from.between.end()[-1 - place] == to.between.end()[-1 - place]
               : from.between[place] == to.between[place];
  };
  for (const bool fromEnd : {false, true})
    for (ptrdiff_t i = 0; std::cmp_less(i + 1, count) && agrees(i, fromEnd) &&
                          agrees(i + 1, fromEnd);
         ++i)
      solver.equate(fromEnd ? from.dynamic.end()[-1 - i] : from.dynamic[i],
                    fromEnd ? to.dynamic.end()[-1 - i] : to.dynamic[i], op);
}

/// The merge that `split` undoes, if only pointwise ops stand between them.
static ReshapeOp findOwnMerge(ReshapeOp split, ArrayRef<ReshapeOp> merges) {
  Operation *op = split.getX().getDefiningOp();
  while (isa_and_present<PointwiseOpInterface>(op))
    op = op->getOperand(0).getDefiningOp();
  auto merge = dyn_cast_if_present<ReshapeOp>(op);
  return llvm::is_contained(merges, merge) &&
                 Pattern(merge.getX()).between == Pattern(split).between
             ? merge
             : nullptr;
}

void assumeUsualSizes(ReshapeOp reshape, ArrayRef<ReshapeOp> merges,
                      SizeSolver &solver) {
  const Pattern from(reshape.getX()), to(reshape.getResult());
  if (from.dynamic.size() == to.dynamic.size())
    return keepInOrder(from, to, reshape, solver);
  const auto resolve = [&](const Size &size) { return solver.resolve(size); };
  const Size elements = resolve(getNumElements(reshape.getX()));
  SmallVector<Size> merged;
  if (const ReshapeOp own = findOwnMerge(reshape, merges))
    merges = ArrayRef(llvm::find(merges, own), 1);
  for (ReshapeOp merge : merges) {
    const auto sizes =
        llvm::map_to_vector(Pattern(merge.getX()).dynamic, resolve);
    if (sizes.size() != to.dynamic.size() ||
        getNumElements(sizes) * getNumElements(to.between) != elements)
      continue;
    if (!merged.empty() && merged != sizes)
      return;
    merged = sizes;
  }
  for (auto [own, earlier] : llvm::zip(to.dynamic, merged))
    solver.equate(own, earlier, reshape);
}

void assumeEqualMerges(const Size &lhs, const Size &rhs, Operation *op,
                       ArrayRef<ReshapeOp> merges, SizeSolver &solver) {
  const auto dropFactor = [&](const Size &size) {
    const Size resolved = solver.resolve(size);
    return resolved / std::max<int64_t>(resolved.getFactor(), 1);
  };
  const auto findParts = [&](const Size &size) -> SmallVector<Size> {
    for (ReshapeOp merge : merges)
      if (dropFactor(getNumElements(merge.getX())) == dropFactor(size))
        return Pattern(merge.getX()).dynamic;
    return {};
  };
  const SmallVector<Size> left = findParts(lhs), right = findParts(rhs);
  if (left.size() == right.size() &&
      solver.resolve(lhs).getFactor() == solver.resolve(rhs).getFactor())
    for (auto [own, other] : llvm::zip(left, right))
      solver.equate(own, other, op);
}

} // namespace mlir::gf
