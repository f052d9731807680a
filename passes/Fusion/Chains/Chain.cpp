#include "passes/Fusion/Chains/Chain.h"

namespace mlir::gf {

SmallVector<OpOperand *, 2> getWeightOperands(Operation *weigh) {
  SmallVector<OpOperand *, 2> uses;
  for (OpOperand &use : weigh->getOpOperands())
    if (use.getOperandNumber() != 1)
      uses.push_back(&use);
  return uses;
}

bool carriesScores(OpOperand &use) {
  return isElemental(use.getOwner()) && isSameMatrixPosition(use);
}

static bool isTransposedWeigh(Operation *op) {
  auto weigh = dyn_cast<WeighOp>(op);
  return weigh && weigh.getTransposed();
}

Chain Chain::of(ArrayRef<Operation *> weighs) {
  Chain chain{llvm::to_vector<2>(weighs), {}};
  if (chain.hasCrosswise()) {
    llvm::sort(chain.weighs, [](Operation *a, Operation *b) {
      return isTransposedWeigh(a) != isTransposedWeigh(b)
                 ? isTransposedWeigh(a)
                 : a->isBeforeInBlock(b);
    });
    if (chain.weighs[1]->getOperand(0) != chain.weighs[2]->getOperand(0))
      std::swap(chain.weighs[0], chain.weighs[1]);
  }
  llvm::SetVector<Value> behind;
  for (Operation *weigh : weighs)
    for (OpOperand *use : getWeightOperands(weigh))
      behind.insert(use->get());
  for (size_t i = 0; i < behind.size(); ++i) {
    Operation *op = behind[i].getDefiningOp();
    if (auto scores = dyn_cast_if_present<ScoresOp>(op))
      chain.scores.push_back(scores);
    else if (op)
      for (OpOperand &use : op->getOpOperands())
        if (carriesScores(use))
          behind.insert(use.get());
  }
  llvm::sort(chain.scores, [](ScoresOp a, ScoresOp b) {
    return a->getBlock() == b->getBlock() && a->isBeforeInBlock(b);
  });
  return chain;
}

Chain Chain::of(FusionOp fusion) {
  return of(llvm::filter_to_vector(llvm::make_pointer_range(*fusion.getBody()),
                                   isChain));
}

bool Chain::isTransposed() const { return isTransposedWeigh(weighs.front()); }

bool Chain::fitsKernel() const {
  const size_t most =
      llvm::any_of(weighs, llvm::IsaPred<SoftmaxWeighOp>) ? 1 : 2;
  const ArrayRef<Operation *> alike =
      ArrayRef(weighs).drop_back(hasCrosswise());
  if (scores.empty() || scores.size() > most || alike.size() > most)
    return false;
  if (Operation *last = weighs.back();
      hasCrosswise() &&
      (!isTransposed() || isTransposedWeigh(last) ||
       last->getOperand(0) != weighs[1]->getOperand(0) ||
       getBatch(last->getResult(0)) != getBatch(getWeights())))
    return false;
  const Value first = weighs.front()->getResult(0);
  return llvm::all_of(alike,
                      [&](Operation *each) {
                        return isTransposedWeigh(each) == isTransposed() &&
                               getSizes(each->getOperand(0)) ==
                                   getSizes(getWeights()) &&
                               getBatch(each->getResult(0)) == getBatch(first);
                      }) &&
         llvm::all_equal(llvm::map_range(getMatrices(), [](OpOperand *use) {
           return getElementType(use->get());
         }));
}

SmallVector<OpOperand *> Chain::getMatrices() const {
  SmallVector<OpOperand *> matrices;
  const unsigned left = isTransposed();
  for (const ScoresOp op : scores)
    matrices.append({&op->getOpOperand(left), &op->getOpOperand(1 - left)});
  for (Operation *weigh : weighs)
    matrices.push_back(&weigh->getOpOperand(1));
  return matrices;
}

/// The offset in `base` of the element of its view `value` at `at`.
static Index locate(IndexSpace &space, Value value, Coordinates at,
                    Value base) {
  for (; value != base; value = value.getDefiningOp()->getOperand(0)) {
    OpOperand &source = value.getDefiningOp()->getOpOperand(0);
    if (isa<ReshapeOp>(source.getOwner()))
      at = space.delinearize(space.linearize(at, getSizes(value)),
                             getSizes(source.get()));
    else
      at = llvm::map_to_vector<3>(
          getIndexingMap(source), [&](const AxisMap &entry) {
            return entry.kind == AxisMap::Kind::Read
                       ? at[entry.resultAxis] * entry.step + entry.start
                       : Index();
          });
  }
  return space.linearize(at, getSizes(base));
}

Index MatrixView::findStart(IndexSpace &space, ArrayRef<Index> batch) const {
  Coordinates at(batch.size() + 2);
  for (auto [axis, size] : llvm::enumerate(getBatch(matrices)))
    if (size != 1)
      at[axis] = batch[axis];
  return locate(space, matrices, at, base);
}

static bool isAligned(const Size &size) {
  return size == 0 || size.getFactor() % kChainWidthStep == 0;
}

/// The row stride of `view`, if its elements are at `start + row * stride +
/// column` with all but the column aligned.
static std::optional<int64_t> findRowStride(const MatrixView &view) {
  // Other rows may be padded in memory.
  const Value memory = stripReshapes(view.base);
  if (getRank(memory) == 0 ||
      (!isAligned(getSize(memory, -1)) && !isa<BlockArgument>(memory) &&
       getSize(memory, -1) != getSize(view.matrices, -1) &&
       memory != stripReshapes(view.matrices)))
    return std::nullopt;
  IndexSpace space;
  Coordinates at;
  for (const Size &size : getSizes(view.matrices))
    at.push_back(space.addVariable({}, size));
  const Index start = view.findStart(space, ArrayRef(at).drop_back(2));
  const Index offset = locate(space, view.matrices, at, view.base);
  const Index &row = at.end()[-2];
  Size stride = getSize(view.matrices, -1);
  for (const auto &[atom, scale] : offset.terms)
    if (!row.terms.empty() && atom == row.terms.front().first)
      stride = scale;
  if (!stride.isStatic() || stride.getStatic() > INT32_MAX ||
      offset != start + row * stride + at.back() || !isAligned(stride) ||
      !isAligned(start.constant) ||
      !llvm::all_of(llvm::make_second_range(start.terms), isAligned))
    return std::nullopt;
  return stride.getStatic();
}

MatrixView MatrixView::of(Value matrices) {
  MatrixView best{matrices, matrices, getNumColumns(matrices)};
  for (MatrixView view = best;;) {
    Operation *op = view.base.getDefiningOp();
    if (!op || !op->hasTrait<View>())
      return best;
    view.base = op->getOperand(0);
    if (const std::optional<int64_t> stride = findRowStride(view)) {
      best = view;
      best.rowStride = *stride;
    }
  }
}

SmallVector<Value> getMatrixBases(FusionOp fusion) {
  if (!isChain(fusion))
    return {};
  return llvm::map_to_vector(
      Chain::of(fusion).getMatrices(), [](OpOperand *use) {
        return stripReshapes(MatrixView::of(use->get()).base);
      });
}

} // namespace mlir::gf
