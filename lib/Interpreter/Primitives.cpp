// Each primitive that is not pointwise, straight from its interfaces or its
// definition. Sums are taken in f64 and rounded once.

#include "lib/Interpreter/Folder.h"
#include "lib/Interpreter/Machine.h"

#include "llvm/ADT/TypeSwitch.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace mlir::gf {

using Index = ArrayRef<int64_t>;

constexpr Scalar kNaN{.real = std::numeric_limits<double>::quiet_NaN()};

// Shapes

static void run(Machine &m, ConstantOp op) {
  auto out = m.allocate(op).elements.begin();
  if (isFloat(op)) {
    for (const APFloat &value : op.getValue().getValues<APFloat>())
      *out++ = {.real = FloatAttr::getValueAsDouble(value)};
    return;
  }
  for (const APInt &value : op.getValue().getValues<APInt>())
    *out++ = {.integer = value.getBitWidth() == 1 ? int64_t{value.isOne()}
                                                  : value.getSExtValue()};
}

static void run(Machine &m, IotaOp op) {
  HostTensor &y = m.allocate(op);
  forEachIndex(y.shape, [&, axis = op.getAxis()](size_t flat, Index index) {
    y.elements[flat].integer = index[axis];
  });
}

static void run(Machine &m, EvenOffsetsOp op) {
  const int64_t length = m.evaluate(op.getLength().getSize());
  for (auto [group, offset] : llvm::enumerate(m.allocate(op).elements))
    offset.integer = static_cast<int64_t>(group) * length;
}

static void run(Machine &m, SizeOp op) {
  m.allocate(op).elements[0].integer = m.evaluate(op.getSize().getSize());
}

static void run(Machine &m, ReshapeOp op) {
  m.allocate(op).elements = m.get(op.getX()).elements;
}

// Reductions

static void runReduction(Machine &m, Operation *op) {
  const HostTensor &x = m.get(op->getOperand(0));
  std::vector<int64_t> reducedShape = x.shape;
  for (auto [size, entry] :
       llvm::zip_equal(reducedShape, getIndexingMap(op->getOpOperand(0))))
    if (entry.kind == AxisMap::Kind::Whole)
      size = 1;
  std::vector<std::vector<double>> terms(llvm::product_of(reducedShape));
  forEachIndex(x.shape, [&](size_t flat, Index index) {
    terms[flatten(reducedShape, index)].push_back(x.elements[flat].real);
  });
  const auto results = llvm::map_to_vector(
      op->getResults(), [&](Value result) { return &m.allocate(result); });
  Folder folder(ReducerAttr::of(op));
  for (auto [flat, own] : llvm::enumerate(terms)) {
    SmallVector<Scalar, 2> totals;
    folder.fold(own, totals);
    for (auto [result, total] : llvm::zip_equal(results, totals))
      result->elements[flat] = total;
  }
  m.branches.add(static_cast<int64_t>(folder.getBranches().digest));
}

void addTerm(Scalar &sum, Scalar term, Type type) {
  if (isa<FloatType>(type))
    sum.real += term.real;
  else
    sum.integer =
        llvm::SignExtend64(static_cast<uint64_t>(sum.integer) + term.integer,
                           type.getIntOrFloatBitWidth());
}

static void run(Machine &m, CumsumOp op) {
  HostTensor &y = m.allocate(op);
  y.elements = m.get(op.getX()).elements;
  const int64_t length = y.shape[op.getAxis()], count = std::ssize(y.elements);
  const int64_t inner =
      llvm::product_of(ArrayRef(y.shape).drop_front(op.getAxis() + 1));
  const auto at = [&](int64_t place) -> Scalar & {
    return y.elements[op.getReverse() ? count - 1 - place : place];
  };
  for (const int64_t place : llvm::seq(count))
    if (place / inner % length != 0)
      addTerm(at(place), at(place - inner), getElementType(op));
}

static ArrayRef<Scalar> getRow(const HostTensor &x, size_t row) {
  return ArrayRef(x.elements).slice(row * x.shape.back(), x.shape.back());
}

