// Gives each product, and each column reduction, the ops that can be computed
// from one tile of its result, and picks which of their values it stores.
//
//   h = matmul(x, w)                    two pieces: its consumers read halves
//   a = mul(silu(h[:, :n]), h[:, n:])   one piece
//   d = sum(a * b, last axis)           a partial sum for each tile
//
// Nothing here knows an activation or a loss, only how ops index their
// operands.
#include "dialect/Graph/Builder.h"
#include "passes/Fusion/Fusion.h"
#include "passes/Support/Sources.h"
#include "passes/Support/ValueCut.h"

namespace mlir::gf {

static constexpr size_t kMaxEpilogueOps = 512;

namespace {

class EpilogueFormer {
public:
  explicit EpilogueFormer(Fusion &fusion) : fusion(fusion) {}
  LogicalResult run();

private:
  int getStage(Value value) const {
    return stages.lookup(value.getDefiningOp());
  }
  void findGroups();
  Group *findSibling(MatmulOp product);
  void grow(Group &group, Pieces leaderPieces) const;
  std::optional<Pieces> getPieces(const Group &group, Operation *op) const;
  SmallVector<Operation *> chooseStores(Group &group);
  void addGuests(Group &group);
  int countLoadedBytes(const Group &group) const;
  void replace(Value old, Value replacement);
  Value storeOffsets(Group &group, CoarsenOp coarse, int64_t tileColumns);
  void splitReduction(Group &group, Operation *reduction, int64_t tiles,
                      Value offsets);
  LogicalResult form(Group &group);

