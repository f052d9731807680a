// Builds a row kernel. Its members fall into levels: those of one level share
// sweeps, and see the totals and the stores of the levels before.
#include "passes/Fusion/Kernels/Templates.h"
#include "passes/Fusion/Rows.h"

namespace mlir::gf {

namespace {

/// The members, in order, and what each loads.
using MemberLoads = llvm::MapVector<Operation *, Loads>;

/// A member's share of a sweep.
struct Task {
  Operation *member;
  Pieces pieces;      ///< For a store.
  int64_t subrow = 0; ///< For a reduction.
};

class RowKernelBuilder {
public:
  RowKernelBuilder(FusionOp fusion, MemberLoads loads, const Pitches &pitches)
      : fusion(fusion), context(fusion.getContext()),
        rows(fusion.getRowsAttr().getSize()), loads(std::move(loads)),
        members(llvm::make_first_range(this->loads)), pitches(pitches),
        outputs(assignLevels()),
        k(
            fusion, outputs.getArrayRef(), {},
            [this](Value value) { return isLoaded(value); }, pitches) {}

  FailureOr<BuiltKernel> build();

private:
  int64_t countSubrows(Operation *member) const {
    return getNaturalRows(member).getStaticRatio(rows).value_or(0);
  }
  bool isRowTotal(Operation *member) const {
    return hasReducer(member) && countSubrows(member) == 1;
  }
  bool isOwn(Value value) const {
    return value.getParentBlock()->getParentOp() == fusion;
  }
  bool isLoaded(Value value) const {
    return isInMemory(value) && (!isOwn(value) || written.contains(value));
  }
  llvm::SetVector<Value> assignLevels();
  void buildLevel(int level, const Index &row);
  int64_t countUnaligned(const Size &extent, ArrayRef<Task> tasks) const;
  void buildSweep(const Size &extent, int64_t first, const Size &count,
                  ArrayRef<Task> tasks, const Index &row);
  void noteInputsByRow(KernelOp kernel) const;
  void buildScan(CumsumOp op, const Index &row);
  void buildTopK(TopKOp op, const Index &row);
  void buildScatter(ScatterAlongOp op, const Index &row);
  template <class Body>
  SweepOp createSweep(const Size &extent, ArrayRef<Attribute> reducers,
                      Body body);