/// Calls `visit` with the terms of each tile of each row, in row-major order.
static void
forEachTile(const HostTensor &x, size_t width,
            function_ref<void(size_t, MutableArrayRef<double>)> visit) {
  size_t tile = 0;
  for (size_t row = 0; row * x.shape.back() < x.elements.size(); ++row) {
    for (ArrayRef<Scalar> rest = getRow(x, row); !rest.empty();
         rest = rest.drop_front(std::min(width, rest.size()))) {
      auto terms = llvm::map_to_vector(rest.take_front(width),
                                       [](Scalar each) { return each.real; });
      visit(tile++, terms);
    }
  }
}

static void run(Machine &m, TileReduceOp op) {
  const auto results = llvm::map_to_vector(
      op.getResults(), [&](Value result) { return &m.allocate(result); });
  Folder folder(op.getReducer());
  forEachTile(m.get(op.getX()), op.getWidth(), [&](size_t tile, auto terms) {
    if (op.getExponentiates())
      for (double &term : terms)
        term = std::exp(term);
    SmallVector<Scalar, 2> totals;
    folder.fold(terms, totals);
    for (auto [result, total] : llvm::zip_equal(results, totals))
      result->elements[tile] = total;
  });
}

static void run(Machine &m, TileMaxOp op) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  HostTensor &y = m.allocate(op);
  Folder folder(ReducerAttr::get(op.getContext(), "max"));
  forEachTile(m.get(op.getX()), op.getWidth(), [&](size_t tile, auto terms) {
    y.elements[tile].real = std::clamp(folder.fold(terms), -kLargest, kLargest);
  });
}

// Indexing

/// The gfk ops trust their operands, but IR can be written by hand.
static void failUntrusted(Machine &m, Operation *op, const Twine &what) {
  m.fail(op->getName().getStringRef() + " was given " + what +
         " that no gf.check had refused");
}

/// What a gather gives for an index that names none of its source's elements.
static Scalar getMissingElement(Machine &m, Operation *op, int64_t index) {
  if (index != kDropped && index != kPoisoned)
    failUntrusted(m, op, "the index " + Twine(index));
  if (!isFloat(op->getResult(0)))
    return {.integer = index};
  return index == kDropped ? Scalar{.real = 0} : kNaN;
}

namespace {

/// An indexing map, with the sizes in it known.
class Mapping {
public:
  Mapping(Machine &m, OpOperand &use)
      : map(getIndexingMap(use)), tensor(m.get(use.get())) {
    for (const AxisMap &entry : map)
      starts.push_back(m.evaluate(entry.start));
  }

  /// The operand's element for the result's `index`. `looked` is the position
  /// along an indexed axis. Nothing if that is out of range.
  std::optional<Scalar> read(Index index, int64_t looked = 0) const {
    size_t flat = 0;
    for (auto [entry, start, size] :
         llvm::zip_equal(map, starts, tensor.shape)) {
      int64_t position = entry.kind == AxisMap::Kind::Indexed ? looked : 0;
      if (entry.kind == AxisMap::Kind::Read)
        position = start + entry.step * index[entry.resultAxis];
      if (position < 0 || position >= size)
        return std::nullopt;
      flat = flat * size + position;
    }
    return tensor.elements[flat];
  }

  /// Puts each of the operand's elements in its place.
  void place(HostTensor &result) const {
    SmallVector<int64_t> target(result.shape.size());
    forEachIndex(tensor.shape, [&](size_t flat, Index index) {
      for (auto [entry, start, position] : llvm::zip_equal(map, starts, index))
        target[entry.resultAxis] = start + entry.step * position;
      if (llvm::equal(target, result.shape, std::less<>()))
        result.elements[flatten(result.shape, target)] = tensor.elements[flat];
    });
  }

  const IndexingMap map;

private:
  const HostTensor &tensor;
  SmallVector<int64_t> starts;
};

} // namespace

/// A view, a pad, a concatenation or a gather.
static void runMove(Machine &m, Operation *op) {
  HostTensor &y = m.allocate(op->getResult(0));
  const Mapping source(m, op->getOpOperand(0));
  if (hasAxisOfKind(source.map, AxisMap::Kind::Placed)) {
    for (OpOperand &use : op->getOpOperands())
      Mapping(m, use).place(y);
    return;
  }
  const Mapping indices(m, op->getOpOperands().back());
  const bool isGather = hasAxisOfKind(source.map, AxisMap::Kind::Indexed);
  forEachIndex(y.shape, [&](size_t flat, Index index) {
    const int64_t looked =
        isGather ? indices.read(index).value_or(Scalar()).integer : 0;
    const std::optional<Scalar> element = source.read(index, looked);
    y.elements[flat] = element ? *element : getMissingElement(m, op, looked);
  });
}

