// Gives the ops that follow a GEMM the GEMM's own shape and order of rows, by
// moving views past them:
//
//   f(reshape(h), b) = reshape(f(h, reshape(b)))
//   reshape(h, [R, 2, n])[:, 1] = reshape(h[:, n:])
//   f(h[rows], b) = f(h, pad(b))[rows]
//
// The later passes then need to know only matrices, and backward mirrors that.
#include "dialect/Graph/Signature.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/Heads.h"
#include "passes/TargetInfo.h"
#include "passes/Transforms/RowSelection.h"

namespace mlir::gf {

#define GEN_PASS_DEF_FLATTENROWSPASS
#include "passes/Passes.h.inc"

namespace {

/// A value, as some rows of a matrix that has a GEMM's rows.
struct Flat {
  Value matrix;
  RowSelection selection;
  /// Whether the GEMM is so wide that a loss is worth running on all its rows.
  bool isWide = false;

  Size countRows() const { return selection.countRows(getSize(matrix, 0)); }
};

class Flattener {
public:
  explicit Flattener(MLIRContext *context) : builder(context) {}
  void visit(Operation *op);

private:
  const Flat *find(Value value) const {
    const auto found = flats.find(value);
    return found == flats.end() ? nullptr : &found->second;
  }
  Value flattenOperand(GraphBuilder &g, Value operand, ArrayRef<Size> sizes,
                       const Flat &like);
  void replace(Operation *op, ValueRange matrices, Flat like);
  void cloneFlat(Operation *op, ValueRange operands, const Flat &like);
  void visitPointwise(Operation *op, const Flat &like);
  void visitSlice(SliceOp slice, const Flat &like);
  void visitReduction(ReductionOpInterface op, const Flat &like);
  void visitRowOp(Operation *op, const Flat &like);

  OpBuilder builder;
  DenseMap<Value, Flat> flats;
};

} // namespace

/// How many leading axes make up `rows`, with the 1s after them. 0 if none do.
static size_t countRowAxes(ArrayRef<Size> sizes, const Size &rows) {
  size_t found = 0;
  Size product = 1;
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    product = product * size;
    if (product == rows && (found == 0 || axis + 1 < sizes.size()))
      found = axis + 1;
  }
  return found;
}

/// `operand`, which broadcasts to `sizes`, as an operand beside `like`'s
/// matrix. Null if that would make a large tensor of a small one.
Value Flattener::flattenOperand(GraphBuilder &g, Value operand,
                                ArrayRef<Size> sizes, const Flat &like) {
  const Size rows = like.countRows();
  const size_t axes = countRowAxes(sizes, rows);
  SmallVector<Size> own(sizes.size() - getRank(operand), 1);
  own.append(getSizes(operand));
  const Size ownRows = getNumElements(ArrayRef(own).take_front(axes));
  const Size columns = getNumElements(ArrayRef(own).drop_front(axes));
  if (columns != 1 && columns != getNumElements(sizes.drop_front(axes)))
    return {};
  if (const Flat *flat = find(operand);
      flat && flat->selection == like.selection && flat->countRows() == rows &&
      ownRows == rows)
    return flat->matrix;
  if (ownRows == 1) {
    const Value row =
        columns == 1 ? g.reshape(operand, {}) : g.reshape(operand, columns);
    // Its gradient sums over rows, and the dropped ones may hold NaN.
    return isFloat(row) && !matchNumber(operand) ? like.selection.mask(g, row)
                                                 : row;
  }
  if (columns != 1 && (ownRows != rows || like.selection.dropsRows()))
    return {};
  if (ownRows != rows) {
    // Its gradient would be rounded for each row, before their sum.
    if (isFloat(operand) && !getElementType(operand).isF32())
      return {};
    llvm::copy(sizes.take_front(axes), own.begin());
    operand = g.broadcast(operand, own);
  }
  return like.selection.undo(g, g.reshape(operand, {rows, columns}));
}

