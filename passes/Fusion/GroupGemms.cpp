// Gives each GEMM, and each column reduction, the ops that can be computed from
// one tile of its result, and picks which of their values it stores.
#include "dialect/Graph/Builder.h"
#include "passes/Fusion/Chains/Chain.h"
#include "passes/Fusion/Epilogue.h"
#include "passes/Support/ValueCut.h"

#include "mlir/IR/IRMapping.h"

#include <deque>

namespace mlir::gf {

#define GEN_PASS_DEF_GROUPGEMMSPASS
#include "passes/Passes.h.inc"

static constexpr size_t kMaxEpilogueOps = 512;

namespace {

/// A fusion, before it is made.
struct Group {
  SmallVector<Operation *> roots;
  Pieces rootPieces;
  TileValues epilogue;
  llvm::SetVector<Value> stores;
  /// The values that exist only in the epilogue.
  DenseSet<Value> tileOnly;
  SmallVector<Operation *> reductions;
  SmallVector<Attribute> notes;

  Operation *getRoot() const { return roots.front(); }
  bool isGemm() const { return !isa<ColumnReduceOp>(getRoot()); }
};

class GemmGrouper {
public:
  GemmGrouper(Block &block, const FusionOptions &options)
      : block(block), options(options) {}

  void run();

private:
  int getStage(Value value) const {
    return stages.lookup(value.getDefiningOp());
  }
  void findGroups();
  Group *findSibling(MatmulOp matmul);
  void grow(Group &group, size_t maxOps) const;
  void chooseStores(Group &group) const;
  void addSiblingStores(Group &group) const;
  void chooseEpilogue(Group &group);
  void makeFusion(const Group &group, Operation *before) const;