static void run(Machine &m, ScatterAlongOp op) {
  const HostTensor &x = m.get(op.getX());
  const HostTensor &index = m.get(op.getIndex());
  HostTensor &y = m.allocate(op);
  int64_t width = y.shape.back();
  for (size_t flat = 0; flat < x.elements.size(); ++flat) {
    int64_t column = index.elements[flat].integer;
    if (column >= width)
      return failUntrusted(m, op, "the index " + Twine(column));
    if (column >= 0)
      y.elements[flat / x.shape.back() * width + column].real +=
          x.elements[flat].real;
  }
}

SmallVector<int64_t> rankDescending(ArrayRef<Scalar> scores) {
  auto order = llvm::to_vector(llvm::seq<int64_t>(scores.size()));
  llvm::sort(order, [&](int64_t i, int64_t j) {
    double a = scores[i].real;
    double b = scores[j].real;
    if (a == b || (std::isnan(a) && std::isnan(b)))
      return i < j;
    return std::isnan(a) || a > b;
  });
  return order;
}

static void run(Machine &m, TopKOp op) {
  const HostTensor &x = m.get(op.getX());
  HostTensor &values = m.allocate(op.getValues());
  HostTensor &indices = m.allocate(op.getIndices());
  size_t k = op.getK();
  for (size_t row = 0; row < values.elements.size() / k; ++row) {
    ArrayRef<Scalar> scores = getRow(x, row);
    SmallVector<int64_t> order = rankDescending(scores);
    for (size_t j = 0; j < k; ++j) {
      values.elements[row * k + j] = scores[order[j]];
      indices.elements[row * k + j].integer = order[j];
    }
  }
}

static void run(Machine &m, SortByKeyOp op) {
  const HostTensor &keys = m.get(op.getKeys());
  HostTensor &offsets = m.allocate(op.getOffsets());
  HostTensor &order = m.allocate(op.getOrder());
  HostTensor &rank = m.allocate(op.getRank());
  llvm::fill(order.elements, Scalar{.integer = kDropped});
  rank.elements = keys.elements;
  std::vector<std::vector<int64_t>> positions(offsets.elements.size() - 1);
  for (int64_t position : llvm::seq(keys.shape[0])) {
    int64_t key = keys.elements[position].integer;
    if (key >= std::ssize(positions))
      return failUntrusted(m, op, "the key " + Twine(key));
    if (key >= 0)
      positions[key].push_back(position);
  }
  int64_t row = 0;
  for (size_t key = 0; key < positions.size(); ++key) {
    for (int64_t position : positions[key]) {
      order.elements[row].integer = position;
      rank.elements[position].integer = row++;
    }
    offsets.elements[key + 1].integer = row;
  }
}

/// Calls `visit(group, row)` for each row that is in a group. If the offsets
/// are poisoned, fills `result` with `poison` instead.
static void forEachGroupedRow(Machine &m, Operation *op, Value operand,
                              int64_t rows, HostTensor &result, Scalar poison,
                              function_ref<void(int64_t, int64_t)> visit) {
  auto offsets = llvm::map_to_vector(m.get(operand).elements,
                                     [](Scalar s) { return s.integer; });
  if (llvm::all_equal(offsets) && offsets[0] == kPoisoned)
    return llvm::fill(result.elements, poison);
  if (offsets[0] != 0 || !llvm::is_sorted(offsets) || offsets.back() > rows)
    return failUntrusted(m, op, "offsets");
  for (int64_t group : llvm::seq<int64_t>(std::ssize(offsets) - 1))
    for (int64_t row : llvm::seq(offsets[group], offsets[group + 1]))
      visit(group, row);
}

