// Replaces a block's graph ops by its kernels. Row kernels have their own file.
#include "passes/Fusion/BuildKernels.h"

#include "dialect/Interfaces/ScalarBuilder.h"
#include "lib/Target/CUDA/Sort.h"

namespace mlir::gf {

void buildStores(KernelBuilder &k, ArrayRef<std::pair<Value, Pieces>> values,
                 AffineExpr row, AffineExpr column, int64_t columns,
                 function_ref<bool(Value)> isStored) {
  SmallVector<std::tuple<Value, AffineExpr, Value>> stores;
  for (auto [value, pieces] : values) {
    for (int64_t piece = 0; piece < pieces.count; ++piece) {
      const AffineExpr offset = row * (pieces.count * columns) +
                                pieces.getColumn(column, piece, columns);
      stores.emplace_back(value, offset, k.element(value, offset));
    }
  }
  for (auto [value, offset, scalar] : stores)
    if (isStored(value))
      k.store(value, offset, scalar);
}

static void setSums(KernelBuilder &k, const Group &group, AffineExpr row,
                    AffineExpr column, ValueRange sums) {
  auto sum = sums.begin();
  for (Operation *leader : group.leaders) {
    const Pieces pieces = group.epilogue.lookup(leader->getResult(0));
    for (int64_t piece = 0; piece < pieces.count; ++piece)
      k.setElement(leader->getResult(0),
                   row * (pieces.count * group.columns) +
                       pieces.getColumn(column, piece, group.columns),
                   *sum++);
  }
}

/// max(f(x)) = f(max(x)) if f never falls. Gives the x of the longest such f.
static Value stripRising(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa<TanhOp, ReshapeOp>(op))
    return stripRising(op->getOperand(0));
  if (isa<MulOp>(op))
    for (const unsigned side : {0, 1})
      if (matchNumber(op->getOperand(side)) > 0.0 &&
          isSamePosition(op->getOpOperand(1 - side)))
        return stripRising(op->getOperand(1 - side));
  return value;
}

/// The group's maximum, from what its `maximum` region found. It is finite, so
/// that a row of infinities does not take one from another.
static Value finishMaximum(KernelBuilder &k, TileReduceOp maximum,
                           Value found) {
  const AffineExpr anywhere = getAffineConstantExpr(0, found.getContext());
  k.setElement(stripRising(maximum.getInput()), anywhere, found);
  constexpr double kLargest = std::numeric_limits<float>::max();
  const Value low = k.constant(-kLargest, found.getType());
  const Value high = k.constant(kLargest, found.getType());
  const Value largest = k.element(maximum.getInput(), anywhere);
  return k.create<arith::MinimumFOp>(k.create<arith::MaximumFOp>(largest, low),
                                     high);
}

/// Builds what follows from the leaders' `sums` at one row and column, and
/// gives the terms of the row reductions.
static SmallVector<Value> buildEpilogue(KernelBuilder &k, const Group &group,
                                        AffineExpr row, AffineExpr column,
                                        ValueRange sums) {
  setSums(k, group, row, column, sums);
  const auto terms =
      llvm::map_to_vector(group.reductions, [&](TileReduceOp op) -> Value {
        const Value term =
            k.element(op.getInput(), row * group.columns + column);
        if (!op.getExponentiates())
          return term;
        return k.create<math::ExpOp>(term, arith::FastMathFlags::afn);
      });
  const auto stores =
      llvm::map_to_vector(group.epilogueStores, [&](Value value) {
        return std::pair(value, group.epilogue.lookup(value));
      });
  buildStores(k, stores, row, column, group.columns,
              [](Value) { return true; });
  return terms;
}

/// What the kernel stores for each row of each tile, in the order of `finish`.
static SmallVector<Value> getPartials(const Group &group) {
  SmallVector<Value> partials;
  for (TileReduceOp reduction : group.reductions)
    llvm::append_range(partials, reduction.getResults());
  if (group.maximum)
    partials.push_back(group.maximum->getResult(0));
  return partials;
}