void Flattener::replace(Operation *op, ValueRange matrices, Flat like) {
  GraphBuilder g(builder, op);
  for (auto [result, matrix] : llvm::zip_equal(op->getResults(), matrices)) {
    const Value view =
        g.reshape(like.selection.apply(g, matrix), getSizes(result));
    if (view != result)
      result.replaceAllUsesWith(view);
    like.matrix = matrix;
    // A few values for each row are no matrix, but must stay beside their rows.
    if (like.selection || getSize(matrix, 1) != 1)
      flats[view] = like;
  }
}

void Flattener::cloneFlat(Operation *op, ValueRange operands,
                          const Flat &like) {
  const auto isMatrix = [&](Value result) {
    return getRank(result) == 2 && getSize(result, 0) == like.countRows();
  };
  if (!like.selection && llvm::all_of(op->getResults(), isMatrix))
    return replace(op, op->getResults(), like);
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  if (copy->getInherentAttr("axis").value_or(nullptr))
    copy->setAttr("axis", builder.getI64IntegerAttr(1));
  for (Value result : copy->getResults())
    result.setType(getTensorType(
        {getSize(like.matrix, 0), getNumElements(result) / like.countRows()},
        getElementType(result)));
  replace(op, copy->getResults(), like);
}

void Flattener::visitPointwise(Operation *op, const Flat &like) {
  GraphBuilder g(builder, op);
  const SmallVector<Size> sizes = getSizes(op->getResult(0));
  const auto operands =
      llvm::map_to_vector(op->getOperands(), [&](Value operand) {
        return flattenOperand(g, operand, sizes, like);
      });
  if (!llvm::is_contained(operands, nullptr))
    cloneFlat(op, operands, like);
}

void Flattener::visitSlice(SliceOp slice, const Flat &like) {
  GraphBuilder g(builder, slice);
  const SmallVector<Size> sizes = getSizes(slice.getX());
  const auto axis = static_cast<size_t>(slice.getAxis());
  const size_t axes = countRowAxes(sizes, like.countRows());
  if (axis < axes) {
    if (like.selection || !like.isWide || getSize(like.matrix, 1) == 1)
      return;
    const RowSelection selection(slice, axes);
    // Whatever the dropped rows give, their gradient is then zero.
    flats[slice] = {selection.mask(g, like.matrix), selection, true};
    return;
  }
  const Size outer = getNumElements(ArrayRef(sizes).slice(axes, axis - axes));
  const Size inner = getNumElements(ArrayRef(sizes).drop_front(axis + 1));
  const Size count = getSize(slice.getResult(), slice.getAxis()),
             begin = slice.getBegin();
  if (outer == 1 && inner == 1)
    cloneFlat(slice, like.matrix, like);
  else if (outer == 1 && slice.getStep() == 1)
    replace(slice,
            g.slice(like.matrix, 1, begin * inner, (begin + count) * inner),
            like);
  else if (inner == 1 && count == 1 && sizes[axis].isStatic())
    replace(slice,
            g.slice(like.matrix, 1, begin, getSize(like.matrix, 1),
                    sizes[axis].getStatic()),
            like);
}

void Flattener::visitReduction(ReductionOpInterface op, const Flat &like) {
  GraphBuilder g(builder, op);
  const Value x = op->getOperand(0);
  Value result = op->getResult(0);
  SmallVector<Size> sizes = getSizes(x);
  const size_t axes = countRowAxes(sizes, like.countRows());
  const Size columns = getSize(like.matrix, 1);
  const auto ofRows =
      llvm::filter_to_vector(getReducedAxes(op), [&](int64_t axis) {
        return std::cmp_less(axis, axes);
      });
  if (columns == 1 ||
      op.getAxes().size() - ofRows.size() != sizes.size() - axes ||
      (x == like.matrix && !like.selection))
    return;
  if (getReducedSize(op) == columns)
    return replace(
        op, g.reduce(op->getName(), like.matrix, {1}, /*keepDims=*/true), like);
  Value total;
  // Two steps would share an extreme's gradient differently among ties.
  if (isa<LinearOpInterface>(*op) ||
      stripConverts(like.matrix).getDefiningOp<StopGradientOp>()) {
    const Value each =
        g.reduce(op->getName(), g.widen(like.matrix), {1}, /*keepDims=*/true);
    sizes.truncate(axes);
    total = g.reduce(op->getName(),
                     g.reshape(like.selection.apply(g, each), sizes), ofRows);
  } else if (!like.selection && ofRows.size() == axes) {
    total = g.reduce(op->getName(), like.matrix, {0, 1});
  } else {
    return;
  }
  result.replaceAllUsesWith(
      g.convert(g.reshape(total, getSizes(result)), getElementType(result)));
}