  Block &block;
  const FusionOptions &options;
  std::deque<Group> groups;
  /// The group that has a value as its root, or that stores it.
  DenseMap<Value, Group *> writers;
  /// The values that must be in memory, or that an epilogue stores.
  DenseSet<Value> materialized;
  /// An op that is the root of a kernel has a stage of its own, counted from 1.
  /// An elemental op has the latest stage among its operands.
  DenseMap<Operation *, int> stages;
};

} // namespace

/// An earlier GEMM of the same rows, whose result meets that of `matmul`.
Group *GemmGrouper::findSibling(MatmulOp matmul) {
  if (!options.acrossOps || matmul.getTransposeLhs())
    return nullptr;
  for (Operation *user : matmul.getLhs().getUsers()) {
    auto other = dyn_cast<MatmulOp>(user);
    Group *group = other ? writers.lookup(other) : nullptr;
    if (!group || group->roots.size() != 1 || other.getTransposeLhs() ||
        other.getLhs() != matmul.getLhs() ||
        other.getOffsets() != matmul.getOffsets() ||
        other.getType() != matmul.getType() ||
        getStage(matmul.getRhs()) >= getStage(other) ||
        !havePartsAlike(analyseGemm({other, matmul}, {}, options)))
      continue;
    const llvm::SetVector<Value> theirs = followPositions(other);
    if (llvm::any_of(followPositions(matmul),
                     [&](Value value) { return theirs.contains(value); }))
      return group;
  }
  return nullptr;
}

void GemmGrouper::findGroups() {
  int lastStage = 0;
  for (Operation &op : block) {
    if (needsOperandsInMemory(&op))
      for (const Value operand : op.getOperands())
        materialized.insert(stripReshapes(operand));
    if (auto fusion = dyn_cast<FusionOp>(op))
      materialized.insert_range(getMatrixBases(fusion));
    if (isElemental(&op) || isa<ConstantOp>(op)) {
      int stage = 0;
      for (const Value operand : op.getOperands())
        stage = std::max(stage, getStage(operand));
      stages[&op] = stage;
      continue;
    }
    stages[&op] = ++lastStage;
    if (!op.hasTrait<HasEpilogue>() ||
        llvm::any_of(op.getUsers(), llvm::IsaPred<GemmSumOp>))
      continue;
    Group *group =
        isa<MatmulOp>(op) ? findSibling(cast<MatmulOp>(op)) : nullptr;
    if (group)
      stages[&op] = stages.lookup(group->getRoot());
    else
      group = &groups.emplace_back();
    group->roots.push_back(&op);
    writers[op.getResult(0)] = group;
  }

  for (Group &group : groups) {
    if (!group.isGemm())
      continue;
    const Gemm gemm = analyseGemm(group.roots, {}, options);
    for (const Matrix &matrix : gemm.matrices)
      if (!matrix.isDecoded() && materialized.insert(matrix.base).second &&
          options.acrossOps && !isInMemory(matrix.base) &&
          readsPacked(matrix.base))
        group.notes.push_back(makeNote("the packed operand from {} is unpacked "
                                       "in memory: a GEMM decodes only a right "
                                       "operand that needs no other kernel",
                                       matrix.base.getDefiningOp()));
    for (Operation *root : group.roots)
      for (MatmulOp term : getTerms(root))
        if (const Attribute note = term->removeDiscardableAttr(NoteAttr::kName))
          group.notes.push_back(note);
  }
}

void GemmGrouper::grow(Group &group, size_t maxOps) const {
  const int stage = stages.lookup(group.getRoot());
  TileValues &epilogue = group.epilogue;
  const auto isAtHand = [&](Value operand) {
    return getStage(operand) < stage || epilogue.contains(operand);
  };
  epilogue.clear();
  for (Operation *root : group.roots)
    epilogue[root->getResult(0)] = group.rootPieces;
  for (size_t i = 0; i < epilogue.size(); ++i)
    for (Operation *user : epilogue.begin()[i].first.getUsers())
      if (epilogue.size() < maxOps && isElemental(user) &&
          stages.lookup(user) == stage &&
          options.mayMix(group.getRoot(), user) &&
          llvm::all_of(user->getOperands(), isAtHand))
        if (const std::optional<Pieces> pieces = getPieces(user, epilogue))
          epilogue.insert({user->getResult(0), *pieces});
}

/// The two pieces in which a GEMM's consumers read it, if they do.
static std::optional<Pieces> findHalves(const Group &group) {
  if (!group.isGemm() || group.roots.size() != 1 ||
      getTerms(group.getRoot()).front().getTransposeLhs())
    return std::nullopt;
  for (auto [value, pieces] : group.epilogue)
    for (Operation *user : value.getUsers())
      if (auto slice = dyn_cast<SliceOp>(user); slice && pieces == Pieces{})
        if (const std::optional<Pieces> halves = matchPiece(slice, 2))
          return halves;
  return std::nullopt;
}

/// Whether `value` is a gfk.coarsen that has its softmax beside it, so that it
/// can be stored in 16 bits.
static bool isCoarsened(Value value) {
  auto coarse = value.getDefiningOp<CoarsenOp>();
  return coarse &&
         llvm::any_of(coarse.getX().getUsers(), llvm::IsaPred<SoftmaxStatsOp>);
}

/// Stores the fewest bytes from which all that others need can be computed. The
/// row reductions of what is then not in memory join the epilogue.
void GemmGrouper::chooseStores(Group &group) const {
  Operation *root = group.getRoot();
  // A dynamic number of tiles is no size.
  const bool canReduce = group.isGemm() &&
                         !getTerms(root).front().isRaggedK() &&
                         getSize(root->getResult(0), -1).isStatic();
  group.stores.clear();
  group.reductions.clear();
  group.tileOnly.clear();
  ValueCut cut;
  for (auto [value, pieces] : group.epilogue) {
    if (materialized.contains(value) ||
        (pieces == Pieces{} && isCoarsened(value)))
      group.stores.insert(value);
    cut.addValue(value, group.stores.contains(value)
                            ? 0
                            : pieces.count * getElementBytes(value));
  }
  for (auto [value, pieces] : group.epilogue) {
    if (llvm::is_contained(group.roots, value.getDefiningOp()))
      cut.markSource(value);
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      if (user->getNumResults() == 1 &&
          group.epilogue.contains(user->getResult(0)))
        cut.addFlow(value, user->getResult(0));
      else if (canReduce && pieces == Pieces{} && isReducedAlongColumns(use) &&
               options.mayMix(root, user) &&
               llvm::all_of(user->getOperands().drop_front(), [&](Value index) {
                 return getStage(index) < stages.lookup(root);
               }))
        group.reductions.push_back(user);
      else
        cut.markNeeded(value);
    }
  }
  group.stores.insert_range(cut.solve());

  const auto isTileOnly = [&](Value value) {
    return group.tileOnly.contains(value);
  };
  for (const Value value : llvm::make_first_range(group.epilogue)) {
    Operation *op = value.getDefiningOp();
    if (!group.stores.contains(value) &&
        (llvm::is_contained(group.roots, op) ||
         llvm::any_of(op->getOperands(), isTileOnly)))
      group.tileOnly.insert(value);
  }
  llvm::erase_if(group.reductions, [&](Operation *reduction) {
    return !isTileOnly(reduction->getOperand(0));
  });
}