  Fusion &fusion;
  /// An op that leads a kernel has a stage of its own, counted from 1. An
  /// elemental op has the latest stage among its operands.
  DenseMap<Operation *, int> stages;
};

} // namespace

/// Which pieces `slice` takes one of, if it cuts the last axis in `count`.
static std::optional<Pieces> matchPiece(SliceOp slice, int64_t count) {
  const int64_t width = getNumColumns(slice);
  if (slice.getAxis() != getRank(slice) - 1 ||
      width * count != getNumColumns(slice.getX()))
    return std::nullopt;
  if (slice.getStep() == 1 && slice.getStart() % width == 0)
    return Pieces{count, false};
  if (slice.getStep() == count)
    return Pieces{count, true};
  return std::nullopt;
}

/// An earlier product of the same rows, whose result meets that of `product`.
Group *EpilogueFormer::findSibling(MatmulOp product) {
  if (!fusion.options.acrossOps || product.getTransposeLhs())
    return nullptr;
  for (Operation *user : product.getLhs().getUsers()) {
    auto other = dyn_cast<MatmulOp>(user);
    Group *group = other ? fusion.writers.lookup(other) : nullptr;
    if (!group || group->leaders.size() != 1 || other.getTransposeLhs() ||
        other.getLhs() != product.getLhs() ||
        other.getOffsets() != product.getOffsets() ||
        other.getType() != product.getType() ||
        getStage(product.getRhs()) >= getStage(other))
      continue;
    Group trial{.leaders = {other, product}};
    analyseGemm(fusion, trial);
    const auto strides = [&](size_t matrix) {
      const LayoutAttr b = trial.matrices[matrix].layout;
      return std::tuple(b.getRowStride(), b.getGroupStride(),
                        b.getKContiguous());
    };
    const llvm::SetVector<Value> theirs = followPositions(other);
    if (strides(1) == strides(2) &&
        llvm::any_of(followPositions(product),
                     [&](Value value) { return theirs.contains(value); }))
      return group;
  }
  return nullptr;
}

void EpilogueFormer::findGroups() {
  int lastStage = 0;
  for (Operation &op : fusion.block) {
    if (isa<ChunksOp>(op) || op.hasTrait<OpTrait::IsTerminator>())
      for (const Value operand : op.getOperands())
        fusion.keep(operand);
    if (isElemental(&op) || isa<ConstantOp>(op)) {
      int stage = 0;
      for (const Value operand : op.getOperands())
        stage = std::max(stage, getStage(operand));
      stages[&op] = stage;
      continue;
    }
    stages[&op] = ++lastStage;
    if (!isa<MatmulOp, GemmSumOp, ColumnReduceOp>(op) ||
        llvm::any_of(op.getUsers(), llvm::IsaPred<GemmSumOp>))
      continue;
    Group *group =
        isa<MatmulOp>(op) ? findSibling(cast<MatmulOp>(op)) : nullptr;
    if (group)
      stages[&op] = stages.lookup(group->leaders.front());
    else
      group = &fusion.groups.emplace_back();
    group->leaders.push_back(&op);
    fusion.writers[op.getResult(0)] = group;
  }

  for (Group &group : fusion.groups) {
    if (auto reduce = dyn_cast<ColumnReduceOp>(group.leaders.front())) {
      group.kind = Group::Kind::Segments;
      group.offsets = reduce.getOffsets();
      group.columns = getNumColumns(reduce);
      continue;
    }
    analyseGemm(fusion, group);
    for (const Matrix &matrix : group.matrices)
      fusion.keep(matrix.base);
  }
}

/// Nothing unless a tile of the group's epilogue is enough to compute `op`.
std::optional<Pieces> EpilogueFormer::getPieces(const Group &group,
                                                Operation *op) const {
  Operation *leader = group.leaders.front();
  const int stage = stages.lookup(leader);
  if (!isElemental(op) || stages.lookup(op) != stage ||
      !fusion.mayMix(leader, op) || getRank(op->getResult(0)) == 0)
    return std::nullopt;
  std::optional<Pieces> common;
  bool samePositions = true;
  for (OpOperand &use : op->getOpOperands()) {
    if (getStage(use.get()) < stage)
      continue;
    const auto *found = group.epilogue.find(use.get());
    if (found == group.epilogue.end() || (common && common != found->second))
      return std::nullopt;
    common = found->second;
    samePositions &= isSamePosition(use) &&
                     getSize(use.get(), -1) == getSize(op->getResult(0), -1);
  }
  if (samePositions)
    return common;
  if (auto slice = dyn_cast<SliceOp>(op);
      slice && matchPiece(slice, common->count) == common)
    return Pieces{};
  if (auto concat = dyn_cast<ConcatOp>(op);
      concat && common == Pieces{} && concat.getAxis() == getRank(concat) - 1 &&
      op->getNumOperands() <= kMaxPieces &&
      llvm::all_equal(op->getOperandTypes()))
    return Pieces{op->getNumOperands(), concat.getInterleaved()};
  return std::nullopt;
}

void EpilogueFormer::grow(Group &group, Pieces leaderPieces) const {
  group.epilogue.clear();
  for (Operation *leader : group.leaders)
    group.epilogue[leader->getResult(0)] = leaderPieces;
  for (size_t i = 0; i < group.epilogue.size() && i < kMaxEpilogueOps; ++i)
    for (Operation *user : group.epilogue.begin()[i].first.getUsers())
      if (const std::optional<Pieces> pieces = getPieces(group, user))
        group.epilogue.insert({user->getResult(0), *pieces});
}

/// The two pieces in which a product's consumers read it, if they do.
static std::optional<Pieces> findPair(const Group &group) {
  if (group.kind != Group::Kind::Gemm || group.leaders.size() != 1 ||
      getTerms(group.leaders.front()).front().getTransposeLhs())
    return std::nullopt;
  for (auto [value, pieces] : group.epilogue)
    for (Operation *user : value.getUsers())
      if (auto slice = dyn_cast<SliceOp>(user); slice && pieces == Pieces{})
        if (const std::optional<Pieces> pair = matchPiece(slice, 2))
          return pair;
  return std::nullopt;
}

/// Gives the row reductions of values that are then not in memory.
SmallVector<Operation *> EpilogueFormer::chooseStores(Group &group) {
  Operation *leader = group.leaders.front();
  const bool canReduce =
      group.kind == Group::Kind::Gemm && !group.product.ragged_k;
  ValueCut cut;
  for (auto [value, pieces] : group.epilogue)
    cut.addValue(value, fusion.kept.contains(value)
                            ? 0
                            : pieces.count * getElementBytes(value));
  SmallVector<Operation *> reductions;
  for (auto [value, pieces] : group.epilogue) {
    if (llvm::is_contained(group.leaders, value.getDefiningOp()))
      cut.markSource(value);
    if (fusion.kept.contains(value))
      group.epilogueStores.insert(value);
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      if (user->getNumResults() == 1 &&
          group.epilogue.count(user->getResult(0)))
        cut.addFlow(value, user->getResult(0));
      else if (canReduce && pieces == Pieces{} && isReducedAlongColumns(use) &&
               fusion.mayMix(leader, user) &&
               (!isa<GatherAlongOp>(user) ||
                getStage(user->getOperand(1)) < stages.lookup(leader)))
        reductions.push_back(user);
      else
        cut.markNeeded(value);
    }
  }
  group.epilogueStores.insert_range(cut.solve());

