#include "lib/Target/CUDA/Boxes.h"

#include "lib/Target/CUDA/ScalarOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gf {

using gradfuse::cuda::BoxedTensor;

/// Past this many instructions a column, repeating the Body for each box would
/// overflow the instruction cache and slow ptxas.
static constexpr int64_t kMaxUnrolled = 48;

RunAnalysis analyseEpilogue(GemmOp op, Region &region) {
  return {region.front(), region.getArguments().slice(2, 1 + op.getParts())};
}

int64_t estimateInstructions(GemmOp op) {
  const RunAnalysis analysis = analyseEpilogue(op, op.getEpilogue());
  int64_t total = 0;
  for (Operation &step : op.getEpilogue().front().without_terminator())
    if (analysis.varies(&step))
      total += countInstructions(&step);
  return total;
}

namespace {

class BoxFinder {
public:
  BoxFinder(GemmOp op, const KernelContext &context)
      : op(op), context(context),
        analysis(analyseEpilogue(op, op.getEpilogue())) {}

  Boxes run() && {
    for (const Run &run : analysis.getRuns())
      if (std::optional<BoxedTensor> tensor = describe(run))
        tiles.push_back({&run, *tensor});
    absorbAdditions();
    placeWords();
    StringRef reason =
        op.hasMaximum() ? checkOtherAccesses(op.getMaximum()) : "";
    boxes.body.maximumValues = static_cast<int>(boxes.columnLoads.size());
    if (reason.empty())
      reason = checkOtherAccesses(op.getEpilogue());
    boxes.body.columnValues = static_cast<int>(boxes.columnLoads.size());
    // A box that starts in one group would read what the next one writes.
    if (reason.empty() && op.getRaggedM() && readsAnOutput())
      reason = "it updates a grouped tensor in place";
    boxes.whyNone = reason;
    boxes.body.reducers = static_cast<int>(op.getReducers().size());
    boxes.body.takesMaximum = op.hasMaximum();
    boxes.body.isShort = estimateInstructions(op) <= kMaxUnrolled;
    return std::move(boxes);
  }

private:
  struct Tile {
    const Run *run;
    BoxedTensor tensor;
  };

  /// Nothing unless `run` is a matrix of floats, at the GEMM's own position.
  std::optional<BoxedTensor> describe(const Run &run) const {
    const Type element = getElementTypeOrSelf(run.tensor);
    if (run.guard || !isFloat(element) ||
        run.stride * getElementBytes(run.tensor) > 4)
      return std::nullopt;
    MLIRContext *mlir = element.getContext();
    SmallVector<AffineExpr> dims;
    for (const Value index : run.indices) {
      auto argument = dyn_cast<BlockArgument>(index);
      if (!argument)
        return std::nullopt;
      dims.push_back(getAffineDimExpr(argument.getArgNumber(), mlir));
    }
    const AffineExpr start = run.start.replaceDims(dims);
    const auto at = [&](int64_t group, int64_t row) {
      return cast<AffineConstantExpr>(start.replaceDims(getAffineConstantExprs(
                                          {group, row, 0}, mlir)))
          .getValue();
    };
    BoxedTensor tensor{.access = run.isStore ? BoxedTensor::Access::Store
                                             : BoxedTensor::Access::Load,
                       .view = context.getView(run.tensor),
                       .type = getDType(element),
                       .offset = at(0, 0),
                       .rowStride = at(0, 1) - at(0, 0),
                       .groupStride = at(1, 0) - at(0, 0),
                       .columnStride = static_cast<int>(run.stride)};
    AffineExpr group, row, column;
    bindDims(mlir, group, row, column);
    const AffineExpr linear = group * tensor.groupStride +
                              row * tensor.rowStride + column * run.stride +
                              tensor.offset;
    if (simplifyAffineExpr(start - linear, 3, 0) != 0 ||
        tensor.rowStride == 0 || (tensor.groupStride != 0 && !op.getRaggedK()))
      return std::nullopt;
    return tensor;
  }

  static bool isSameMemory(const BoxedTensor &lhs, const BoxedTensor &rhs) {
    return lhs.view.buffer == rhs.view.buffer &&
           lhs.view.byteOffset == rhs.view.byteOffset;
  }

