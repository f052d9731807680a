// GEMMs, segments and sorts. Row kernels and chains have their own files.
#include "passes/Fusion/Kernels/Templates.h"

#include "dialect/Interfaces/ScalarBuilder.h"

namespace mlir::gf {

/// The offset of a value's `piece` at one of a row's `columns`.
static Index getOffset(Pieces pieces, int64_t piece, const Index &row,
                       const Index &column, const Size &columns) {
  return row * (columns * pieces.count) + (pieces.interleaved
                                               ? column * pieces.count + piece
                                               : column + columns * piece);
}

void buildStores(KernelBuilder &k, ArrayRef<std::pair<Value, Pieces>> values,
                 const Index &row, const Index &column, const Size &columns,
                 function_ref<bool(Value)> isStored) {
  SmallVector<std::tuple<Value, Index, Value>> stores;
  for (auto [value, pieces] : values) {
    for (const int64_t piece : llvm::seq(pieces.count)) {
      const Index offset = getOffset(pieces, piece, row, column, columns);
      stores.emplace_back(value, offset, k.elementAt(value, offset));
    }
  }
  for (const auto &[value, offset, scalar] : stores)
    if (isStored(value))
      k.store(value, offset, scalar);
}

static void setAccumulators(KernelBuilder &k, const TiledFusion &tiled,
                            const Index &row, const Index &column,
                            ValueRange accumulators) {
  auto next = accumulators.begin();
  for (Operation *root : tiled.roots)
    for (const int64_t piece : llvm::seq(tiled.rootPieces.count))
      k.setElement(
          root->getResult(0),
          getOffset(tiled.rootPieces, piece, row, column, tiled.columns),
          *next++);
}

/// max(f(x)) = f(max(x)) if f never falls. Gives the x of the longest such f.
static Value stripRising(Value value) {
  Operation *op = value.getDefiningOp();
  if (op->hasTrait<NeverFalls>() || isa<ReshapeOp>(op))
    return stripRising(op->getOperand(0));
  if (isa<MulOp>(op))
    for (const unsigned side : {0, 1})
      if (matchNumber(op->getOperand(side)) > 0.0 &&
          isSamePosition(op->getOpOperand(1 - side)))
        return stripRising(op->getOperand(1 - side));
  return value;
}

/// A tile's maximum, from what the `maximum` region found. It is finite, so
/// that a row of infinities does not take one from another.
static Value finishMaximum(KernelBuilder &k, TileMaxOp maximum, Value found) {
  const Index anywhere;
  k.setElement(stripRising(maximum.getX()), anywhere, found);
  constexpr double kLargest = std::numeric_limits<float>::max();
  const Value low = k.constant(-kLargest, found.getType());
  const Value high = k.constant(kLargest, found.getType());
  const Value largest = k.elementAt(maximum.getX(), anywhere);
  return k.create<arith::MinimumFOp>(k.create<arith::MaximumFOp>(largest, low),
                                     high);
}

/// Builds what follows from the `accumulators` at one row and column, and gives
/// the terms of the row reductions.
static SmallVector<Value> buildEpilogue(KernelBuilder &k,
                                        const TiledFusion &tiled,
                                        const Index &row, const Index &column,
                                        ValueRange accumulators) {
  setAccumulators(k, tiled, row, column, accumulators);
  const auto terms =
      llvm::map_to_vector(tiled.reductions, [&](Operation *op) -> Value {
        const Value term =
            k.elementAt(op->getOperand(0), row * tiled.columns + column);
        if (!cast<TileReduceOp>(op).getExponentiates())
          return term;
        return k.create<math::ExpOp>(term, arith::FastMathFlags::afn);
      });
  const auto stores =
      llvm::map_to_vector(tiled.stores, [&](MaterializeOp store) {
        return std::pair<Value, Pieces>(store, tiled.values.lookup(store));
      });
  buildStores(k, stores, row, column, tiled.columns,
              [](Value) { return true; });
  return terms;
}

/// What the kernel stores for each row of each tile, in the order of `finish`.
static SmallVector<Value> getPartials(const TiledFusion &tiled) {
  SmallVector<Value> partials;
  for (Operation *reduction : tiled.reductions)
    llvm::append_range(partials, reduction->getResults());
  if (tiled.maximum)
    partials.push_back(tiled.maximum->getResult(0));
  return partials;
}

static void buildGemmRegions(KernelBuilder &k, GemmOp op,
                             const TiledFusion &tiled, Value offsets) {
  const Type f32 = Float32Type::get(op.getContext());
  const Size m = op.getM().getSize();
  // A row past the last offset has a negative group, so one group is no
  // constant.
  const Size groups = op.getGroups().getSize() + (op.getRaggedM() ? 2 : 0);
  const auto getRow = [&](ArrayRef<Index> at) {
    if (op.getRaggedM())
      k.knownGroup = {offsets, at[1], at[0]};
    return op.getRaggedK() ? at[0] * m + at[1] : at[1];
  };
  TileMaxOp maximum = tiled.maximum;
  if (maximum)
    k.buildRegion(op.getMaximum(), {groups, m, tiled.columns},
                  SmallVector<Type>(op.getParts(), f32),
                  [&](ArrayRef<Index> at, Block &block) -> SmallVector<Value> {
                    const Index row = getRow(at);
                    setAccumulators(k, tiled, row, at[2],
                                    block.getArguments().drop_front(3));
                    return {k.elementAt(stripRising(maximum.getX()),
                                        row * tiled.columns + at[2])};
                  });
  k.buildRegion(op.getEpilogue(), {groups, m, tiled.columns},
                SmallVector<Type>(op.getParts() + op.hasMaximum(), f32),
                [&](ArrayRef<Index> at, Block &block) {
                  if (maximum)
                    k.rowTotals[maximum] =
                        finishMaximum(k, maximum, block.getArguments().back());
                  return buildEpilogue(k, tiled, getRow(at), at[2],
                                       block.getArguments().drop_front(3));
                });
  if (tiled.reductions.empty())
    return;

  const SmallVector<Value> partials = getPartials(tiled);
  const int64_t tiles = getNumColumns(partials.front());
  k.buildRegion(
      op.getFinish(), {m, tiles}, SmallVector<Type>(partials.size(), f32),
      [&](ArrayRef<Index> at, Block &block) {
        SmallVector<Value> totals(block.getArguments().drop_front(2));
        if (maximum)
          totals.back() = finishMaximum(k, maximum, totals.back());
        for (auto [partial, total] : llvm::zip_equal(partials, totals))
          k.store(partial, at[0] * tiles + at[1], total);
        return SmallVector<Value>();
      });
}

static void buildDecoder(KernelBuilder &k, GemmOp op, unsigned number,
                         const Matrix &matrix) {
  const LayoutAttr layout = matrix.layout;
  const auto [rows, columns] = op.getStoredShape(number);
  k.buildRegion(
      op.getGathers()[number], {op.getGroups().getSize(), rows, columns}, {},
      [&](ArrayRef<Index> at, Block &) -> SmallVector<Value> {
        Value element =
            k.elementAt(matrix.base, at[0] * layout.getGroupStride() +
                                         at[1] * layout.getRowStride() + at[2] +
                                         layout.getOffset());
        // The GEMM rounds.
        auto round = element.getDefiningOp<RoundOp>();
        return {round && round.getPrecision() == getElementType(matrix.base)
                    ? round.getValue()
                    : element};
      });
}

static LogicalResult buildGemm(KernelBuilder &k, FusionOp fusion,
                               const TiledFusion &tiled, Gemm gemm) {
  if (llvm::any_of(gemm.matrices, [](const Matrix &each) {
        return !each.isDecoded() && !isInMemory(each.base);
      }))
    return fusion.emitOpError(
        "needs its GEMM's operands in memory; run --gf-materialize first");
  if (!llvm::all_of(tiled.reductions, llvm::IsaPred<TileReduceOp>) ||
      (tiled.roots.size() == 2 && !havePartsAlike(gemm)))
    return fusion.emitOpError("has changed since its tile was chosen");
  gemm.properties.tile = fusion.getTileAttr();
  gemm.properties.tile_columns = fusion.getTileColumnsAttr();
  gemm.properties.reducers = ArrayAttr::get(
      fusion.getContext(),
      llvm::map_to_vector(tiled.reductions, [](Operation *op) -> Attribute {
        return cast<TileReduceOp>(op).getReducer();
      }));
  SmallVector<Value> matrices;
  const size_t perTerm = gemm.matrices.size() / gemm.properties.ks.size();
  for (auto [number, each] : llvm::enumerate(gemm.matrices))
    matrices.push_back(each.isDecoded() ? matrices[number / perTerm * perTerm]
                                        : k.getTensor(each.base));
  constexpr unsigned kFixedRegions = 4;
  auto op = k.create<GemmOp>(TypeRange(), matrices, gemm.properties,
                             ArrayRef<NamedAttribute>(),
                             kFixedRegions + matrices.size());
  if (gemm.offsets)
    k.buildLookup(op.getOffset(), gemm.offsets);
  for (auto [number, matrix] : llvm::enumerate(gemm.matrices)) {
    if (matrix.gatherIndex)
      k.buildLookup(op.getGathers()[number], matrix.gatherIndex);
    else if (matrix.isDecoded())
      buildDecoder(k, op, number, matrix);
  }
  buildGemmRegions(k, op, tiled, gemm.offsets);
  return success();
}

static void buildSegments(KernelBuilder &k, const TiledFusion &tiled) {
  auto reduce = cast<ColumnReduceOp>(tiled.roots.front());
  const Size count = getSize(reduce.getResult(), 0);
  const Size rows = getSize(reduce.getX(), 0);
  auto op =
      k.create<SegmentsOp>(reduce.getReducer(), k.getSizeAttr(count),
                           k.getSizeAttr(rows), k.getSizeAttr(tiled.columns));
  k.buildLookup(op.getOffset(), reduce.getOffsets());
  k.buildRegion(
      op.getTerm(), {rows, tiled.columns}, {},
      [&](ArrayRef<Index> at, Block &) -> SmallVector<Value> {
        return {k.elementAt(reduce.getX(), at[0] * tiled.columns + at[1])};
      });
  k.buildRegion(
      op.getFinish(), {count, tiled.columns}, Float32Type::get(op.getContext()),
      [&](ArrayRef<Index> at, Block &block) {
        return buildEpilogue(k, tiled, at[0], at[1], block.getArgument(2));
      });
}

FailureOr<BuiltKernel> buildTiledKernel(FusionOp fusion, const Pitches &pitches,
                                        const FusionOptions &options) {
  const std::optional<TiledFusion> tiled = TiledFusion::analyse(fusion);
  if (!tiled)
    return failure();
  auto outputs = llvm::map_to_vector(
      tiled->stores, [](MaterializeOp store) -> Value { return store; });
  outputs.append(getPartials(*tiled));
  const auto isLoaded = [&](Value value) {
    return isInMemory(value) && value.getParentBlock() != fusion.getBody();
  };
  KernelBuilder k(fusion, outputs, {}, isLoaded, pitches);
  StringRef kind = "segments";
  if (tiled->isGemm()) {
    kind = getTerms(tiled->roots.front()).front().getTransposeLhs() ? "wgrad"
                                                                    : "gemm";
    if (failed(
            buildGemm(k, fusion, *tiled,
                      analyseGemm(tiled->roots, tiled->rootPieces, options))))
      return failure();
  } else {
    buildSegments(k, *tiled);
  }
  // A gather that the loads do is among the sources, though not in the name.
  SmallVector<Operation *> gathers;
  for (Operation &op : fusion.getBody()->without_terminator()) {
    if (!isElemental(&op))
      k.addSource(&op);
    else if (isa<GatherOp>(op))
      gathers.push_back(&op);
  }
  const ArrayAttr notes = fusion.getNotesAttr();
  const std::optional<KernelOp> kernel =
      k.finish(kind, notes ? notes.getValue() : ArrayRef<Attribute>(), gathers);
  if (!kernel)
    return failure();
  return BuiltKernel{*kernel, outputs};
}

FailureOr<BuiltKernel> buildSortKernel(SortByKeyOp sort, const Pitches &pitches,
                                       const FusionOptions &options) {
  const SmallVector<Value> outputs(sort->getResults());
  const Type scratch = getTensorType(
      {options.target.countSortScratch(getSize(sort.getOffsets(), 0) - 1)},
      IntegerType::get(sort.getContext(), 32));
  KernelBuilder k(sort, outputs, scratch, isInMemory, pitches);
  Value offsets = k.getTensor(sort.getOffsets());
  auto op = k.create<SortOp>(k.getSizeAttr(getNumElements(sort.getKeys())),
                             offsets, k.getTensor(sort.getOrder()),
                             k.getTensor(sort.getRank()),
                             offsets.getParentBlock()->getArguments().back());
  k.buildLookup(op.getKey(), sort.getKeys());
  k.addSource(sort);
  const std::optional<KernelOp> kernel = k.finish("sort", {});
  if (!kernel)
    return failure();
  return BuiltKernel{*kernel, outputs};
}

} // namespace mlir::gf
