// Puts the kernels in order. A row reduction, a top-k or a stored elemental
// value joins a row kernel whenever each of its rows needs only the same row of
// what that kernel writes.
#include "passes/Fusion/Fusion.h"
#include "passes/Support/Sources.h"

namespace mlir::gf {

static constexpr size_t kMaxMembers = 64;
/// A kernel's row may hold this many of a member's own rows, if they are short.
static constexpr int64_t kMaxSubrows = 16;
static constexpr int64_t kLongestSubrow = 256;
/// How many kernels back a member looks for company.
static constexpr size_t kLookBack = 8;

Size getNaturalRows(Operation *member) {
  const Value result = member->getResult(0);
  if (getReducer(member) && !isElemental(member))
    return getNumElements(result);
  const SmallVector<Size> sizes = getSizes(result);
  if (isEmpty(result) || (isElemental(member) && sizes.size() < 2))
    return getNumElements(sizes);
  return getNumElements(ArrayRef(sizes).drop_back());
}

namespace {

class Scheduler {
public:
  explicit Scheduler(Fusion &fusion) : fusion(fusion) {}
  SmallVector<Group *> run();

private:
  void trace(Value value, Input path, const Group *epilogue, Inputs &inputs,
             DenseMap<Value, Input> &seen) const;
  Inputs getInputs(Operation *member) const;
  Inputs getInputs(const Group &group) const;
  size_t placeWriters(const Inputs &inputs);
  void markEscaping(const Inputs &inputs, const Group *reader);
  void append(Group &group);
  void place(Group &group);
  void place(Operation *op);
  std::optional<Size> getJoinedRows(const Group &group, Operation *member,
                                    const Inputs &inputs) const;
  Group &findRowKernel(Operation *member, const Inputs &inputs, size_t latest);

