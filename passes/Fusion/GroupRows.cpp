// Puts the kernels in order. A row reduction, a top-k or a store joins a row
// kernel whenever each of its rows needs only the same row of what that kernel
// writes.
#include "passes/Fusion/Rows.h"

#include "mlir/IR/IRMapping.h"

#include <deque>

namespace mlir::gf {

#define GEN_PASS_DEF_GROUPROWSPASS
#include "passes/Passes.h.inc"

static constexpr size_t kMaxMembers = 64;
/// How many kernels back a member looks for siblings.
static constexpr size_t kLookBack = 8;

namespace {

struct Group {
  /// A row kernel's members in order, or the one op that is a kernel already.
  SmallVector<Operation *> ops;
  /// Set for a row kernel.
  std::optional<Size> rows;
  NoteAttr note;
  DenseSet<Value> loaded;
  /// The kernels that write what it loads.
  DenseSet<const Group *> sources;
  size_t numResults = 0;
  /// In the order of kernels, counted from 1.
  size_t position = 0;
  /// It cannot move later, to wait for a new member's inputs.
  bool isFixed = false;
  /// It only stores what needs no other kernel.
  bool isFree = true;
};

class RowGrouper {
public:
  RowGrouper(Block &block, const FusionOptions &options)
      : block(block), options(options) {}

  void run();

private:
  void append(Group &group);
  std::optional<Size> getJoinedRows(const Group &group, Operation *member,
                                    const Loads &loads) const;
  Group &findRowKernel(Operation *member, const Loads &loads);
  bool isFreeStore(Operation *op, const Loads &loads) const;
  void place(Operation *op);
  FusionOp makeFusion(const Group &group) const;

