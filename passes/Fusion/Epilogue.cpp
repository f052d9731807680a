#include "passes/Fusion/Epilogue.h"

namespace mlir::gf {

std::optional<Pieces> matchPiece(SliceOp slice, int64_t count) {
  const Size width = getSize(slice.getResult(), -1);
  const AxisMap columns = getIndexingMap(slice.getXMutable()).back();
  if (slice.getAxis() != getRank(slice) - 1 ||
      width * count != getSize(slice.getX(), -1))
    return std::nullopt;
  if (columns.step == 1 && width.divides(columns.start))
    return Pieces{count, false};
  if (columns.step == count)
    return Pieces{count, true};
  return std::nullopt;
}

std::optional<Pieces> matchJoinedPieces(Operation *op) {
  auto concat = dyn_cast<ConcatOp>(op);
  if (!concat || concat.getAxis() != getRank(concat) - 1 ||
      op->getNumOperands() > kMaxPieces ||
      !llvm::all_equal(op->getOperandTypes()))
    return std::nullopt;
  return Pieces{op->getNumOperands(), concat.getInterleaved()};
}

std::optional<Pieces> getPieces(Operation *op, const TileValues &values) {
  const Value result = op->getResult(0);
  if (getRank(result) == 0)
    return std::nullopt;
  std::optional<Pieces> common;
  bool samePositions = true;
  for (OpOperand &use : op->getOpOperands()) {
    const auto *found = values.find(use.get());
    if (found == values.end())
      continue;
    if (common && common != found->second)
      return std::nullopt;
    common = found->second;
    samePositions &=
        isSamePosition(use) && getSize(use.get(), -1) == getSize(result, -1);
  }
  if (samePositions || !common)
    return common;
  if (auto slice = dyn_cast<SliceOp>(op);
      slice && matchPiece(slice, common->count) == common)
    return Pieces{};
  return common == Pieces{} ? matchJoinedPieces(op) : std::nullopt;
}

Size TiledFusion::countPositions() const {
  return getNumElements(roots.front()->getResult(0)) / rootPieces.count;
}

/// Whether one kernel can compute all of `roots`, read as `pieces`.
static bool canShareKernel(ArrayRef<Operation *> roots, Pieces pieces) {
  if (roots.empty() || roots.size() * pieces.count > 2 ||
      !getSize(roots.front()->getResult(0), -1).divideExactly(pieces.count))
    return false;
  if (isa<ColumnReduceOp>(roots.front()))
    return roots.size() * pieces.count == 1;
  SmallVector<MatmulOp> matmuls = getTerms(roots.front());
  if (roots.size() == 2)
    matmuls.push_back(dyn_cast<MatmulOp>(roots.back()));
  return llvm::all_of(matmuls, [&](MatmulOp each) {
    MatmulOp first = matmuls.front();
    return each && each->getBlock() == roots.front()->getBlock() &&
           each.getType() == first.getType() &&
           each.getOffsets() == first.getOffsets() &&
           (matmuls.size() == 1 || !each.getTransposeLhs());
  });
}

FailureOr<TiledFusion> TiledFusion::analyse(FusionOp fusion) {
  TiledFusion tiled;
  if (fusion.getHalves())
    tiled.rootPieces = {2, fusion.getInterleaved()};
  Block &body = *fusion.getBody();
  for (Operation &op : body)
    if (op.hasTrait<HasEpilogue>() &&
        llvm::none_of(op.getUsers(), llvm::IsaPred<GemmSumOp>))
      tiled.roots.push_back(&op);
  if (!canShareKernel(tiled.roots, tiled.rootPieces))
    return fusion.emitOpError("expects one GEMM or one column reduction");
  tiled.columns =
      getSize(tiled.roots.front()->getResult(0), -1) / tiled.rootPieces.count;
  for (Operation *root : tiled.roots)
    tiled.values[root->getResult(0)] = tiled.rootPieces;

  const auto isOfTile = [&](Value value) {
    return tiled.values.contains(value);
  };
  for (Operation &op : body.without_terminator()) {
    const bool follows = llvm::any_of(op.getOperands(), isOfTile);
    auto store = dyn_cast<MaterializeOp>(op);
    if (store)
      tiled.stores.push_back(store);
    // A sibling: a store that does not depend on the tile.
    if (store && !follows && getNumElements(store) == tiled.countPositions())
      tiled.values[store] = {};
    if (isOfTile(op.getResult(0)) ||
        (!follows && (isElemental(&op) || isa<MatmulOp>(op))))
      continue;
    const bool isOnePiece = op.getNumOperands() != 0 &&
                            isOfTile(op.getOperand(0)) &&
                            tiled.values[op.getOperand(0)] == Pieces{};
    if (auto maximum = dyn_cast<TileMaxOp>(op); maximum && isOnePiece)
      tiled.maximum = maximum;
    else if (isOnePiece && tiled.isGemm() && tiled.columns.isStatic() &&
             (isa<TileReduceOp>(op) ||
              isReducedAlongColumns(op.getOpOperand(0))))
      tiled.reductions.push_back(&op);
    else if (const std::optional<Pieces> pieces = getPieces(&op, tiled.values))
      tiled.values[op.getResult(0)] = *pieces;
    else
      return op.emitOpError("reads beyond one tile of its fusion's root");
  }
  for (const Value yielded : fusion.getYielded()) {
    Operation *op = yielded.getDefiningOp();
    if (!isa<MaterializeOp, TileMaxOp>(op) &&
        !llvm::is_contained(tiled.reductions, op))
      return fusion.emitOpError("expects to yield only what it materializes, "
                                "and reductions along rows");
  }
  return tiled;
}

} // namespace mlir::gf
