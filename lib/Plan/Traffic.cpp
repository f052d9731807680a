// Counts the elements that a kernel touches. An offset is split into the part
// that its innermost loop varies and the rest:
//
//   x[200 * row + column + 10] if column < 40        200 * row, {10, ..., 49}
//   x[200 * row + column]      if column >= 30       200 * row, {30, ..., 199}
//
// Accesses with the same rest pool their columns, so these read 190 elements of
// each row. Where that cannot be worked out, the count is an upper bound.
#include "lib/Plan/KernelContext.h"

#include "passes/Support/OpProperties.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

#include <map>
#include <set>

namespace mlir::gf {

using plan::SizeExpr;

static Size toSize(SizeAttr size) { return size.getSize(); }
static Size toSize(uint64_t count) { return static_cast<int64_t>(count); }

/// The groups that can have work, which takes a row.
static SizeExpr countLiveGroups(GemmOp op, const KernelContext &context) {
  const SizeExpr groups = context.toExpr(toSize(op.getGroups()));
  return op.getRaggedM() ? min(groups, context.toExpr(toSize(op.getM())))
                         : groups;
}

namespace {

/// A block argument that a kernel template counts up from 0.
struct Loop {
  BlockArgument variable;
  SizeExpr extent;
};

/// What is known of a scalar of a kernel.
struct Scalar {
  /// Equal for the same computation in two sweeps.
  unsigned number = 0;
  /// Those that it depends on, outermost first.
  std::set<unsigned> loops;
  bool dependsOnData = false;
};

/// Distinct elements, and those that gathers fetch.
struct Touched {
  SizeExpr direct, gathered;
};

using Numbers = std::vector<int64_t>;
/// What even an empty list costs, in numbers.
constexpr int64_t kListCost = 64;

class AccessCounter {
public:
  AccessCounter(KernelOp kernel, const KernelContext &context);

  /// `accesses` are loads or stores of one tensor, of `whole` elements.
  Touched count(ArrayRef<Operation *> accesses, const SizeExpr &whole);

private:
  /// Accesses that differ only in their columns.
  struct Pool {
    bool isGathered = false;
    SizeExpr rows = 1;
    Numbers columns;
    /// The columns of those that could not be listed.
    SizeExpr unlisted;
  };

  std::optional<SizeExpr> findExtent(BlockArgument argument) const;
  unsigned assignNumber(std::vector<uintptr_t> key);
  void describeArguments(Block &block, std::set<unsigned> &enclosing);
  void describe(Block &block, const std::set<unsigned> &enclosing);
  void add(AffineMap map, ValueRange indices, Value guard);
  std::optional<Numbers> listColumns(AffineExpr offset, ValueRange indices,
                                     Value guard, unsigned loop);
  bool spend(int64_t count) { return (budget -= count + kListCost) >= 0; }
  std::optional<Numbers> evaluate(Value value, unsigned loop);
  std::optional<Numbers> evaluate(AffineExpr expr, ValueRange indices,
                                  unsigned loop);

  const KernelContext &context;
  std::vector<Loop> loops;
  DenseMap<Value, Scalar> scalars;
  std::map<std::vector<uintptr_t>, unsigned> numbers;
  /// Whether each loop of the kernel is of a kind that `findExtent` knows.
  bool knowsLoops = true;
  /// How many more numbers may be listed. It bounds the time to compile.
  int64_t budget = 1 << 22;