  for (auto [value, pieces] : group.epilogue) {
    Operation *op = value.getDefiningOp();
    if (!group.epilogueStores.contains(value) &&
        (llvm::is_contained(group.leaders, op) ||
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return fusion.tileOnly.contains(operand);
         })))
      fusion.tileOnly.insert(value);
  }
  llvm::erase_if(reductions, [&](Operation *reduction) {
    return !fusion.tileOnly.contains(reduction->getOperand(0));
  });
  return reductions;
}

/// Also stores the operands of later products that do not depend on this one,
/// but are computed from tiles that its epilogue loads anyway.
void EpilogueFormer::addGuests(Group &group) {
  Operation *leader = group.leaders.front();
  const int stage = stages.lookup(leader);
  SmallVector<Size> shape = getSizes(leader->getResult(0));
  shape.back() = group.columns;
  const auto isTiled = [](Operation *op) {
    return isa_and_present<PointwiseOpInterface, SliceOp>(op);
  };
  llvm::SetVector<Value> near;
  const auto visit = [&](Value value) {
    if (getStage(value) < stage &&
        getNumElements(shape).divides(getNumElements(value)))
      near.insert(value);
  };
  for (const Value value : llvm::make_first_range(group.epilogue))
    if (isTiled(value.getDefiningOp()))
      llvm::for_each(value.getDefiningOp()->getOperands(), visit);

  for (size_t i = 0; i < near.size() && i < kMaxEpilogueOps; ++i) {
    const Value value = near[i];
    if (!fusion.isInMemory(value) && isTiled(value.getDefiningOp()))
      llvm::for_each(value.getDefiningOp()->getOperands(), visit);
    for (Operation *user : value.getUsers())
      if (isTiled(user))
        visit(user->getResult(0));
    if (fusion.kept.contains(value) && isTiled(value.getDefiningOp()) &&
        !fusion.writers.contains(value) && getSizes(value) == shape &&
        llvm::all_of(value.getUsers(), [&](Operation *user) {
          return isa<MatmulOp>(user) && stages.lookup(user) > stage;
        })) {
      group.epilogue[value] = {};
      group.epilogueStores.insert(value);
    }
  }
}

/// What the epilogue loads for each of the kernel's positions. A smaller tensor
/// is shared among positions, and costs next to nothing.
int EpilogueFormer::countLoadedBytes(const Group &group) const {
  SmallVector<Size> shape = getSizes(group.leaders.front()->getResult(0));
  shape.back() = group.columns;
  const Size positions = getNumElements(shape);
  llvm::SetVector<Value> used(group.epilogueStores);
  int64_t bytes = 0;
  for (size_t i = 0; i < used.size() && i < kMaxEpilogueOps; ++i) {
    Operation *op = used[i].getDefiningOp();
    const Size elements = getNumElements(used[i]);
    if (llvm::is_contained(group.leaders, op) || !positions.divides(elements))
      continue;
    if (group.epilogue.count(used[i]) || !fusion.isInMemory(used[i]))
      used.insert_range(op->getOperands());
    else
      bytes += std::min((elements / positions).factor, kMaxPieces) *
               getElementBytes(used[i]);
  }
  return static_cast<int>(bytes);
}

/// Also in the products, which have chosen their operands' memory already.
void EpilogueFormer::replace(Value old, Value replacement) {
  old.replaceAllUsesWith(replacement);
  if (!fusion.kept.erase(old))
    return;
  fusion.keep(replacement);
  for (Group &group : fusion.groups)
    for (Matrix &matrix : group.matrices)
      if (matrix.base == old)
        matrix.base = stripReshapes(replacement);
}

static bool isSoftmaxOf(Operation *op, Value x) {
  return isa<SoftmaxStatsOp>(op) && op->getOperand(0) == x;
}