static void run(Machine &m, GroupOfRowOp op) {
  HostTensor &y = m.allocate(op);
  llvm::fill(y.elements, Scalar{.integer = kDropped});
  forEachGroupedRow(
      m, op, op.getOffsets(), y.shape[0], y, {.integer = kPoisoned},
      [&](int64_t group, int64_t row) { y.elements[row].integer = group; });
}

static void reduceSegments(Machine &m, Operation *op, ReducerAttr reducer) {
  const HostTensor &x = m.get(op->getOperand(0));
  HostTensor &y = m.allocate(op->getResult(0));
  const int64_t width = x.shape[1];
  std::vector<std::vector<double>> terms(y.elements.size());
  forEachGroupedRow(m, op, op->getOperand(1), x.shape[0], y, kNaN,
                    [&](int64_t group, int64_t row) {
                      for (int64_t n = 0; n < width; ++n)
                        terms[group * width + n].push_back(
                            x.elements[row * width + n].real);
                    });
  Folder folder(reducer);
  for (auto [total, own] : llvm::zip_equal(y.elements, terms))
    if (!std::isnan(total.real))
      total.real = folder.fold(own);
}

static void run(Machine &m, SegmentSumOp op) {
  reduceSegments(m, op, ReducerAttr::getSum(op.getContext()));
}

static void run(Machine &m, ColumnReduceOp op) {
  reduceSegments(m, op, op.getReducer());
}

// GEMMs

namespace {

/// The last two axes of a matmul's operand, after its transposition.
struct Matrices {
  const Scalar *data;
  int64_t rows, columns, rowStride, columnStride;

  Matrices(const HostTensor &x, bool isTransposed)
      : data(x.elements.data()), rows(x.shape.end()[-2]),
        columns(x.shape.back()), rowStride(columns), columnStride(1) {
    if (isTransposed) {
      std::swap(rows, columns);
      std::swap(rowStride, columnStride);
    }
  }
};

} // namespace

/// Adds a[i, k] * b[group, k, :] to the row that starts at `out`.
static void addProducts(const Matrices &a, const Matrices &b, int64_t group,
                        int64_t i, int64_t k, Scalar *out) {
  double factor = a.data[i * a.rowStride + k * a.columnStride].real;
  const Scalar *row = b.data + group * b.rows * b.columns + k * b.rowStride;
  for (int64_t j = 0; j < b.columns; ++j)
    out[j].real += factor * row[j * b.columnStride].real;
}

static void run(Machine &m, MatmulOp op) {
  Matrices a(m.get(op.getLhs()), op.getTransposeLhs());
  Matrices b(m.get(op.getRhs()), op.getTransposeRhs());
  HostTensor &y = m.allocate(op);
  Scalar *out = y.elements.data();
  auto multiplyRow = [&](int64_t group, int64_t i) {
    for (int64_t k = 0; k < a.columns; ++k)
      addProducts(a, b, group, i, k, out + i * b.columns);
  };
  auto addOuterProduct = [&](int64_t group, int64_t k) {
    for (int64_t i = 0; i < a.rows; ++i)
      addProducts(a, b, 0, i, k, out + (group * a.rows + i) * b.columns);
  };
  if (op.isRaggedM())
    forEachGroupedRow(m, op, op.getOffsets(), a.rows, y, kNaN, multiplyRow);
  else if (op.isRaggedK())
    forEachGroupedRow(m, op, op.getOffsets(), a.columns, y, kNaN,
                      addOuterProduct);
  else
    for (int64_t i = 0; i < a.rows; ++i)
      multiplyRow(0, i);
}

bool runPrimitive(Machine &machine, Operation *op) {
  if (ReducerAttr::of(op)) {
    runReduction(machine, op);
    return true;
  }
  if (op->hasTrait<MovesElements>() && isa<IndexingOpInterface>(op)) {
    runMove(machine, op);
    return true;
  }
  return TypeSwitch<Operation *, bool>(op)
      .Case<ConstantOp, IotaOp, EvenOffsetsOp, SizeOp, ReshapeOp, CumsumOp,
            TileReduceOp, TileMaxOp, ScatterAlongOp, TopKOp, SortByKeyOp,
            GroupOfRowOp, SegmentSumOp, ColumnReduceOp, MatmulOp>(
          [&](auto primitive) {
            run(machine, primitive);
            return true;
          })
      .Default(false);
}

} // namespace mlir::gf