  // For the tensor at hand.
  llvm::MapVector<AffineExpr, Pool> pools;
  DenseSet<std::pair<AffineExpr, unsigned>> seen;
};

} // namespace

AccessCounter::AccessCounter(KernelOp kernel, const KernelContext &context)
    : context(context) {
  for (const BlockArgument tensor : kernel.getBody()->getArguments())
    scalars[tensor].number = assignNumber({tensor.getArgNumber()});
  describe(*kernel.getBody(), {});
}

/// Nothing for an argument that holds data.
std::optional<SizeExpr>
AccessCounter::findExtent(BlockArgument argument) const {
  using Extent = std::optional<SizeExpr>;
  const auto size = [&](auto count) { return context.toExpr(toSize(count)); };
  Region *region = argument.getParentRegion();
  const unsigned place = argument.getArgNumber();
  if (!argument.getType().isIndex())
    return std::nullopt;
  return TypeSwitch<Operation *, Extent>(region->getParentOp())
      .Case<RowsOp, SortOp, ScatterAddOp>(
          [&](auto op) { return size(op.getCount()); })
      .Case<SweepOp, ScanOp>([&](auto op) { return size(op.getExtent()); })
      .Case([&](SelectTopOp op) {
        return region == &op.getValue() ? size(op.getExtent())
                                        : size(op.getK());
      })
      .Case([&](SegmentsOp op) {
        if (region == &op.getOffset())
          return size(op.getCount()) + 1;
        if (place == 1)
          return size(op.getColumns());
        return region == &op.getTerm() ? size(op.getRows())
                                       : size(op.getCount());
      })
      .Case([&](ChainOp op) {
        return size(std::array{op.getBatches(), op.getRepeats(), op.getM(),
                               op.getN()}[place]);
      })
      .Case([&](GemmOp op) {
        if (region == &op.getOffset())
          return size(op.getGroups()) + 1;
        if (region == &op.getFinish())
          return place == 0
                     ? size(op.getM())
                     : ceilDiv(size(op.getN()), size(op.getTileColumns()));
        if (region == &op.getEpilogue() || region == &op.getMaximum())
          return place == 0   ? countLiveGroups(op, context)
                 : place == 1 ? size(op.getM())
                              : size(op.getN());
        const unsigned matrix = region - op.getGathers().data();
        const auto [rows, columns] = op.getStoredShape(matrix);
        if (op.getLayout(matrix).getDecoded() && place == 0)
          return countLiveGroups(op, context);
        return context.toExpr(place == 2 ? columns : rows);
      })
      .Default([](Operation *) { return Extent(); });
}

unsigned AccessCounter::assignNumber(std::vector<uintptr_t> key) {
  return numbers.try_emplace(std::move(key), numbers.size()).first->second;
}

template <typename Handle>
static uintptr_t identify(Handle handle) {
  return reinterpret_cast<uintptr_t>(handle.getAsOpaquePointer());
}

/// Adds the block's loops to `enclosing`.
void AccessCounter::describeArguments(Block &block,
                                      std::set<unsigned> &enclosing) {
  for (const BlockArgument argument : block.getArguments()) {
    const std::optional<SizeExpr> extent = findExtent(argument);
    if (!extent) {
      knowsLoops &= !argument.getType().isIndex();
      scalars[argument] = {assignNumber({identify(argument)}), enclosing, true};
      continue;
    }
    std::vector<uintptr_t> key{enclosing.size()};
    for (const auto &[op, value] : extent->tokens())
      llvm::append_values(key, static_cast<uintptr_t>(op), value);
    const unsigned loop = loops.size();
    loops.push_back({argument, *extent});
    enclosing.insert(loop);
    scalars[argument] = {assignNumber(key), {loop}};
  }
}

void AccessCounter::describe(Block &block,
                             const std::set<unsigned> &enclosing) {
  for (Operation &op : block) {
    for (Region &region : op.getRegions())
      for (Block &inner : region) {
        std::set<unsigned> inside = enclosing;
        describeArguments(inner, inside);
        describe(inner, inside);
      }
    for (const OpResult result : op.getResults()) {
      if (op.getNumRegions() != 0) {
        scalars[result] = {assignNumber({identify(result)}), enclosing, true};
        continue;
      }
      Scalar scalar{.dependsOnData = isa<LoadOp>(op)};
      std::vector<uintptr_t> key{identify(op.getName()),
                                 identify(op.getAttrDictionary()),
                                 identify(result.getType())};
      auto load = dyn_cast<LoadOp>(op);
      for (const Value operand : op.getOperands()) {
        if (load && operand == load.getGuard())
          continue;
        const Scalar &from = scalars[operand];
        key.push_back(from.number);
        scalar.loops.insert(from.loops.begin(), from.loops.end());
        scalar.dependsOnData |= from.dependsOnData;
      }
      scalar.number = assignNumber(key);
      scalars[result] = std::move(scalar);
    }
  }
}

static std::optional<Numbers> combine(std::optional<Numbers> lhs,
                                      const std::optional<Numbers> &rhs,
                                      const auto &operation) {
  if (!lhs || !rhs)
    return std::nullopt;
  for (auto [left, right] : llvm::zip_equal(*lhs, *rhs))
    left = operation(left, right);
  return lhs;
}

/// The value at each turn of a static loop, if it depends on nothing else.
std::optional<Numbers>
AccessCounter::evaluate(AffineExpr expr, ValueRange indices, unsigned loop) {
  const int64_t extent = *loops[loop].extent.asConstant();
  if (!spend(extent))
    return std::nullopt;
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return Numbers(extent, constant.getValue());
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return evaluate(indices[dim.getPosition()], loop);
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return std::nullopt;
  const AffineExprKind kind = expr.getKind();
  // What a guard rules out may overflow.
  const auto apply = [&](uint64_t lhs, uint64_t rhs) -> int64_t {
    if (kind == AffineExprKind::Add)
      return lhs + rhs;
    if (kind == AffineExprKind::Mul)
      return lhs * rhs;
    const int64_t dividend = lhs, divisor = std::max<int64_t>(rhs, 1);
    if (kind == AffineExprKind::Mod)
      return llvm::mod(dividend, divisor);
    return kind == AffineExprKind::FloorDiv
               ? llvm::divideFloorSigned(dividend, divisor)
               : llvm::divideCeilSigned(dividend, divisor);
  };
  std::optional<Numbers> lhs = evaluate(binary.getLHS(), indices, loop);
  return combine(std::move(lhs), evaluate(binary.getRHS(), indices, loop),
                 apply);
}

std::optional<Numbers> AccessCounter::evaluate(Value value, unsigned loop) {
  using Result = std::optional<Numbers>;
  const int64_t extent = *loops[loop].extent.asConstant();
  if (!spend(extent))
    return std::nullopt;
  if (value == loops[loop].variable) {
    const auto turns = llvm::seq(extent);
    return Numbers(turns.begin(), turns.end());
  }
  if (!value.getDefiningOp())
    return std::nullopt;
  return TypeSwitch<Operation *, Result>(value.getDefiningOp())
      .Case([&](arith::ConstantOp op) {
        auto number = dyn_cast<IntegerAttr>(op.getValue());
        return number ? Numbers(extent, number.getValue().getSExtValue())
                      : Result();
      })
      .Case([&](arith::IndexCastOp op) { return evaluate(op.getIn(), loop); })
      .Case([&](IndexOp op) {
        return evaluate(op.getMap().getResult(0), op.getIndices(), loop);
      })
      .Case([&](arith::CmpIOp op) {
        Result lhs = evaluate(op.getLhs(), loop);
        return combine(std::move(lhs), evaluate(op.getRhs(), loop),
                       [&](int64_t left, int64_t right) {
                         return arith::applyCmpPredicate(op.getPredicate(),
                                                         APInt(64, left),
                                                         APInt(64, right));
                       });
      })
      .Default([](Operation *) { return Result(); });
}

/// A part of the guard that depends on more than the loop is taken to hold.
std::optional<Numbers> AccessCounter::listColumns(AffineExpr offset,
                                                  ValueRange indices,
                                                  Value guard, unsigned loop) {
  const std::optional<Numbers> offsets = evaluate(offset, indices, loop);
  if (!offsets)
    return std::nullopt;
  std::optional<Numbers> live = Numbers(offsets->size(), 1);
  llvm::SetVector<Value> conditions;
  if (guard)
    conditions.insert(guard);
  for (size_t i = 0; i < conditions.size(); ++i) {
    if (auto both = conditions[i].getDefiningOp<arith::AndIOp>())
      conditions.insert_range(both.getOperands());
    else if (const auto holds = evaluate(conditions[i], loop))
      live = combine(std::move(live), holds, std::logical_and());
  }
  Numbers columns;
  for (auto [column, isLive] : llvm::zip_equal(*offsets, *live))
    if (isLive)
      columns.push_back(column);
  return columns;
}

static void listSummands(AffineExpr expr, SmallVectorImpl<AffineExpr> &list) {
  if (expr.getKind() != AffineExprKind::Add)
    return list.push_back(expr);
  listSummands(cast<AffineBinaryOpExpr>(expr).getLHS(), list);
  listSummands(cast<AffineBinaryOpExpr>(expr).getRHS(), list);
}

static bool isDecoder(Region &region) {
  auto gemm = dyn_cast<GemmOp>(region.getParentOp());
  return gemm && llvm::any_of(
                     llvm::enumerate(gemm.getGathers()), [&](const auto &each) {
                       return &each.value() == &region &&
                              gemm.getLayout(each.index()).getDecoded();
                     });
}

void AccessCounter::add(AffineMap map, ValueRange indices, Value guard) {
  const AffineExpr offset = map.getResult(0);
  const auto byNumber = llvm::map_to_vector(indices, [&](Value index) {
    return getAffineSymbolExpr(scalars[index].number, map.getContext());
  });
  const auto findLoops = [&](AffineExpr expr) {
    std::set<unsigned> found;
    for (auto [place, index] : llvm::enumerate(indices))
      if (expr.isFunctionOfDim(place))
        found.insert(scalars[index].loops.begin(), scalars[index].loops.end());
    return found;
  };
  std::set<unsigned> outerLoops = findLoops(offset);
  AffineExpr outer = offset, inner = getAffineConstantExpr(0, map.getContext());
  std::optional<unsigned> loop;
  if (!outerLoops.empty() && loops[*outerLoops.rbegin()].extent.asConstant()) {
    loop = *outerLoops.rbegin();
    outerLoops.erase(*loop);
    SmallVector<AffineExpr> summands;
    listSummands(offset, summands);
    outer = inner;
    for (const AffineExpr summand : summands) {
      const bool isInner = isa<AffineConstantExpr>(summand) ||
                           findLoops(summand).contains(*loop);
      AffineExpr &part = isInner ? inner : outer;
      part = part + summand;
    }
  }

  const AffineExpr name = offset.replaceDims(byNumber);
  if (!seen.insert({name, guard ? scalars[guard].number + 1 : 0}).second)
    return;
  // The columns are the same in each row only if no summand mixes the two.
  const std::optional<Numbers> columns =
      loop ? listColumns(inner, indices, guard, *loop) : std::nullopt;
  Pool &pool = pools[columns ? outer.replaceDims(byNumber) : name];
  // A decoder's table stays in a cache.
  const bool isDecoding =
      !indices.empty() && isDecoder(*indices.front().getParentRegion());
  pool.isGathered = !isDecoding && llvm::any_of(indices, [&](Value index) {
    return scalars[index].dependsOnData;
  });
  pool.rows = 1;
  for (const unsigned each : outerLoops)
    pool.rows = pool.rows * loops[each].extent;
  if (columns)
    llvm::append_range(pool.columns, *columns);
  else if (loop)
    pool.unlisted = loops[*loop].extent;
  else
    pool.columns.push_back(0);
}

Touched AccessCounter::count(ArrayRef<Operation *> accesses,
                             const SizeExpr &whole) {
  if (!knowsLoops)
    return {.direct = accesses.empty() ? 0 : whole};
  pools.clear();
  seen.clear();
  for (Operation *access : accesses) {
    if (auto load = dyn_cast<LoadOp>(access))
      add(load.getMap(), load.getIndices(), load.getGuard());
    else if (auto store = dyn_cast<StoreOp>(access))
      add(store.getMap(), store.getIndices(), Value());
  }
  Touched touched;
  for (Pool &pool : llvm::make_second_range(pools)) {
    llvm::sort(pool.columns);
    const int64_t distinct = llvm::unique(pool.columns) - pool.columns.begin();
    SizeExpr &total = pool.isGathered ? touched.gathered : touched.direct;
    total = total + pool.rows * (pool.unlisted + distinct);
  }
  return touched;
}

/// The memory behind an input of a kernel, which two inputs may share.
static Value getMemory(Value input) {
  const auto argument = cast<BlockArgument>(input);
  return stripReshapes(
      argument.getOwner()->getParentOp()->getOperand(argument.getArgNumber()));
}

static SizeExpr countWhole(Value tensor, const KernelContext &context) {
  return context.toExpr(getNumElements(tensor));
}

/// What a GEMM reads as its matrices, from each tensor.
static llvm::MapVector<Value, Touched>
countMatrices(GemmOp op, const KernelContext &context) {
  llvm::MapVector<Value, Touched> touched;
  for (auto [number, matrix] : llvm::enumerate(op.getMatrices())) {
    const LayoutAttr layout = op.getLayout(number);
    if (layout.getDecoded())
      continue;
    const auto [rows, columns] = op.getStoredShape(number);
    SizeExpr elements = context.toExpr(rows * columns);
    if (op.getRaggedM() && number % op.getMatricesPerTerm() != 0)
      elements = elements * countLiveGroups(op, context);
    Touched &of = touched[getMemory(matrix)];
    if (layout.getGathered())
      of.gathered = of.gathered + elements;
    else
      of.direct = min(of.direct + elements, countWhole(matrix, context));
  }
  return touched;
}

plan::LaunchInfo countScalarTraffic(KernelOp kernel,
                                    const KernelContext &context) {
  AccessCounter counter(kernel, context);
  llvm::MapVector<Value, SmallVector<Operation *>> loads, stores;
  kernel.walk([&](Operation *op) {
    if (auto store = dyn_cast<StoreOp>(op))
      stores[store.getTensor()].push_back(op);
    // A result that is read back is no operand.
    else if (auto load = dyn_cast<LoadOp>(op);
             load && cast<BlockArgument>(load.getTensor()).getArgNumber() <
                         kernel.getNumOperands())
      loads[getMemory(load.getTensor())].push_back(op);
  });
  llvm::MapVector<Value, Touched> matrices;
  if (auto gemm = dyn_cast<GemmOp>(kernel.getTemplate()))
    matrices = countMatrices(gemm, context);

  plan::LaunchInfo info;
  for (const auto &[tensor, accesses] : loads) {
    SizeExpr left = countWhole(tensor, context);
    const auto [direct, gathered] = counter.count(accesses, left);
    if (matrices.contains(tensor))
      left = left + matrices[tensor].direct * -1;
    info.bytesRead = info.bytesRead +
                     (min(direct, left) + gathered) * getElementBytes(tensor);
  }
  for (const auto &[tensor, accesses] : stores) {
    const SizeExpr whole = countWhole(tensor, context);
    const auto [direct, scattered] = counter.count(accesses, whole);
    info.bytesWritten = info.bytesWritten + min(direct + scattered, whole) *
                                                getElementBytes(tensor);
  }
  return info;
}

plan::LaunchInfo countGemmCost(GemmOp op, const KernelContext &context) {
  plan::LaunchInfo cost;
  for (const auto &[tensor, touched] : countMatrices(op, context))
    cost.bytesRead = cost.bytesRead + (touched.direct + touched.gathered) *
                                          getElementBytes(tensor);
  const SizeExpr flopsPerK = context.toExpr(toSize(op.getM())) *
                             context.toExpr(toSize(op.getN())) *
                             context.toExpr(toSize(2 * op.getParts()));
  for (const SizeAttr k : op.getKs().getAsRange<SizeAttr>())
    cost.matmulFlops = cost.matmulFlops + flopsPerK * context.toExpr(toSize(k));
  return cost;
}

/// Twice the positions with `column > row + reach`, among `rows` by `columns`.
static SizeExpr countTwiceBeyond(const SizeExpr &rows, const SizeExpr &columns,
                                 const SizeExpr &reach) {
  const SizeExpr side = max(columns + reach * -1 + -1, 0);
  const SizeExpr cut = max(side + rows * -1, 0);
  return side * (side + 1) + cut * (cut + 1) * -1;
}

plan::LaunchInfo countChainCost(ChainOp op, const KernelContext &context) {
  const auto size = [&](SizeAttr each) {
    return context.toExpr(each.getSize());
  };
  const SizeExpr m = size(op.getM()), n = size(op.getN());
  const SizeExpr pairs = size(op.getBatches()) * size(op.getRepeats());
  const OperandRange starts = op.getStart().front().back().getOperands();
  llvm::MapVector<Value, SizeExpr> read;
  DenseSet<std::pair<Value, Value>> seen;
  int64_t widths = 0;
  for (auto [number, matrix] : llvm::enumerate(op.getMatrices())) {
    const bool isLeft =
        number < size_t{2} * op.getNumScores() && number % 2 == 0;
    const int64_t width = op.getWidths()[number];
    widths += isLeft ? 0 : width;
    if (seen.insert({getMemory(matrix), starts[number]}).second) {
      SizeExpr &elements = read[getMemory(matrix)];
      elements = elements + pairs * (isLeft ? m : n) * width;
    }
  }

  plan::LaunchInfo cost;
  for (const auto &[tensor, elements] : read)
    cost.bytesRead =
        cost.bytesRead +
        min(elements, countWhole(tensor, context)) * getElementBytes(tensor);
  for (const Value tensor :
       op->getOperands().drop_front(op.getMatrices().size()))
    cost.bytesWritten = cost.bytesWritten +
                        countWhole(tensor, context) * getElementBytes(tensor);
  SizeExpr twiceArea = m * n * 2;
  if (op.getAfter())
    twiceArea =
        twiceArea + countTwiceBeyond(m, n, size(op.getAfterAttr())) * -1;
  if (op.getBefore())
    twiceArea =
        twiceArea + countTwiceBeyond(n, m, size(op.getBeforeAttr())) * -1;
  cost.matmulFlops = pairs * twiceArea * widths;
  return cost;
}

} // namespace mlir::gf