/// The first gf.coarsen in the epilogue that has its softmax beside it.
static CoarsenOp findCoarsened(const Fusion &fusion, const Group &group) {
  for (auto [value, pieces] : group.epilogue)
    if (auto coarse = value.getDefiningOp<CoarsenOp>();
        coarse && pieces == Pieces{} && !fusion.kept.contains(value) &&
        llvm::any_of(coarse.getX().getUsers(), [&](Operation *user) {
          return isSoftmaxOf(user, coarse.getX());
        }))
      return coarse;
  return {};
}

/// Stores `coarse` as f16 offsets from the maximum of each tile's row, and
/// gives those before they are rounded.
Value EpilogueFormer::storeOffsets(Group &group, CoarsenOp coarse,
                                   int64_t tileColumns) {
  const Value x = coarse.getX();
  OpBuilder builder(coarse.getContext());
  builder.setInsertionPointAfterValue(x);
  GraphBuilder g(builder, coarse.getLoc());
  SmallVector<Size> sizes = getSizes(x);
  const int64_t tiles = llvm::divideCeil(group.columns, tileColumns);
  sizes.back() = tiles;
  group.maximum = g.create<TileReduceOp>(
      TypeRange(getTensorType(sizes, g.f32())), Reducer::Max, x);
  const Value maxima = group.maximum.getResult(0);

  SmallVector<Size> byTile = sizes;
  byTile.push_back(tileColumns);
  sizes.back() = tiles * tileColumns;
  const Value bases =
      g.slice(g.reshape(g.broadcast(g.unsqueeze(maxima, -1), byTile), sizes),
              getRank(x) - 1, 0, group.columns);
  const Value offsets = g.sub(x, bases);
  const Value stored = g.convert(offsets, builder.getF16Type());
  const Value restored = g.add(g.widen(stored), bases);
  for (Operation &op : llvm::make_range(group.maximum->getIterator(),
                                        builder.getInsertionPoint()))
    stages[&op] = stages.lookup(group.leaders.front());

  coarse.replaceAllUsesWith(restored);
  group.epilogueStores.remove(coarse);
  fusion.kept.erase(coarse);
  fusion.writers.erase(coarse);
  for (const Value value : {maxima, offsets, stored})
    group.epilogue[value] = {};
  group.epilogueStores.insert(stored);
  fusion.tileOnly.insert(offsets);
  fusion.kept.insert(stored);
  fusion.writers[stored] = fusion.writers[maxima] = &group;
  if (const int64_t pitch = fusion.pitches.lookup(coarse))
    fusion.pitches[stored] = pitch;
  return offsets;
}

/// Replaces `reduction` by a partial result for each tile, and what merges
/// them. `offsets`, unless null, are a softmax's terms less the tile's maximum.
void EpilogueFormer::splitReduction(Group &group, Operation *reduction,
                                    int64_t tiles, Value offsets) {
  Operation *before = reduction->getPrevNode();
  OpBuilder builder(reduction);
  GraphBuilder g(builder, reduction->getLoc());
  Value terms = reduction->getOperand(0);
  SmallVector<Size> sizes = getSizes(terms);
  const int64_t axis = static_cast<int64_t>(sizes.size()) - 1;
  auto pick = dyn_cast<GatherAlongOp>(reduction);
  if (pick) {
    const Value column = g.iota({sizes.back()}, 0);
    terms =
        g.select(g.compare(column, Predicate::eq, pick.getIndex()), terms, 0);
    fusion.tileOnly.insert(terms);
    group.epilogue[terms] = {};
  }
  sizes.back() = tiles;
  const Reducer reducer = getReducer(reduction).value_or(Reducer::Sum);
  const Type type = getTensorType(sizes, g.f32());
  auto partial =
      offsets
          ? g.create<TileReduceOp>(TypeRange(type), Reducer::Sum, offsets,
                                   /*exponentiates=*/true)
          : g.create<TileReduceOp>(
                SmallVector<Type>(getNumTotals(reducer), type), reducer, terms);
  group.reductions.push_back(partial);

  const Value first = (offsets ? group.maximum : partial).getResult(0);
  SmallVector<Value> totals{reducer == Reducer::Sum
                                ? g.sum(first, {axis}, true)
                                : g.max(first, {axis}, true)};
  if (reducer == Reducer::Softmax)
    totals.push_back(g.sum(
        g.mul(partial.getResults().back(), g.exp(g.sub(first, totals[0]))),
        {axis}, true));
  if (pick)
    totals[0] = g.select(g.compare(pick.getIndex(), Predicate::eq, kPoisoned),
                         std::numeric_limits<double>::quiet_NaN(), totals[0]);
  for (auto [result, total] :
       llvm::zip_equal(reduction->getResults(), totals)) {
    const Value replacement =
        g.convert(g.reshape(total, getSizes(result)), getElementType(result));
    replace(result, replacement);
  }
  for (Operation *op = before->getNextNode(); op != reduction;
       op = op->getNextNode())
    stages[op] = stages.lookup(reduction);
  for (const Value result : partial.getResults())
    fusion.writers[result] = &group;
}

