// Builds a row kernel. Its members fall into levels: those of one level share
// sweeps, and see the totals and the stores of the levels before.
#include "passes/Fusion/BuildKernels.h"
#include "passes/Support/Sources.h"

namespace mlir::gf {

namespace {

/// A member's share of a sweep.
struct Task {
  Operation *member;
  Pieces pieces;      ///< For an elemental member.
  int64_t subrow = 0; ///< For a reduction.
};

class RowKernelBuilder {
public:
  RowKernelBuilder(const Fusion &fusion, const Group &group, OpBuilder &outer)
      : fusion(fusion), group(group), context(outer.getContext()),
        outputs(assignLevels()),
        k(
            outer, group.leaders.front()->getLoc(), outputs.getArrayRef(), {},
            [this](Value value) { return isLoaded(value); }, &fusion.pitches) {}

  BuiltKernel build();

private:
  int64_t countSubrows(Operation *member) const {
    return (getNaturalRows(member) / group.rows).factor;
  }
  bool isRowTotal(Operation *member) const {
    return !isElemental(member) && getReducer(member) &&
           countSubrows(member) == 1;
  }
  bool isLoaded(Value value) const {
    return fusion.isInMemory(value) &&
           (fusion.writers.lookup(value) != &group || written.contains(value));
  }
  llvm::SetVector<Value> assignLevels();
  void buildLevel(int level, AffineExpr row);
  int64_t countUnaligned(Size extent, ArrayRef<Task> tasks) const;
  void buildSweep(Size extent, int64_t first, Size count, ArrayRef<Task> tasks,
                  AffineExpr row);
  void noteInputsByRow(KernelOp kernel) const;
  void buildTopK(TopKOp op, AffineExpr row);
  void buildScatter(ScatterAlongOp op, AffineExpr row);
  template <class Body>
  SweepOp createSweep(Size extent, ArrayRef<Attribute> reducers, Body body);

