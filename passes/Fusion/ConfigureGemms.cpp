// Has the target pick each GEMM's tile. A kernel then sees one tile of a row at
// a time, so each row reduction becomes a partial result for each tile, inside
// the fusion, and what merges those, outside it.
#include "dialect/Graph/Builder.h"
#include "passes/Fusion/Epilogue.h"

namespace mlir::gf {

#define GEN_PASS_DEF_CONFIGUREGEMMSPASS
#include "passes/Passes.h.inc"

/// What the epilogue loads for each of the kernel's positions. A smaller tensor
/// is shared among positions, and costs next to nothing.
static int64_t countLoadedBytes(const TiledFusion &tiled) {
  constexpr size_t kMaxVisited = 512;
  const Size positions = tiled.countPositions();
  llvm::SetVector<Value> used;
  for (MaterializeOp store : tiled.stores)
    used.insert(store);
  int64_t bytes = 0;
  for (size_t i = 0; i < used.size() && i < kMaxVisited; ++i) {
    Operation *op = used[i].getDefiningOp();
    const std::optional<Size> share =
        getNumElements(used[i]).divideExactly(positions);
    if (llvm::is_contained(tiled.roots, op) || !share)
      continue;
    if (tiled.values.contains(used[i]) || !isInMemory(used[i]))
      used.insert_range(op->getOperands());
    else
      bytes +=
          std::min(share->getFactor(), kMaxPieces) * getElementBytes(used[i]);
  }
  return bytes;
}

/// Gives each of a row's `columns` the value of its tile.
static Value spreadOverTiles(GraphBuilder &g, Value byTile, int64_t width,
                             const Size &columns) {
  SmallVector<Size> sizes = getSizes(byTile);
  SmallVector<Size> withColumns = sizes;
  withColumns.push_back(width);
  sizes.back() = sizes.back() * width;
  return g.slice(
      g.reshape(g.broadcast(g.unsqueeze(byTile, -1), withColumns), sizes),
      getRank(byTile) - 1, 0, columns);
}

static ReducerAttr getReducer(Operation *reduction) {
  // A pick sums one term and zeros.
  const ReducerAttr reducer = ReducerAttr::of(reduction);
  return reducer ? reducer : ReducerAttr::getSum(reduction->getContext());
}

namespace {

class Configurer {
public:
  Configurer(FusionOp fusion, TiledFusion tiled)
      : fusion(fusion), tiled(std::move(tiled)), builder(fusion.getContext()) {
    findCoarsened();
  }

  LogicalResult chooseTile(const FusionOptions &options);
  void splitReductions();

private:
  void findCoarsened();
  void buildPartials(Operation *reduction);
  void storeOffsets();
  SmallVector<Value> buildTotals(Operation *reduction);