  Block &block;
  const FusionOptions &options;
  std::deque<Group> groups;
  /// A kernel that has moved to the end leaves a null behind.
  SmallVector<Group *> order{nullptr};
  DenseMap<Value, Group *> writers;
  /// The free stores that nothing has needed yet.
  DenseSet<Operation *> postponed;
  /// The values that something other than their writer reads.
  DenseSet<Value> escaping;
};

} // namespace

void RowGrouper::append(Group &group) {
  order[group.position] = nullptr;
  group.position = order.size();
  order.push_back(&group);
}

/// Such as one of a value that backward computes again.
bool RowGrouper::isFreeStore(Operation *op, const Loads &loads) const {
  auto store = dyn_cast<MaterializeOp>(op);
  return store && !store.getUrgent() && options.acrossOps &&
         llvm::all_of(llvm::make_first_range(loads), [](Value value) {
           return isa<BlockArgument>(value) ||
                  value.getDefiningOp<ConstantOp>();
         });
}

/// The rows that `group` would have with `member` in it, if it can join.
std::optional<Size> RowGrouper::getJoinedRows(const Group &group,
                                              Operation *member,
                                              const Loads &loads) const {
  if (!group.rows || group.ops.size() >= kMaxMembers ||
      !options.mayMix(group.ops.front(), member) ||
      hasStridedRows(group.ops.front()) || hasStridedRows(member))
    return std::nullopt;
  Size rows = getCommonDivisor(*group.rows, getNaturalRows(member));
  size_t tensors =
      group.loaded.size() + group.numResults + member->getNumResults();
  bool follows = false, sharesSource = false;
  for (const auto &[value, path] : loads) {
    const Group *writer = writers.lookup(value);
    if (writer == &group && !rows.divides(path.sharedRows))
      return std::nullopt;
    follows |= writer == &group;
    tensors += !group.loaded.contains(value);
    sharesSource |= group.loaded.contains(value) ||
                    (writer && group.sources.contains(writer));
  }
  const bool sameRows = group.rows == getNaturalRows(member);
  // A free store that joined an earlier kernel would live for longer.
  const bool savesLaunch = isFreeStore(member, loads)
                               ? group.position + 1 == order.size()
                               : group.isFree;
  const auto fits = [&](Operation *op) { return fitsRows(op, rows); };
  if ((follows || (sameRows && (sharesSource || rows == 1 || savesLaunch))) &&
      tensors <= options.target.maxKernelTensors && fits(member) &&
      (rows == group.rows || llvm::all_of(group.ops, fits)))
    return rows;
  return std::nullopt;
}

Group &RowGrouper::findRowKernel(Operation *member, const Loads &loads) {
  size_t latest = 0;
  for (const Value value : llvm::make_first_range(loads))
    if (const Group *writer = writers.lookup(value))
      latest = std::max(latest, writer->position);
  SmallVector<size_t> candidates{latest};
  for (size_t back = 1; back <= std::min(kLookBack, order.size()); ++back)
    candidates.push_back(order.size() - back);
  for (const size_t position : candidates) {
    Group *group = order[position];
    if (!group || (position < latest && group->isFixed))
      continue;
    if (const std::optional<Size> rows = getJoinedRows(*group, member, loads)) {
      group->rows = rows;
      if (position < latest)
        append(*group);
      return *group;
    }
  }

  Group &group = groups.emplace_back(Group{.rows = getNaturalRows(member)});
  if (const Group *before = order[latest];
      before && before->rows && options.acrossOps)
    group.note = makeNote("not fused: {} needs more than one row of the kernel "
                          "before it, or has other rows",
                          member);
  append(group);
  return group;
}

void RowGrouper::place(Operation *op) {
  const Loads loads = findLoads(op);
  for (const Value value : llvm::make_first_range(loads))
    if (postponed.erase(value.getDefiningOp()))
      place(value.getDefiningOp());
  Group &group =
      isRowMember(op) ? findRowKernel(op, loads) : groups.emplace_back();
  if (!group.rows)
    append(group);
  for (const Value value : llvm::make_first_range(loads)) {
    Group *writer = writers.lookup(value);
    group.loaded.insert(value);
    group.sources.insert(writer);
    if (writer && writer != &group) {
      escaping.insert(value);
      writer->isFixed = true;
    }
  }
  if (auto store = dyn_cast<MaterializeOp>(op))
    group.isFixed |= store.getUrgent();
  group.isFree &= isFreeStore(op, loads);
  group.ops.push_back(op);
  group.numResults += op->getNumResults();
  for (const Value result : op->getResults())
    writers[result] = &group;
}

/// `value` as the fusion's next op must see it. The elemental ops between two
/// members are copied in, since others may need them too.
static Value bringInside(OpBuilder &builder, Value value, IRMapping &inside) {
  if (inside.contains(value) || isInMemory(value))
    return inside.lookupOrDefault(value);
  Operation *op = value.getDefiningOp();
  bool followsMember = false;
  for (const Value operand : op->getOperands())
    followsMember |= bringInside(builder, operand, inside) != operand;
  if (followsMember)
    return builder.clone(*op, inside)->getResult(0);
  inside.map(value, value);
  return value;
}

FusionOp RowGrouper::makeFusion(const Group &group) const {
  OpBuilder builder(group.ops.front());
  FusionOp fusion = createFusion(builder, group.ops.front()->getLoc());
  fusion.setRowsAttr(
      SizeAttr::get(builder.getContext(), group.rows.value_or(0)));
  if (group.note)
    fusion.setNotesAttr(builder.getArrayAttr(group.note));
  builder.setInsertionPointToEnd(fusion.getBody());
  IRMapping inside;
  SmallVector<Value> replaced, yielded;
  for (Operation *member : group.ops) {
    for (const Value operand : member->getOperands())
      bringInside(builder, operand, inside);
    builder.clone(*member, inside);
    for (const Value result : member->getResults()) {
      if (!escaping.contains(result))
        continue;
      replaced.push_back(result);
      yielded.push_back(inside.lookup(result));
    }
  }
  std::exchange(fusion, finishFusion(fusion, yielded)).erase();
  for (auto [value, result] : llvm::zip_equal(replaced, fusion.getResults()))
    value.replaceAllUsesWith(result);
  return fusion;
}

void RowGrouper::run() {
  const DenseSet<Value> results(
      llvm::from_range,
      llvm::map_range(block.getTerminator()->getOperands(), stripReshapes));
  for (Operation &op : block.without_terminator()) {
    if (isElemental(&op) || isa<ConstantOp>(op))
      continue;
    if (isa<MaterializeOp>(op) && isFreeStore(&op, findLoads(&op)) &&
        !results.contains(op.getResult(0)))
      postponed.insert(&op);
    else
      place(&op);
  }
  escaping.insert_range(results);
  SmallVector<Operation *> kernels;
  for (const Group *group : order)
    if (group)
      kernels.push_back(group->rows ? makeFusion(*group) : group->ops.front());
  reorder(block, kernels);
}

static LogicalResult groupRows(Block &block, const FusionOptions &options) {
  RowGrouper(block, options).run();
  return success();
}

namespace {

struct GroupRowsPass : impl::GroupRowsPassBase<GroupRowsPass> {
  void runOnOperation() override {
    if (failed(forEachGraph(getOperation(), Form::Materialized, getArgument(),
                            groupRows)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