  Fusion &fusion;
  /// A kernel that has moved to the end leaves a null behind. None is at 0.
  SmallVector<Group *> order{nullptr};
  DenseMap<const Group *, size_t> positions;
  DenseSet<const Group *> hasReaders;
};

} // namespace

/// Adds the tensors in memory that `value` is computed from.
void Scheduler::trace(Value value, Input path, const Group *epilogue,
                      Inputs &inputs, DenseMap<Value, Input> &seen) const {
  auto [entry, isNew] = seen.insert({value, path});
  const Input merged{
      getCommonDivisor(entry->second.sharedRows, path.sharedRows),
      entry->second.samePosition && path.samePosition};
  if (!isNew && merged.sharedRows == entry->second.sharedRows &&
      merged.samePosition == entry->second.samePosition)
    return;
  entry->second = merged;
  Operation *op = value.getDefiningOp();
  if (epilogue && llvm::is_contained(epilogue->leaders, op))
    return;
  if (fusion.isInMemory(value) &&
      !(epilogue && epilogue->epilogue.count(value))) {
    inputs[value] = merged;
    return;
  }
  for (OpOperand &use : op->getOpOperands())
    trace(use.get(),
          {getCommonDivisor(merged.sharedRows, getSharedRows(use)),
           merged.samePosition && isSamePosition(use)},
          epilogue, inputs, seen);
}

Inputs Scheduler::getInputs(Operation *member) const {
  Inputs inputs;
  DenseMap<Value, Input> seen;
  for (OpOperand &use : member->getOpOperands())
    trace(use.get(),
          {getSharedRows(use), isSamePosition(use) || !isElemental(member)},
          nullptr, inputs, seen);
  return inputs;
}

Inputs Scheduler::getInputs(const Group &group) const {
  SmallVector<Value> roots(group.epilogueStores.getArrayRef());
  for (TileReduceOp reduction : group.reductions)
    roots.push_back(reduction.getInput());
  for (const Matrix &matrix : group.matrices)
    roots.append({matrix.base, matrix.gatherIndex});
  roots.push_back(group.offsets);
  if (group.kind != Group::Kind::Gemm)
    llvm::append_range(roots, group.leaders.front()->getOperands());
  Inputs inputs;
  DenseMap<Value, Input> seen;
  for (const Value root : roots)
    if (root)
      trace(root, {}, &group, inputs, seen);
  return inputs;
}

/// Gives the position of the last kernel that writes one of `inputs`.
size_t Scheduler::placeWriters(const Inputs &inputs) {
  for (const Value input : llvm::make_first_range(inputs))
    if (Operation *op = input.getDefiningOp())
      place(op);
  size_t latest = 0;
  for (const Value input : llvm::make_first_range(inputs))
    latest = std::max(latest, positions.lookup(fusion.writers.lookup(input)));
  return latest;
}

void Scheduler::markEscaping(const Inputs &inputs, const Group *reader) {
  for (const Value input : llvm::make_first_range(inputs)) {
    const Group *writer = fusion.writers.lookup(input);
    if (writer == reader)
      continue;
    fusion.escaping.insert(input);
    hasReaders.insert(writer);
  }
}

void Scheduler::append(Group &group) {
  order[positions.lookup(&group)] = nullptr;
  positions[&group] = order.size();
  order.push_back(&group);
}

void Scheduler::place(Group &group) {
  if (positions.contains(&group))
    return;
  const Inputs inputs = getInputs(group);
  placeWriters(inputs);
  markEscaping(inputs, &group);
  append(group);
}

/// Whether a team that owns one of `rows` can do `member`'s share of it.
static bool fitsRows(Operation *member, Size rows) {
  const Size own = getNaturalRows(member);
  if (own == rows || own == 0 || rows == 0)
    return own == rows;
  const Value wide =
      isElemental(member) ? member->getResult(0) : member->getOperand(0);
  return own.symbol == rows.symbol && rows.divides(own) &&
         (own / rows).factor <= kMaxSubrows &&
         getTypicalValue(getNumElements(wide) / own) <= kLongestSubrow;
}

/// The rows that `group` would have with `member` in it, if it can join.
std::optional<Size> Scheduler::getJoinedRows(const Group &group,
                                             Operation *member,
                                             const Inputs &inputs) const {
  if (group.kind != Group::Kind::Rows || group.leaders.size() >= kMaxMembers ||
      !fusion.mayMix(group.leaders.front(), member))
    return std::nullopt;
  const Size rows = getCommonDivisor(group.rows, getNaturalRows(member));
  bool follows = false, sharesSource = false;
  for (const auto &[input, path] : inputs) {
    const Group *writer = fusion.writers.lookup(input);
    if (writer == &group) {
      if (!rows.divides(path.sharedRows))
        return std::nullopt;
      follows = true;
    }
    for (const Inputs &theirs : llvm::make_second_range(group.memberInputs))
      for (const Value other : llvm::make_first_range(theirs))
        sharesSource |= other == input ||
                        (writer && fusion.writers.lookup(other) == writer);
  }
  const bool sameRows = group.rows == getNaturalRows(member);
  const auto fits = [&](Operation *op) { return fitsRows(op, rows); };
  if ((follows || (sameRows && (sharesSource || rows == 1))) && fits(member) &&
      llvm::all_of(group.leaders, fits))
    return rows;
  return std::nullopt;
}

Group &Scheduler::findRowKernel(Operation *member, const Inputs &inputs,
                                size_t latest) {
  SmallVector<size_t> candidates{latest};
  for (size_t back = 1; back <= std::min(kLookBack, order.size()); ++back)
    candidates.push_back(order.size() - back);
  for (const size_t position : candidates) {
    Group *group = order[position];
    // A kernel that nothing has read yet can wait for the member's inputs.
    if (!group || (position < latest && hasReaders.contains(group)))
      continue;
    if (const std::optional<Size> rows =
            getJoinedRows(*group, member, inputs)) {
      group->rows = *rows;
      if (position < latest)
        append(*group);
      return *group;
    }
  }

  Group &group =
      fusion.groups.emplace_back(Group{.rows = getNaturalRows(member)});
  if (const Group *before = order[latest];
      before && before->kind == Group::Kind::Rows && fusion.options.acrossOps)
    group.notes.push_back(
        "not fused: " + describeSource(member) +
        " needs more than one row of the kernel before it, or has other rows");
  append(group);
  return group;
}

void Scheduler::place(Operation *op) {
  const Value result = op->getResult(0);
  if (Group *writer = fusion.writers.lookup(result))
    return place(*writer);
  if (isa<ConstantOp>(op) && !isElemental(op))
    return;
  Group *group = nullptr;
  if (isa<SortByKeyOp, ChunksOp>(op)) {
    group = &fusion.groups.emplace_back(Group{
        .kind = isa<ChunksOp>(op) ? Group::Kind::Chunks : Group::Kind::Sort,
        .leaders = {op}});
    place(*group);
  } else {
    Inputs inputs = getInputs(op);
    group = &findRowKernel(op, inputs, placeWriters(inputs));
    markEscaping(inputs, group);
    if (fusion.urgent.contains(result))
      hasReaders.insert(group);
    group->leaders.push_back(op);
    group->memberInputs[op] = std::move(inputs);
  }
  for (const Value written : op->getResults())
    fusion.writers[written] = group;
}

SmallVector<Group *> Scheduler::run() {
  for (Operation &op : fusion.block.without_terminator())
    if (fusion.isInMemory(op.getResult(0)) &&
        llvm::none_of(op.getUsers(), llvm::IsaPred<GemmSumOp>))
      place(&op);
  for (const Value result : fusion.block.getTerminator()->getOperands())
    fusion.escaping.insert(stripReshapes(result));
  llvm::erase(order, nullptr);
  return order;
}

SmallVector<Group *> schedule(Fusion &fusion) {
  return Scheduler(fusion).run();
}

} // namespace mlir::gf