static void buildGemm(KernelBuilder &k, const Group &group) {
  const auto matrices =
      llvm::map_to_vector(group.matrices, [&](const Matrix &matrix) {
        return k.getTensor(matrix.base);
      });
  constexpr unsigned kFixedRegions = 4;
  auto op = k.create<GemmOp>(TypeRange(), matrices, group.product,
                             ArrayRef<NamedAttribute>(),
                             kFixedRegions + matrices.size());
  if (group.offsets)
    k.buildLookup(op.getOffset(), group.offsets);
  for (auto [matrix, gather] : llvm::zip_equal(group.matrices, op.getGathers()))
    if (matrix.gatherIndex)
      k.buildLookup(gather, matrix.gatherIndex);

  const Type f32 = Float32Type::get(op.getContext());
  const Size m = op.getM().getSize();
  // A row past the last offset has a negative group, so one group is no
  // constant.
  const int64_t groups = op.getGroups() + (op.getRaggedM() ? 2 : 0);
  const auto getRow = [&](ArrayRef<AffineExpr> at) {
    if (op.getRaggedM())
      k.knownGroup = {group.offsets, at[1], at[0]};
    return op.getRaggedK() ? at[0] * m.factor + at[1] : at[1];
  };
  TileReduceOp maximum = group.maximum;
  if (maximum)
    k.buildRegion(
        op.getMaximum(), {groups, m, group.columns},
        SmallVector<Type>(op.getParts(), f32),
        [&](ArrayRef<AffineExpr> at, Block &block) -> SmallVector<Value> {
          const AffineExpr row = getRow(at);
          setSums(k, group, row, at[2], block.getArguments().drop_front(3));
          return {k.element(stripRising(maximum.getInput()),
                            row * group.columns + at[2])};
        });
  k.buildRegion(op.getEpilogue(), {groups, m, group.columns},
                SmallVector<Type>(op.getParts() + op.hasMaximum(), f32),
                [&](ArrayRef<AffineExpr> at, Block &block) {
                  if (maximum)
                    k.rowTotals[maximum.getResult(0)] =
                        finishMaximum(k, maximum, block.getArguments().back());
                  return buildEpilogue(k, group, getRow(at), at[2],
                                       block.getArguments().drop_front(3));
                });
  if (group.reductions.empty())
    return;

  const SmallVector<Value> partials = getPartials(group);
  const int64_t tiles = getNumColumns(partials.front());
  k.buildRegion(
      op.getFinish(), {m, tiles}, SmallVector<Type>(partials.size(), f32),
      [&](ArrayRef<AffineExpr> at, Block &block) {
        SmallVector<Value> totals(block.getArguments().drop_front(2));
        if (maximum)
          totals.back() = finishMaximum(k, maximum, totals.back());
        for (auto [partial, total] : llvm::zip_equal(partials, totals))
          k.store(partial, at[0] * tiles + at[1], total);
        return SmallVector<Value>();
      });
}

static void buildSegments(KernelBuilder &k, const Group &group) {
  auto reduce = cast<ColumnReduceOp>(group.leaders.front());
  const Size count = getSize(reduce.getResult(), 0);
  const Size rows = getSize(reduce.getInput(), 0);
  auto op = k.create<SegmentsOp>(reduce.getReducer(), count.factor,
                                 SizeAttr::get(reduce.getContext(), rows),
                                 group.columns);
  k.buildLookup(op.getOffset(), group.offsets);
  k.buildRegion(
      op.getTerm(), {rows, group.columns}, {},
      [&](ArrayRef<AffineExpr> at, Block &) -> SmallVector<Value> {
        return {k.element(reduce.getInput(), at[0] * group.columns + at[1])};
      });
  k.buildRegion(
      op.getFinish(), {count, group.columns}, Float32Type::get(op.getContext()),
      [&](ArrayRef<AffineExpr> at, Block &block) {
        return buildEpilogue(k, group, at[0], at[1], block.getArgument(2));
      });
}