/// Whether no kernel but its own follows `op`, as for a weight's gradient. It
/// can then run at any later time.
static bool isLeaf(Operation *op) {
  return llvm::all_of(op->getUsers(), [](Operation *user) {
    return user->hasTrait<OpTrait::IsTerminator>() ||
           (isElemental(user) && user->hasOneUse() && isLeaf(user));
  });
}

/// Also stores the operands of later GEMMs that do not depend on this one, but
/// are computed from tiles that its epilogue loads anyway.
void GemmGrouper::addSiblingStores(Group &group) const {
  const int stage = stages.lookup(group.getRoot());
  SmallVector<Size> shape = getSizes(group.getRoot()->getResult(0));
  shape.back() = shape.back() / group.rootPieces.count;
  const auto isTiled = [](Operation *op) {
    return op && isElemental(op) && isa<PointwiseOpInterface, SliceOp>(op);
  };
  // The elemental users go on computing it.
  const auto canWait = [&](Operation *user) {
    const int own = stages.lookup(user);
    return isa<MatmulOp>(user) ? own > stage || (own < stage && isLeaf(user))
                               : isa<PointwiseOpInterface>(user);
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
    if (!materialized.contains(value) && isTiled(value.getDefiningOp()))
      llvm::for_each(value.getDefiningOp()->getOperands(), visit);
    for (Operation *user : value.getUsers())
      if (isTiled(user))
        visit(user->getResult(0));
    if (materialized.contains(value) && isTiled(value.getDefiningOp()) &&
        !writers.contains(value) && getSizes(value) == shape &&
        llvm::any_of(value.getUsers(), llvm::IsaPred<MatmulOp>) &&
        llvm::all_of(value.getUsers(), canWait))
      group.stores.insert(value);
  }
}

static void noteRefusals(Group &group) {
  // One reason for each of the user's ops: that of its first part.
  llvm::SmallMapVector<Attribute, Operation *, 4> refused;
  for (const Value value : group.stores) {
    for (Operation *user : value.getUsers()) {
      if (needsOperandsInMemory(user) || isa<MatmulOp>(user) ||
          isa<FusionOp>(user->getParentOp()) ||
          group.epilogue.contains(user->getResult(0)) ||
          haveSameOrigin(user, group.getRoot()))
        continue;
      Operation *&first = refused[getOrigin(user)];
      if (!first || user->isBeforeInBlock(first))
        first = user;
    }
  }
  auto users = llvm::to_vector(llvm::make_second_range(refused));
  llvm::sort(users,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *user : users)
    group.notes.push_back(
        makeNote(isa<PointwiseOpInterface>(user)
                     ? "not fused: {} also needs what a later kernel computes"
                     : "not fused: {} reads beyond one tile of the result",
                 user));
}

/// At least as many as its kernel would take, if all it reads were in memory.
static size_t countTensors(const Group &group) {
  DenseSet<Value> read;
  for (const Value value : llvm::make_first_range(group.epilogue))
    for (const Value operand : value.getDefiningOp()->getOperands())
      if (!group.epilogue.contains(operand) && !matchNumber(operand))
        read.insert(operand);
  return read.size() + 2 * group.stores.size() + 3 * group.reductions.size();
}

void GemmGrouper::chooseEpilogue(Group &group) {
  grow(group, kMaxEpilogueOps);
  if (options.acrossOps)
    group.rootPieces = findHalves(group).value_or(Pieces{});
  const size_t maxTensors = options.target.maxKernelTensors / 4;
  for (size_t maxOps = kMaxEpilogueOps;; maxOps /= 2) {
    grow(group, maxOps);
    chooseStores(group);
    if (countTensors(group) <= maxTensors || maxOps == 1)
      break;
  }
  if (options.acrossOps)
    noteRefusals(group);
  if (group.isGemm() && options.acrossOps) {
    const size_t own = group.stores.size();
    addSiblingStores(group);
    while (group.stores.size() > own && countTensors(group) > maxTensors)
      group.stores.pop_back();
  }
  for (const Value value : group.stores) {
    materialized.insert(value);
    writers[value] = &group;
  }
}