  /// Whether `store` writes `load`'s own elements plus something, in f32.
  bool absorb(const Tile &load, Tile &store) {
    const BoxedTensor &from = load.tensor, &to = store.tensor;
    if (load.run->isStore || !store.run->isStore || !isSameMemory(from, to) ||
        std::tie(from.type, from.offset, from.rowStride, from.groupStride) !=
            std::tie(to.type, to.offset, to.rowStride, to.groupStride) ||
        to.type != gradfuse::DType::F32 || load.run->accesses.size() != 1 ||
        store.run->accesses.size() != 1)
      return false;
    Operation *loadOp = load.run->accesses.front().first;
    auto storeOp = cast<StoreOp>(store.run->accesses.front().first);
    auto sum = storeOp.getValue().getDefiningOp<arith::AddFOp>();
    if (!sum || !sum->hasOneUse() || !loadOp->hasOneUse() ||
        *loadOp->user_begin() != sum)
      return false;
    boxes.addends[storeOp] =
        sum.getLhs().getDefiningOp() == loadOp ? sum.getRhs() : sum.getLhs();
    boxes.absorbed.insert_range(ArrayRef{loadOp, sum.getOperation()});
    store.tensor.access = BoxedTensor::Access::Add;
    return true;
  }

  void absorbAdditions() {
    if (op.getRaggedM())
      return;
    for (const Tile &load : tiles)
      for (Tile &store : tiles)
        absorb(load, store);
    llvm::erase_if(tiles, [&](const Tile &tile) {
      return boxes.absorbed.contains(tile.run->accesses.front().first);
    });
  }

  void placeWords() {
    int inputWords = 0, outputWords = 0;
    for (const auto &[run, tensor] : tiles) {
      int &words = run->isStore ? outputWords : inputWords;
      for (auto [access, inColumn] : run->accesses)
        boxes.places[access] = {words, run->stride, inColumn};
      words += tensor.words();
      boxes.body.tensors.push_back(tensor);
    }
  }

  bool readsAnOutput() const {
    return llvm::any_of(tiles, [&](const Tile &load) {
      return !load.run->isStore && llvm::any_of(tiles, [&](const Tile &store) {
        return store.run->isStore && isSameMemory(load.tensor, store.tensor);
      });
    });
  }

  /// The Body also runs on rows and columns past the end, and on a row's values
  /// before the main loop. Gives what could not bear that, if anything.
  StringRef checkOtherAccesses(Region &region) {
    const RunAnalysis runs = analyseEpilogue(op, region);
    DenseSet<Value> byRow(llvm::from_range, region.getArguments().drop_front());
    byRow.erase(region.getArgument(2));
    DenseSet<Value> stored;
    for (Operation &step : region.front().without_terminator()) {
      const bool usesRow = llvm::any_of(
          step.getOperands(), [&](Value each) { return byRow.contains(each); });
      if (usesRow)
        byRow.insert_range(step.getResults());
      const bool isBoxed =
          boxes.places.contains(&step) || boxes.absorbed.contains(&step);
      if (isa<ReportOp>(step) && runs.varies(&step))
        return "it checks a value for each column";
      if (auto store = dyn_cast<StoreOp>(step)) {
        if (!isBoxed)
          return "it stores something other than a tile of floats";
        stored.insert(store.getTensor());
      } else if (auto load = dyn_cast<LoadOp>(step)) {
        if (stored.contains(load.getTensor()))
          return "it loads what it has stored";
        if (isBoxed || !runs.varies(load))
          continue;
        if (usesRow || load.getType().isInteger(64))
          return "it loads something other than a tile of floats";
        boxes.columnLoads.insert(load);
      }
    }
    return {};
  }

  mutable GemmOp op;
  const KernelContext &context;
  const RunAnalysis analysis;
  SmallVector<Tile> tiles;
  Boxes boxes;
};

} // namespace

Boxes findBoxes(GemmOp op, const KernelContext &context) {
  return BoxFinder(op, context).run();
}

} // namespace mlir::gf