  FusionOp fusion;
  MLIRContext *context;
  const Size rows;
  const MemberLoads loads;
  const SmallVector<Operation *> members;
  const Pitches &pitches;
  DenseMap<Operation *, int> levels;
  /// The levels that load what an earlier one stored.
  DenseSet<int> reloading;
  llvm::SetVector<Value> outputs;
  /// The outputs that earlier levels have stored.
  DenseSet<Value> written;
  /// The totals of the current level that go to memory.
  SmallVector<std::tuple<Value, Index, Value>> totalStores;
  KernelBuilder k;
};

} // namespace

/// If `value` is, position by position, a function of equal pieces that are
/// joined along the last axis: those, so that they can share their work.
static Pieces findPieces(Value value) {
  llvm::SetVector<Operation *> ops;
  ops.insert(value.getDefiningOp());
  for (size_t i = 0; i < ops.size(); ++i) {
    Operation *op = ops[i];
    if (const std::optional<Pieces> pieces = matchJoinedPieces(op);
        pieces && getRank(value) > 1)
      return *pieces;
    for (OpOperand &use : op->getOpOperands())
      if (isSamePosition(use) && !isInMemory(use.get()) &&
          getSizes(use.get()) == getSizes(value))
        ops.insert(use.get().getDefiningOp());
  }
  return {};
}

/// Gives the values that have to be stored.
llvm::SetVector<Value> RowKernelBuilder::assignLevels() {
  llvm::SetVector<Value> stored;
  for (Operation *member : members) {
    auto inside = llvm::make_filter_range(
        loads.find(member)->second,
        [&](const auto &input) { return isOwn(input.first); });
    int level = 0;
    for (const auto &[input, path] : inside) {
      Operation *writer = input.getDefiningOp();
      const bool sharesSweep = isa<MaterializeOp>(writer) && path.samePosition;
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
      if (llvm::is_contained(fusion.getYielded(), result))
        stored.insert(result);
  }
  return stored;
}

template <class Body>
SweepOp RowKernelBuilder::createSweep(const Size &extent,
                                      ArrayRef<Attribute> reducers, Body body) {
  SmallVector<Type> totals;
  for (const Attribute reducer : reducers)
    totals.append(cast<ReducerAttr>(reducer).getNumTotals(),
                  Float32Type::get(context));
  auto sweep = k.create<SweepOp>(totals, k.getSizeAttr(extent),
                                 ArrayAttr::get(context, reducers));
  k.buildRegion(sweep.getRegion(), extent, {},
                [&](ArrayRef<Index> at, Block &) { return body(at[0]); });
  return sweep;
}

/// The last columns of padded rows get a sweep of their own, so that the others
/// can be moved 16 bytes at a time.
int64_t RowKernelBuilder::countUnaligned(const Size &extent,
                                         ArrayRef<Task> tasks) const {
  const bool storesPaddedRows = llvm::all_of(tasks, [&](const Task &task) {
    const Value value = task.member->getResult(0);
    return pitches.contains(value) && extent == getNumColumns(value);
  });
  return storesPaddedRows ? extent.getStatic() % kAlignedColumns : 0;
}

/// Sweeps `count` of the tasks' `extent` columns, from `first`.
void RowKernelBuilder::buildSweep(const Size &extent, int64_t first,
                                  const Size &count, ArrayRef<Task> tasks,
                                  const Index &row) {
  const auto getSubrow = [&](const Task &task) {
    return row * countSubrows(task.member) + task.subrow;
  };
  auto reductions = llvm::make_filter_range(
      tasks, [](const Task &task) { return hasReducer(task.member); });
  SmallVector<Attribute> reducers;
  for (const Task &task : reductions)
    reducers.push_back(ReducerAttr::of(task.member));

  SweepOp sweep = createSweep(count, reducers, [&](const Index &place) {
    const Index column = place + first;
    SmallVector<Value> terms;

    for (const Task &task : reductions)
      terms.push_back(k.elementAt(task.member->getOperand(0),
                                  getSubrow(task) * extent + column));
    SmallVector<std::pair<Value, Pieces>> stores;
    for (const Task &task : tasks)
      if (isa<MaterializeOp>(task.member))
        stores.emplace_back(task.member->getResult(0), task.pieces);
    buildStores(k, stores, row, column, extent,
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

void RowKernelBuilder::buildScan(CumsumOp op, const Index &row) {
  const Size extent = getSize(op.getX(), op.getAxis());
  const Size inner = getNumElements(
      ArrayRef(getSizes(op.getX())).drop_front(op.getAxis() + 1));
  for (int64_t subrow = 0; subrow < countSubrows(op); ++subrow) {
    const auto [before, after] =
        k.split(row * countSubrows(op) + subrow, inner);
    const auto locate = [&](const Index &column) {
      return (before * extent + column) * inner + after;
    };
    auto scan = k.create<ScanOp>(k.getSizeAttr(extent), op.getReverse(),
                                 hasStridedRows(op));
    k.buildRegion(scan.getTerm(), extent, {},
                  [&](ArrayRef<Index> at, Block &) -> SmallVector<Value> {
                    return {k.elementAt(op.getX(), locate(at[0]))};
                  });
    k.buildRegion(scan.getEmit(), extent, getScalarType(getElementType(op)),
                  [&](ArrayRef<Index> at, Block &block) {
                    if (outputs.contains(op))
                      k.store(op, locate(at[0]), block.getArgument(1));
                    return SmallVector<Value>();
                  });
  }
}

void RowKernelBuilder::buildTopK(TopKOp op, const Index &row) {
  const Size extent = getSize(op.getX(), -1);
  for (int64_t subrow = 0; subrow < countSubrows(op); ++subrow) {
    const Index own = row * countSubrows(op) + subrow;
    auto select = k.create<SelectTopOp>(op.getK(), k.getSizeAttr(extent));
    k.buildRegion(select.getValue(), extent, {},
                  [&](ArrayRef<Index> at, Block &) -> SmallVector<Value> {
                    return {k.elementAt(op.getX(), own * extent + at[0])};
                  });
    k.buildRegion(select.getEmit(), Size(op.getK()),
                  {Float32Type::get(context), IntegerType::get(context, 32)},
                  [&](ArrayRef<Index> at, Block &block) {
                    for (auto [result, scalar] :
                         llvm::zip_equal(op->getResults(),
                                         block.getArguments().drop_front()))
                      if (outputs.contains(result))
                        k.store(result, own * op.getK() + at[0], scalar);
                    return SmallVector<Value>();
                  });
  }
}

void RowKernelBuilder::buildScatter(ScatterAlongOp op, const Index &row) {
  const int64_t subrows = countSubrows(op);
  const Size width = getSize(op.getResult(), -1),
             count = getSize(op.getX(), -1);
  createSweep(subrows * width, {}, [&](const Index &column) {
    k.store(op, row * (subrows * width) + column,
            k.constant(0, Float32Type::get(context)));
    return SmallVector<Value>();
  });
  k.create<SyncOp>();
  for (int64_t subrow = 0; subrow < subrows; ++subrow) {
    const Index own = row * subrows + subrow;
    const Value first = k.toInteger(own * width, IntegerType::get(context, 64));
    auto scatter =
        k.create<ScatterAddOp>(k.getSizeAttr(count), k.getTensor(op), first);
    k.buildRegion(scatter.getRegion(), count, {},
                  [&](ArrayRef<Index> at, Block &) -> SmallVector<Value> {
                    return {k.elementAt(op.getIndex(), own * count + at[0]),
                            k.elementAt(op.getX(), own * count + at[0])};
                  });
  }
}

void RowKernelBuilder::buildLevel(int level, const Index &row) {
  if (reloading.contains(level))
    k.create<SyncOp>();
  llvm::MapVector<std::pair<Attribute, int64_t>, SmallVector<Task>> sweeps;
  const auto addTask = [&](const Size &extent, Task task) {
    sweeps[{k.getSizeAttr(extent), task.subrow}].push_back(task);
  };
  auto current = llvm::make_filter_range(
      members, [&](Operation *op) { return levels.at(op) == level; });
  for (Operation *member : current) {
    if (auto topK = dyn_cast<TopKOp>(member)) {
      buildTopK(topK, row);
    } else if (auto scan = dyn_cast<CumsumOp>(member)) {
      buildScan(scan, row);
    } else if (auto scatter = dyn_cast<ScatterAlongOp>(member)) {
      buildScatter(scatter, row);
    } else if (isa<MaterializeOp>(member)) {
      const Value value = member->getResult(0);
      const Pieces pieces =
          countSubrows(member) == 1 ? findPieces(value) : Pieces{};
      addTask(getNumElements(value) / rows / pieces.count, {member, pieces});
    } else {
      for (int64_t subrow = 0; subrow < countSubrows(member); ++subrow)
        addTask(getNumElements(member->getOperand(0)) / getNaturalRows(member),
                {.member = member, .subrow = subrow});
    }
  }
  for (const auto &[key, tasks] : sweeps) {
    const Size extent = cast<SizeAttr>(key.first).getSize();
    const int64_t tail = countUnaligned(extent, tasks);
    buildSweep(extent, 0, extent - tail, tasks, row);
    if (tail != 0)
      buildSweep(extent, extent.getStatic() - tail, tail, tasks, row);
  }

  if (!totalStores.empty())
    createSweep(1, {}, [&](const Index &) {
      for (const auto &[value, offset, scalar] : std::exchange(totalStores, {}))
        k.store(value, offset, scalar);
      return SmallVector<Value>();
    });
  for (Operation *member : current)
    for (const Value result : member->getResults())
      if (outputs.contains(result))
        written.insert(result);
}

/// Tells memory planning of the inputs that a result might take the place of,
/// though the kernel reads them elsewhere than where it writes.
void RowKernelBuilder::noteInputsByRow(KernelOp kernel) const {
  SmallVector<int32_t> numbers;
  for (OpOperand &use : kernel->getOpOperands()) {
    const auto isByRow = [&](const Loads &inputs) {
      const auto *found = inputs.find(use.get());
      return found == inputs.end() || rows.divides(found->second.sharedRows);
    };
    const auto isAsLarge = [&](Value output) {
      return getNumElements(output) == getNumElements(use.get());
    };
    if (!kernel.getBody()->getArgument(use.getOperandNumber()).hasOneUse() &&
        llvm::any_of(outputs, isAsLarge) &&
        llvm::all_of(llvm::make_second_range(loads), isByRow))
      numbers.push_back(static_cast<int32_t>(use.getOperandNumber()));
  }
  if (!numbers.empty())
    kernel.setByRow(numbers);
}

FailureOr<BuiltKernel> RowKernelBuilder::build() {
  auto op = k.create<RowsOp>(k.getSizeAttr(rows));
  k.buildRegion(op.getRegion(), rows, {}, [&](ArrayRef<Index> at, Block &) {
    const int last = *llvm::max_element(llvm::make_second_range(levels));
    for (int level = 0; level <= last && rows != 0; ++level)
      buildLevel(level, at[0]);
    return SmallVector<Value>();
  });
  SmallVector<Attribute> notes;
  if (const ArrayAttr given = fusion.getNotesAttr())
    llvm::append_range(notes, given);
  for (const Value output : fusion.getYielded())
    if (auto store = output.getDefiningOp<MaterializeOp>();
        store && store.getReason())
      notes.push_back(makeNote(
          "stores a value of {}: " + store.getReasonAttr().strref(), store));
  for (Operation *member : members)
    k.addSource(member);
  const std::optional<KernelOp> kernel = k.finish("rows", notes);
  if (!kernel)
    return failure();
  noteInputsByRow(*kernel);
  return BuiltKernel{*kernel, outputs.takeVector()};
}

FailureOr<BuiltKernel> buildRowKernel(FusionOp fusion, const Pitches &pitches) {
  const Size &rows = fusion.getRowsAttr().getSize();
  MemberLoads loads;
  for (Operation &op : fusion.getBody()->without_terminator()) {
    if (isElemental(&op))
      continue;
    const auto needsOtherRows = [&](const auto &load) {
      return Value(load.first).getParentBlock() == fusion.getBody() &&
             !rows.divides(load.second.sharedRows);
    };
    const auto isAlone = [&] {
      return llvm::hasSingleElement(llvm::make_filter_range(
          fusion.getBody()->without_terminator(),
          [](Operation &each) { return !isElemental(&each); }));
    };
    if (!isRowMember(&op) || !fitsRows(&op, rows) ||
        (hasStridedRows(&op) && !isAlone()) ||
        llvm::any_of(loads[&op] = findLoads(&op), needsOtherRows))
      return op.emitOpError(
          "cannot be computed one of its fusion's rows at a time");
  }
  if (loads.empty() || !llvm::all_of(fusion.getYielded(), isInMemory))
    return fusion.emitOpError(
        "expects to yield only what it materializes, and row reductions");
  return RowKernelBuilder(fusion, std::move(loads), pitches).build();
}

} // namespace mlir::gf