static Value copyDecoder(OpBuilder &builder, Value value, IRMapping &copies) {
  if (isInMemory(value) || copies.contains(value))
    return copies.lookupOrDefault(value);
  for (const Value operand : value.getDefiningOp()->getOperands())
    copyDecoder(builder, operand, copies);
  return builder.clone(*value.getDefiningOp(), copies)->getResult(0);
}

/// Copies the views, the gather and the decoding through which `operand` reads
/// its memory, so that no later pass takes them for values to store.
static Value copyViews(OpBuilder &builder, Value operand, const Gemm &gemm) {
  for (const Matrix &matrix : gemm.matrices) {
    if (matrix.base != operand)
      continue;
    IRMapping copies;
    return matrix.isDecoded() ? copyDecoder(builder, operand, copies) : operand;
  }
  const Value source =
      copyViews(builder, operand.getDefiningOp()->getOperand(0), gemm);
  Operation *copy = builder.clone(*operand.getDefiningOp());
  copy->setOperand(0, source);
  return copy->getResult(0);
}

void GemmGrouper::makeFusion(const Group &group, Operation *before) const {
  OpBuilder builder(before);
  FusionOp fusion = createFusion(builder, group.getRoot()->getLoc());
  fusion.setHalves(group.rootPieces.count == 2);
  fusion.setInterleaved(group.rootPieces.interleaved);
  if (!group.notes.empty())
    fusion.setNotesAttr(builder.getArrayAttr(group.notes));
  builder.setInsertionPointToEnd(fusion.getBody());

  IRMapping inside;
  if (group.isGemm()) {
    const Gemm gemm = analyseGemm(group.roots, {}, options);
    for (Operation *root : group.roots) {
      for (MatmulOp term : getTerms(root)) {
        IRMapping operands;
        for (const Value operand : {term.getLhs(), term.getRhs()})
          operands.map(operand, copyViews(builder, operand, gemm));
        inside.map(term.getResult(),
                   builder.clone(*term, operands)->getResult(0));
      }
    }
  }
  // In the order of the epilogue, an op's operands come before it.
  for (const Value value : llvm::make_first_range(group.epilogue))
    if (!inside.contains(value))
      builder.clone(*value.getDefiningOp(), inside);
  SmallVector<Value> replaced(group.stores.getArrayRef()), yielded;
  for (const Value value : group.stores)
    yielded.push_back(GraphBuilder(builder, value.getDefiningOp())
                          .unary<MaterializeOp>(inside.lookupOrDefault(value)));
  for (Operation *reduction : group.reductions) {
    llvm::append_range(replaced, reduction->getResults());
    llvm::append_range(yielded,
                       builder.clone(*reduction, inside)->getResults());
  }
  std::exchange(fusion, finishFusion(fusion, yielded)).erase();
  eraseDeadOps(*fusion.getBody());
  for (auto [value, result] : llvm::zip_equal(replaced, fusion.getResults()))
    value.replaceUsesWithIf(result, [&](OpOperand &use) {
      const bool isSibling = group.stores.contains(use.get()) &&
                             !group.epilogue.contains(use.get());
      return use.getOwner()->getParentOp() != fusion &&
             (!isSibling || isa<MatmulOp>(use.getOwner()));
    });
}

void GemmGrouper::run() {
  findGroups();
  SmallVector<Operation *> places;
  for (Group &group : groups) {
    chooseEpilogue(group);
    Operation *&first = places.emplace_back(group.getRoot());
    for (const Value value : group.stores)
      if (value.getDefiningOp()->isBeforeInBlock(first))
        first = value.getDefiningOp();
  }
  for (auto [group, place] : llvm::zip_equal(groups, places))
    makeFusion(group, place);
  reorder(block, llvm::to_vector(
                     llvm::make_pointer_range(block.without_terminator())));
}

static LogicalResult groupGemms(Block &block, const FusionOptions &options) {
  for (GemmSumOp sum : block.getOps<GemmSumOp>())
    for (const Value term : sum.getTerms())
      if (!term.getDefiningOp<MatmulOp>() ||
          !llvm::all_of(term.getUsers(), llvm::IsaPred<GemmSumOp>))
        return sum.emitOpError("expects terms that are matmuls of its own");
  GemmGrouper(block, options).run();
  return success();
}

namespace {

struct GroupGemmsPass : impl::GroupGemmsPassBase<GroupGemmsPass> {
  void runOnOperation() override {
    if (failed(forEachGraph(getOperation(), Form::ChainsGrouped, getArgument(),
                            groupGemms)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