  const Fusion &fusion;
  const Group &group;
  MLIRContext *context;
  DenseMap<Operation *, int> levels;
  /// The levels that load what an earlier one stored.
  DenseSet<int> reloading;
  llvm::SetVector<Value> outputs;
  /// The outputs that earlier levels have stored.
  DenseSet<Value> written;
  /// The totals of the current level that go to memory.
  SmallVector<std::tuple<Value, AffineExpr, Value>> totalStores;
  KernelBuilder k;
};

} // namespace

/// If `value` is, position by position, a function of equal pieces that are
/// joined along the last axis: those, so that they can share their work.
static Pieces findPieces(const Fusion &fusion, Value value) {
  llvm::SetVector<Operation *> ops;
  ops.insert(value.getDefiningOp());
  for (size_t i = 0; i < ops.size(); ++i) {
    Operation *op = ops[i];
    if (auto concat = dyn_cast<ConcatOp>(op);
        concat && concat.getAxis() == getRank(value) - 1 &&
        getRank(value) > 1 && op->getNumOperands() <= kMaxPieces &&
        llvm::all_equal(op->getOperandTypes()))
      return {op->getNumOperands(), concat.getInterleaved()};
    for (OpOperand &use : op->getOpOperands())
      if (isSamePosition(use) && !fusion.isInMemory(use.get()) &&
          getSizes(use.get()) == getSizes(value))
        ops.insert(use.get().getDefiningOp());
  }
  return {};
}

/// Gives the values that have to be stored.
llvm::SetVector<Value> RowKernelBuilder::assignLevels() {
  llvm::SetVector<Value> stored;
  for (Operation *member : group.leaders) {
    auto inside = llvm::make_filter_range(
        group.memberInputs.at(member), [&](const auto &input) {
          return fusion.writers.lookup(input.first) == &group;
        });
    int level = 0;
    for (const auto &[input, path] : inside) {
      Operation *writer = input.getDefiningOp();
      const bool sharesSweep = isElemental(writer) && path.samePosition;
      level = std::max(level, levels.at(writer) + (sharesSweep ? 0 : 1));
    }
    levels[member] = level;
    for (const Value input : llvm::make_first_range(inside)) {
      Operation *writer = input.getDefiningOp();
      if (levels.at(writer) < level && !isRowTotal(writer)) {
        stored.insert(input);
        reloading.insert(level);
      }
    }
    for (const Value result : member->getResults())
      if (fusion.escaping.contains(result))
        stored.insert(result);
  }
  return stored;
}

template <class Body>
SweepOp RowKernelBuilder::createSweep(Size extent, ArrayRef<Attribute> reducers,
                                      Body body) {
  SmallVector<Type> totals;
  for (const Attribute reducer : reducers)
    totals.append(getNumTotals(cast<ReducerAttr>(reducer).getValue()),
                  Float32Type::get(context));
  auto sweep = k.create<SweepOp>(totals, SizeAttr::get(context, extent),
                                 ArrayAttr::get(context, reducers));
  k.buildRegion(sweep.getRegion(), extent, {},
                [&](ArrayRef<AffineExpr> at, Block &) { return body(at[0]); });
  return sweep;
}

/// The last columns of padded rows get a sweep of their own, so that the others
/// can be moved 16 bytes at a time.
int64_t RowKernelBuilder::countUnaligned(Size extent,
                                         ArrayRef<Task> tasks) const {
  const bool storesPaddedRows = llvm::all_of(tasks, [&](const Task &task) {
    const Value value = task.member->getResult(0);
    return fusion.pitches.contains(value) && extent == getNumColumns(value);
  });
  return storesPaddedRows ? extent.factor % kAlignedColumns : 0;
}

/// Sweeps `count` of the tasks' `extent` columns, from `first`.
void RowKernelBuilder::buildSweep(Size extent, int64_t first, Size count,
                                  ArrayRef<Task> tasks, AffineExpr row) {
  const auto getSubrow = [&](const Task &task) {
    return row * countSubrows(task.member) + task.subrow;
  };
  auto reductions = llvm::make_filter_range(
      tasks, [](const Task &task) { return !isElemental(task.member); });
  SmallVector<Attribute> reducers;
  for (const Task &task : reductions)
    reducers.push_back(ReducerAttr::get(context, *getReducer(task.member)));

  SweepOp sweep = createSweep(count, reducers, [&](AffineExpr place) {
    const AffineExpr column = place + first;
    SmallVector<Value> terms;
    // Only a kernel of one row has a dynamic extent.
    for (const Task &task : reductions)
      terms.push_back(k.element(task.member->getOperand(0),
                                getSubrow(task) * extent.factor + column));
    SmallVector<std::pair<Value, Pieces>> stores;
    for (const Task &task : tasks)
      if (isElemental(task.member))
        stores.emplace_back(task.member->getResult(0), task.pieces);
    buildStores(k, stores, row, column, extent.factor,
                [&](Value value) { return outputs.contains(value); });
    return terms;
  });

  auto total = sweep.getTotals().begin();
  for (const Task &task : reductions) {
    for (const Value result : task.member->getResults()) {
      const Value scalar = k.round(*total++, getElementType(result));
      if (isRowTotal(task.member))
        k.rowTotals[result] = scalar;
      if (outputs.contains(result))
        totalStores.emplace_back(result, getSubrow(task), scalar);
    }
  }
}

void RowKernelBuilder::buildTopK(TopKOp op, AffineExpr row) {
  const int64_t extent = getNumColumns(op.getX());
  for (int64_t subrow = 0; subrow < countSubrows(op); ++subrow) {
    const AffineExpr own = row * countSubrows(op) + subrow;
    auto select = k.create<SelectTopOp>(op.getK(), extent);
    k.buildRegion(select.getValue(), Size(extent), {},
                  [&](ArrayRef<AffineExpr> at, Block &) -> SmallVector<Value> {
                    return {k.element(op.getX(), own * extent + at[0])};
                  });
    k.buildRegion(select.getEmit(), Size(op.getK()),
                  {Float32Type::get(context), IntegerType::get(context, 32)},
                  [&](ArrayRef<AffineExpr> at, Block &block) {
                    for (auto [result, scalar] :
                         llvm::zip_equal(op->getResults(),
                                         block.getArguments().drop_front()))
                      if (outputs.contains(result))
                        k.store(result, own * op.getK() + at[0], scalar);
                    return SmallVector<Value>();
                  });
  }
}

void RowKernelBuilder::buildScatter(ScatterAlongOp op, AffineExpr row) {
  const int64_t subrows = countSubrows(op);
  const int64_t width = getNumColumns(op);
  const int64_t count = getNumColumns(op.getX());
  createSweep(subrows * width, {}, [&](AffineExpr column) {
    k.store(op, row * (subrows * width) + column,
            k.constant(0, Float32Type::get(context)));
    return SmallVector<Value>();
  });
  k.create<SyncOp>();
  for (int64_t subrow = 0; subrow < subrows; ++subrow) {
    const AffineExpr own = row * subrows + subrow;
    const Value first = k.toInteger(own * width, IntegerType::get(context, 64));
    auto scatter = k.create<ScatterAddOp>(count, k.getTensor(op), first);
    k.buildRegion(scatter.getRegion(), Size(count), {},
                  [&](ArrayRef<AffineExpr> at, Block &) -> SmallVector<Value> {
                    return {k.element(op.getIndex(), own * count + at[0]),
                            k.element(op.getX(), own * count + at[0])};
                  });
  }
}

void RowKernelBuilder::buildLevel(int level, AffineExpr row) {
  if (reloading.contains(level))
    k.create<SyncOp>();
  llvm::MapVector<std::pair<Attribute, int64_t>, SmallVector<Task>> sweeps;
  const auto addTask = [&](Size extent, Task task) {
    sweeps[{SizeAttr::get(context, extent), task.subrow}].push_back(task);
  };
  auto members = llvm::make_filter_range(
      group.leaders, [&](Operation *op) { return levels.at(op) == level; });
  for (Operation *member : members) {
    if (auto topK = dyn_cast<TopKOp>(member)) {
      buildTopK(topK, row);
    } else if (auto scatter = dyn_cast<ScatterAlongOp>(member)) {
      buildScatter(scatter, row);
    } else if (isElemental(member)) {
      const Value value = member->getResult(0);
      const Pieces pieces =
          countSubrows(member) == 1 ? findPieces(fusion, value) : Pieces{};
      addTask(getNumElements(value) / group.rows / pieces.count,
              {member, pieces});
    } else {
      for (int64_t subrow = 0; subrow < countSubrows(member); ++subrow)
        addTask(getNumElements(member->getOperand(0)) / getNaturalRows(member),
                {.member = member, .subrow = subrow});
    }
  }
  for (const auto &[key, tasks] : sweeps) {
    const Size extent = cast<SizeAttr>(key.first).getSize();
    const int64_t tail = countUnaligned(extent, tasks);
    buildSweep(extent, 0, {extent.factor - tail, extent.symbol}, tasks, row);
    if (tail != 0)
      buildSweep(extent, extent.factor - tail, tail, tasks, row);
  }

  if (!totalStores.empty())
    createSweep(1, {}, [&](AffineExpr) {
      for (auto [value, offset, scalar] : std::exchange(totalStores, {}))
        k.store(value, offset, scalar);
      return SmallVector<Value>();
    });
  for (Operation *member : members)
    for (const Value result : member->getResults())
      if (outputs.contains(result))
        written.insert(result);
}

/// Tells memory planning of the inputs that a result might take the place of,
/// though the kernel reads them elsewhere than where it writes.
void RowKernelBuilder::noteInputsByRow(KernelOp kernel) const {
  SmallVector<int32_t> numbers;
  for (OpOperand &use : kernel->getOpOperands()) {
    const auto isByRow = [&](const Inputs &inputs) {
      const auto *found = inputs.find(use.get());
      return found == inputs.end() ||
             group.rows.divides(found->second.sharedRows);
    };
    const auto isAsLarge = [&](Value output) {
      return getNumElements(output) == getNumElements(use.get());
    };
    if (!kernel.getBody()->getArgument(use.getOperandNumber()).hasOneUse() &&
        llvm::any_of(outputs, isAsLarge) &&
        llvm::all_of(llvm::make_second_range(group.memberInputs), isByRow))
      numbers.push_back(static_cast<int32_t>(use.getOperandNumber()));
  }
  if (!numbers.empty())
    kernel.setByRow(numbers);
}

BuiltKernel RowKernelBuilder::build() {
  auto rows = k.create<RowsOp>(SizeAttr::get(context, group.rows));
  k.buildRegion(
      rows.getRegion(), group.rows, {}, [&](ArrayRef<AffineExpr> at, Block &) {
        const int last = *llvm::max_element(llvm::make_second_range(levels));
        for (int level = 0; level <= last && group.rows != 0; ++level)
          buildLevel(level, at[0]);
        return SmallVector<Value>();
      });
  SmallVector<std::string> notes = group.notes;
  for (const Value output : outputs)
    if (fusion.reasons.contains(output) && fusion.escaping.contains(output))
      notes.push_back("stores a value of " +
                      describeSource(output.getDefiningOp()) + ": " +
                      fusion.reasons.at(output));
  const KernelOp kernel = k.finish("rows", group.leaders, notes);
  noteInputsByRow(kernel);
  return {kernel, outputs.takeVector()};
}

BuiltKernel buildRowKernel(const Fusion &fusion, const Group &group,
                           OpBuilder &builder) {
  return RowKernelBuilder(fusion, group, builder).build();
}

} // namespace mlir::gf