static void noteRefusals(Group &group) {
  // One reason for each of the user's ops: that of its first part.
  llvm::SmallMapVector<Location, Operation *, 4> refused;
  for (const Value value : group.epilogueStores) {
    for (Operation *user : value.getUsers()) {
      if (user->getNumResults() == 0 || isa<MatmulOp, ChunksOp>(user) ||
          group.epilogue.count(user->getResult(0)) ||
          haveSameSource(user, group.leaders.front()))
        continue;
      Operation *&first = refused[user->getLoc()];
      if (!first || user->isBeforeInBlock(first))
        first = user;
    }
  }
  for (Operation *user : llvm::make_second_range(refused))
    group.notes.push_back("not fused: " + describeSource(user) +
                          (isa<PointwiseOpInterface>(user)
                               ? " also needs what a later kernel computes"
                               : " reads beyond one tile of the result"));
}

LogicalResult EpilogueFormer::form(Group &group) {
  grow(group, {});
  if (const std::optional<Pieces> pair = findPair(group);
      pair && fusion.options.acrossOps) {
    splitGemm(group, *pair);
    grow(group, *pair);
  }
  CoarsenOp coarse = findCoarsened(fusion, group);
  if (coarse)
    fusion.kept.insert(coarse);
  const SmallVector<Operation *> reductions = chooseStores(group);
  const auto *softmax = llvm::find_if(reductions, [&](Operation *op) {
    return coarse && isSoftmaxOf(op, coarse.getX());
  });
  const bool storesOffsets = softmax != reductions.end();
  if (fusion.options.acrossOps)
    noteRefusals(group);
  if (group.kind == Group::Kind::Gemm && fusion.options.acrossOps)
    addGuests(group);
  int bytes = 0;
  for (const Value value : group.epilogueStores) {
    fusion.kept.insert(value);
    fusion.writers[value] = &group;
    bytes += storesOffsets && value == coarse
                 ? 2
                 : group.epilogue[value].count * getElementBytes(value);
  }
  if (group.kind != Group::Kind::Gemm)
    return success();

  Builder builder(group.leaders.front()->getContext());
  const auto takesOffsets = [&](Operation *op) {
    return storesOffsets && op == *softmax;
  };
  group.product.reducers = builder.getArrayAttr(
      llvm::map_to_vector(reductions, [&](Operation *op) -> Attribute {
        return ReducerAttr::get(builder.getContext(),
                                takesOffsets(op)
                                    ? Reducer::Sum
                                    : getReducer(op).value_or(Reducer::Sum));
      }));
  const gradfuse::cuda::TileChoice tile =
      chooseTile(fusion, group, bytes + countLoadedBytes(group));
  if (tile.name.empty())
    return emitError(group.leaders.front()->getLoc()) << tile.note;
  group.product.tile = builder.getStringAttr(tile.name);
  group.product.tile_columns = builder.getI64IntegerAttr(tile.columns);
  group.notes.insert(group.notes.begin(), tile.note);
  for (Operation *reduction : reductions)
    splitReduction(
        group, reduction, llvm::divideCeil(group.columns, tile.columns),
        takesOffsets(reduction) ? storeOffsets(group, coarse, tile.columns)
                                : Value());
  for (Operation *reduction : reductions)
    reduction->erase();
  return success();
}

LogicalResult EpilogueFormer::run() {
  findGroups();
  for (Group &group : fusion.groups)
    if (failed(form(group)))
      return failure();
  return success();
}

LogicalResult formEpilogues(Fusion &fusion) {
  return EpilogueFormer(fusion).run();
}

} // namespace mlir::gf