  FusionOp fusion;
  TiledFusion tiled;
  OpBuilder builder;
  int64_t width = 0;
  /// If set, the store of a gfk.coarsen and the softmax of its operand. The
  /// store becomes f16 offsets from the maximum of each tile's row.
  MaterializeOp coarseStore;
  Operation *coarseSoftmax = nullptr;
  Value offsets, maxima;
  DenseMap<Operation *, TileReduceOp> partials;
  /// From what the new fusion yields to its results.
  DenseMap<Value, Value> results;
};

} // namespace

void Configurer::findCoarsened() {
  for (MaterializeOp store : tiled.stores) {
    auto coarse = store.getX().getDefiningOp<CoarsenOp>();
    for (Operation *reduction : tiled.reductions) {
      if (!coarse || coarseStore || !isa<SoftmaxStatsOp>(reduction) ||
          reduction->getOperand(0) != coarse.getX())
        continue;
      coarseStore = store;
      coarseSoftmax = reduction;
    }
  }
}

LogicalResult Configurer::chooseTile(const FusionOptions &options) {
  Gemm gemm = analyseGemm(tiled.roots, tiled.rootPieces, options);
  gemm.properties.reducers = builder.getArrayAttr(
      llvm::map_to_vector(tiled.reductions, [](Operation *op) -> Attribute {
        return getReducer(op);
      }));
  int64_t bytes = countLoadedBytes(tiled);
  for (MaterializeOp store : tiled.stores)
    bytes += store == coarseStore
                 ? 2
                 : tiled.values[store].count * getElementBytes(store);
  const size_t ops =
      tiled.values.size() - tiled.stores.size() - tiled.roots.size();
  const GemmTile tile = options.target.chooseTile(
      {gemm.properties, gemm.getElementType(), static_cast<int>(bytes),
       static_cast<int>(ops)});
  if (tile.name.empty())
    return emitError(fusion.getLoc()) << tile.note;
  fusion.setTile(tile.name);
  fusion.setTileColumns(width = tile.columns);
  SmallVector<Attribute> notes{
      NoteAttr::get(builder.getContext(), tile.note, OriginAttr())};
  if (const ArrayAttr earlier = fusion.getNotesAttr())
    llvm::append_range(notes, earlier);
  fusion.setNotesAttr(builder.getArrayAttr(notes));
  return success();
}

void Configurer::storeOffsets() {
  const Value x = coarseSoftmax->getOperand(0);
  GraphBuilder g(builder, coarseStore);
  maxima = g.create<TileMaxOp>(g.open(g.f32()), x, width);
  const Value unrounded =
      g.sub(x, spreadOverTiles(g, maxima, width, tiled.columns));
  Value stored = unrounded;
  if (coarseStore.getX().getDefiningOp<CoarsenOp>().getKeepsTop()) {
    constexpr double kSmallestF16 = 0x1p-24;
    stored = g.select(g.compare(stored, Predicate::lt, 0),
                      g.minimum(stored, -kSmallestF16), stored);
  }
  offsets = g.unary<MaterializeOp>(g.convert(stored, builder.getF16Type()));
  g.setSource(coarseSoftmax);
  partials[coarseSoftmax] = g.create<TileReduceOp>(
      TypeRange(g.open(g.f32())), unrounded,
      ReducerAttr::getSum(builder.getContext()), width, /*exponentiates=*/true);
}

void Configurer::buildPartials(Operation *reduction) {
  if (reduction == coarseSoftmax)
    return storeOffsets();
  GraphBuilder g(builder, reduction);
  Value terms = reduction->getOperand(0);
  if (auto pick = dyn_cast<GatherAlongOp>(reduction)) {
    const Value column = g.iota({tiled.columns}, 0);
    terms =
        g.select(g.compare(column, Predicate::eq, pick.getIndex()), terms, 0);
  }
  const ReducerAttr reducer = getReducer(reduction);
  partials[reduction] = g.create<TileReduceOp>(
      SmallVector<Type>(reducer.getNumTotals(), g.open(g.f32())), terms,
      reducer, width);
}

/// The results of `reduction`, in f32 and with their last axis kept.
SmallVector<Value> Configurer::buildTotals(Operation *reduction) {
  GraphBuilder g(builder, reduction);
  const ResultRange own = partials.at(reduction)->getResults();
  const Value last = results.at(own.back());
  const int64_t axis = getRank(last) - 1;
  const ReducerAttr reducer = getReducer(reduction);
  if (reducer.isSoftmax()) {
    const Value maxOfTile =
        results.at(reduction == coarseSoftmax ? maxima : own.front());
    const Value max = g.max(maxOfTile, {axis}, /*keepDims=*/true);
    return {max, g.sum(g.mul(last, g.exp(g.sub(maxOfTile, max))), {axis},
                       /*keepDims=*/true)};
  }
  const Value total =
      g.reduce(reducer.getReduction(), last, {axis}, /*keepDims=*/true);
  if (auto pick = dyn_cast<GatherAlongOp>(reduction))
    return {g.select(g.compare(pick.getIndex(), Predicate::eq, kPoisoned),
                     std::numeric_limits<double>::quiet_NaN(), total)};
  return {total};
}

void Configurer::splitReductions() {
  if (tiled.reductions.empty())
    return;
  const SmallVector<Value> before(fusion.getYielded());
  fusion.getBody()->getTerminator()->erase();
  builder.setInsertionPointToEnd(fusion.getBody());
  llvm::for_each(tiled.reductions, [&](Operation *op) { buildPartials(op); });
  SmallVector<Value> yielded;
  for (MaterializeOp store : tiled.stores)
    if (store != coarseStore)
      yielded.push_back(store);
  if (offsets)
    yielded.push_back(offsets);
  for (Operation *reduction : tiled.reductions)
    llvm::append_range(yielded, partials.at(reduction)->getResults());
  if (maxima)
    yielded.push_back(maxima);

  FusionOp split = finishFusion(fusion, yielded);
  for (auto [value, result] : llvm::zip_equal(yielded, split.getResults()))
    results[value] = result;
  builder.setInsertionPoint(fusion);
  if (coarseStore) {
    GraphBuilder g(builder, coarseStore);
    const Value bases =
        spreadOverTiles(g, results.at(maxima), width, tiled.columns);
    const Value restored = g.add(g.widen(results.at(offsets)), bases);
    results[coarseStore] = restored;
  }
  for (Operation *reduction : tiled.reductions) {
    GraphBuilder g(builder, reduction);
    for (auto [result, total] :
         llvm::zip_equal(reduction->getResults(), buildTotals(reduction)))
      results[result] =
          g.convert(g.reshape(total, getSizes(result)), getElementType(result));
  }
  fusion.replaceAllUsesWith(llvm::map_to_vector(
      before, [&](Value value) { return results.at(value); }));
  fusion.erase();
  eraseDeadOps(*split.getBody());
}

static LogicalResult configureGemms(Block &block,
                                    const FusionOptions &options) {
  for (FusionOp fusion : llvm::to_vector(block.getOps<FusionOp>())) {
    if (isChain(fusion))
      continue;
    std::optional<TiledFusion> tiled = TiledFusion::analyse(fusion);
    if (!tiled)
      return failure();
    if (!tiled->isGemm() || fusion.getTile())
      continue;
    Configurer configurer(fusion, std::move(*tiled));
    if (failed(configurer.chooseTile(options)))
      return failure();
    configurer.splitReductions();
  }
  eraseDeadOps(block);
  return success();
}

namespace {

struct ConfigureGemmsPass : impl::ConfigureGemmsPassBase<ConfigureGemmsPass> {
  void runOnOperation() override {
    if (failed(forEachGraph(getOperation(), Form::GemmsGrouped, getArgument(),
                            configureGemms)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