static BuiltKernel buildTiledKernel(const Fusion &fusion, const Group &group,
                                    OpBuilder &builder) {
  SmallVector<Value> outputs(group.epilogueStores.getArrayRef());
  outputs.append(getPartials(group));
  KernelBuilder k(
      builder, group.leaders.front()->getLoc(), outputs, {},
      [&](Value value) {
        return fusion.isInMemory(value) && !group.epilogue.count(value);
      },
      &fusion.pitches);
  SmallVector<Operation *> leaders = group.leaders;
  llvm::append_range(leaders, group.reductions);
  if (group.kind == Group::Kind::Segments) {
    buildSegments(k, group);
    return {k.finish("segments", leaders, group.notes), outputs};
  }
  buildGemm(k, group);
  const SmallVector<MatmulOp> terms = getTerms(leaders.front());
  llvm::append_range(leaders, terms);
  const bool sumsTokens = MatmulOp(terms.front()).getTransposeLhs();
  KernelOp kernel =
      k.finish(sumsTokens ? "wgrad" : "product", leaders, group.notes);
  // A gather that the loads do is among the sources, though not in the name.
  for (MatmulOp term : terms)
    for (const Value operand : {term.getLhs(), term.getRhs()})
      if (operand.getDefiningOp<GatherOp>() && !fusion.isInMemory(operand))
        kernel->setLoc(
            builder.getFusedLoc({kernel.getLoc(), operand.getLoc()}));
  return {kernel, outputs};
}

static BuiltKernel buildSortKernel(const Fusion &fusion, SortByKeyOp sort,
                                   OpBuilder &builder) {
  const SmallVector<Value> outputs(sort->getResults());
  const Type scratch =
      getTensorType({gradfuse::cuda::sortScratchElements(sort.getNumKeys())},
                    builder.getI32Type());
  KernelBuilder k(
      builder, sort.getLoc(), outputs, scratch,
      [&](Value value) { return fusion.isInMemory(value); }, &fusion.pitches);
  Value offsets = k.getTensor(sort.getOffsets());
  auto op = k.create<SortOp>(
      SizeAttr::get(sort.getContext(), getNumElements(sort.getKeys())),
      sort.getNumKeys(), offsets, k.getTensor(sort.getOrder()),
      k.getTensor(sort.getRank()),
      offsets.getParentBlock()->getArguments().back());
  k.buildLookup(op.getKey(), sort.getKeys());
  return {k.finish("sort", {sort}, {}), outputs};
}

/// Gives `user` its own copies of the reshapes that it reads through, which
/// stay as views.
static void copyViews(Operation *user) {
  for (OpOperand &use : user->getOpOperands()) {
    const Value base = stripReshapes(use.get());
    if (base == use.get())
      continue;
    OpBuilder builder(user);
    use.set(ReshapeOp::create(builder, use.get().getLoc(), use.get().getType(),
                              base));
  }
}

void buildKernels(Fusion &fusion, ArrayRef<Group *> order) {
  Operation *terminator = fusion.block.getTerminator();
  OpBuilder builder(terminator);
  SmallVector<BuiltKernel> built;
  for (const Group *group : order) {
    Operation *leader = group->leaders.front();
    if (group->kind == Group::Kind::Chunks) {
      leader->moveBefore(terminator);
      copyViews(leader);
    } else if (group->kind == Group::Kind::Sort) {
      built.push_back(
          buildSortKernel(fusion, cast<SortByKeyOp>(leader), builder));
    } else if (group->kind == Group::Kind::Rows) {
      built.push_back(buildRowKernel(fusion, *group, builder));
    } else {
      built.push_back(buildTiledKernel(fusion, *group, builder));
    }
  }
  copyViews(terminator);

  // The graph's own ops stand before the kernels, and go on using each other.
  for (auto &[kernel, outputs] : built)
    for (auto [output, result] : llvm::zip(outputs, kernel.getResults()))
      output.replaceUsesWithIf(result, [&, kernel = kernel](OpOperand &use) {
        return kernel->isBeforeInBlock(use.getOwner());
      });
  llvm::SetVector<Operation *> live;
  live.insert(terminator);
  for (size_t i = 0; i < live.size(); ++i)
    for (const Value operand : live[i]->getOperands())
      if (Operation *op = operand.getDefiningOp())
        live.insert(op);
  for (Operation &op : llvm::make_early_inc_range(fusion.block)) {
    if (live.contains(&op))
      continue;
    op.dropAllUses();
    op.erase();
  }
}

} // namespace mlir::gf