/// An op that works on the last axis alone.
void Flattener::visitRowOp(Operation *op, const Flat &like) {
  GraphBuilder g(builder, op);
  const Size rows = like.countRows();
  // An axis of size 1 keeps rows apart too, but is not the columns.
  if (auto axis = dyn_cast_if_present<IntegerAttr>(
          op->getInherentAttr("axis").value_or(nullptr));
      axis && axis.getInt() != getRank(op->getOperand(0)) - 1)
    return;
  SmallVector<Value> operands;
  for (OpOperand &use : op->getOpOperands()) {
    const Value operand = use.get();
    if (!isRowLocal(use, rows) || getRank(operand) < 2 ||
        getNumElements(operand) != rows * getSize(operand, -1))
      return;
    const Flat *flat = find(operand);
    if (flat && flat->selection == like.selection && flat->countRows() == rows)
      operands.push_back(flat->matrix);
    else
      operands.push_back(like.selection.undo(
          g, g.reshape(operand, {rows, getSize(operand, -1)})));
  }
  cloneFlat(op, operands, like);
}

void Flattener::visit(Operation *op) {
  if (op->getNumResults() == 0 || llvm::any_of(op->getResults(), isEmpty))
    return;
  const Value result = op->getResult(0);
  if (auto gemm = dyn_cast<MatmulOp>(op)) {
    if (!gemm.getTransposeLhs() && getSize(result, 0) != 1 &&
        getSize(result, 1) != 1)
      flats[result] = {result, {}, isWidening(gemm)};
    return;
  }
  const bool isPointwise = isa<PointwiseOpInterface>(op);
  const auto operands = op->getOperands();
  const auto first = llvm::find_if(operands, [&](Value operand) {
    return find(operand) &&
           (!isPointwise || getSizes(operand) == getSizes(result));
  });
  if (first == operands.end())
    return;
  const Flat like = *find(*first);
  builder.setInsertionPoint(op);
  if (isPointwise) {
    visitPointwise(op, like);
  } else if (isa<ReshapeOp>(op)) {
    if (countRowAxes(getSizes(result), like.countRows()) != 0)
      flats[result] = like;
  } else if (auto slice = dyn_cast<SliceOp>(op)) {
    visitSlice(slice, like);
  } else if (auto reduction = dyn_cast<ReductionOpInterface>(op)) {
    visitReduction(reduction, like);
  } else if (auto gather = dyn_cast<GatherOp>(op)) {
    const RowSelection selection = RowSelection::ofPermutation(gather);
    if (selection && !like.selection &&
        getSizes(gather.getSource()) == getSizes(like.matrix))
      flats[result] = {like.matrix, selection};
  } else if (isa<IndexingOpInterface>(op) && !op->hasTrait<View>()) {
    visitRowOp(op, like);
  }
}

namespace {

struct FlattenRowsPass : impl::FlattenRowsPassBase<FlattenRowsPass> {
  void runOnOperation() override {
    if (failed(enterPass(getOperation(), Form::Sized, getArgument())))
      return signalPassFailure();
    if (!getOptions(getOperation()).getAcrossOps())
      return;
    for (Entry entry : getEntries(getOperation())) {
      if (entry.isDifferentiated())
        continue;
      Flattener flattener(&getContext());
      for (Operation &op : entry.forward.front())
        flattener.visit(&op);
      eraseDeadOps(entry.forward.front());
    }
  }
};

} // namespace
} // namespace mlir::gf
