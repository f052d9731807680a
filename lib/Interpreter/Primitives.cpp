// Each primitive that is not pointwise, straight from its definition. Sums are
// taken in f64 and rounded once.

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

static void run(Machine &m, SizeOp op) {
  m.allocate(op).elements[0].integer =
      m.evaluate({op.getSize().getFactor(), op.getSize().getSymbol()});
}

static void run(Machine &m, BroadcastOp op) {
  const HostTensor &x = m.get(op.getX());
  HostTensor &y = m.allocate(op);
  forEachIndex(y.shape, [&](size_t flat, Index index) {
    y.elements[flat] = x.elements[flatten(x.shape, index)];
  });
}

/// Pairs each position in `part` with its position in `whole`, of which it is
/// the slice from `start` in steps of `step`.
static void forEachInSlice(const HostTensor &part, const HostTensor &whole,
                           int64_t axis, int64_t start, int64_t step,
                           function_ref<void(size_t, size_t)> visit) {
  forEachIndex(part.shape, [&](size_t flat, Index index) {
    SmallVector<int64_t> moved(index);
    moved[axis] = start + index[axis] * step;
    visit(flat, flatten(whole.shape, moved));
  });
}

static void run(Machine &m, SliceOp op) {
  const HostTensor &x = m.get(op.getX());
  HostTensor &y = m.allocate(op);
  forEachInSlice(
      y, x, op.getAxis(), op.getStart(), op.getStep(),
      [&](size_t to, size_t from) { y.elements[to] = x.elements[from]; });
}

static void place(const HostTensor &x, HostTensor &y, int64_t axis,
                  int64_t start, int64_t step) {
  forEachInSlice(x, y, axis, start, step, [&](size_t from, size_t to) {
    y.elements[to] = x.elements[from];
  });
}

static void run(Machine &m, PadOp op) {
  place(m.get(op.getX()), m.allocate(op), op.getAxis(), op.getStart(),
        op.getStep());
}

static void run(Machine &m, ConcatOp op) {
  HostTensor &y = m.allocate(op);
  int64_t step = op.getInterleaved() ? op.getNumOperands() : 1;
  int64_t start = 0;
  for (Value input : op.getInputs()) {
    place(m.get(input), y, op.getAxis(), start, step);
    start += op.getInterleaved() ? 1 : m.get(input).shape[op.getAxis()];
  }
}

static void run(Machine &m, TransposeOp op) {
  const HostTensor &x = m.get(op.getX());
  HostTensor &y = m.allocate(op);
  Index permutation = op.getPermutation();
  SmallVector<int64_t> source(permutation.size());
  forEachIndex(y.shape, [&](size_t flat, Index index) {
    for (size_t axis = 0; axis < index.size(); ++axis)
      source[permutation[axis]] = index[axis];
    y.elements[flat] = x.elements[flatten(x.shape, source)];
  });
}

static void run(Machine &m, ReshapeOp op) {
  m.allocate(op).elements = m.get(op.getX()).elements;
}

// Reductions

template <typename Op>
static void reduce(Machine &m, Op op, double initial,
                   function_ref<double(double, double)> combine) {
  const HostTensor &x = m.get(op.getX());
  HostTensor &y = m.allocate(op);
  llvm::fill(y.elements, Scalar{.real = initial});
  std::vector<int64_t> kept = x.shape;
  for (int64_t axis : op.getAxes())
    kept[axis] = 1;
  forEachIndex(x.shape, [&](size_t flat, Index index) {
    double &total = y.elements[flatten(kept, index)].real;
    total = combine(total, x.elements[flat].real);
  });
}

static void run(Machine &m, SumOp op) { reduce(m, op, 0, std::plus<>()); }

static void run(Machine &m, MaxOp op) {
  reduce(m, op, -std::numeric_limits<double>::infinity(),
         [&](double a, double b) {
           m.branches.addOrder(a, b);
           return std::isnan(a) || a > b ? a : b;
         });
}

static ArrayRef<Scalar> getRow(const HostTensor &x, size_t row) {
  return ArrayRef(x.elements).slice(row * x.shape.back(), x.shape.back());
}

static void run(Machine &m, SoftmaxStatsOp op) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const HostTensor &x = m.get(op.getX());
  HostTensor &maxima = m.allocate(op.getMax());
  HostTensor &sums = m.allocate(op.getSum());
  for (size_t row = 0; row < sums.elements.size(); ++row) {
    double max = -kLargest;
    for (Scalar element : getRow(x, row))
      max = std::min(std::fmax(max, element.real), kLargest);
    double sum = 0;
    for (Scalar element : getRow(x, row))
      sum += std::exp(element.real - max);
    maxima.elements[row] = {.real = max};
    sums.elements[row] = {.real = sum};
  }
}

// Indexing

/// Internal ops trust their operands, but IR can be written by hand.
static void failUntrusted(Machine &m, Operation *op, const Twine &what) {
  m.fail(op->getName().getStringRef() + " was given " + what +
         " that no gf.check had refused");
}

/// Element `index * stride + first` of a gather's source, of `count` choices.
static Scalar fetch(Machine &m, Operation *op, const HostTensor &source,
                    int64_t index, int64_t count, size_t first, size_t stride) {
  if (index >= 0 && index < count)
    return source.elements[first + index * stride];
  if (index != kDropped && index != kPoisoned)
    failUntrusted(m, op, "the index " + Twine(index));
  if (!isFloat(op->getResult(0)))
    return {.integer = index};
  return index == kDropped ? Scalar{.real = 0} : kNaN;
}

static void run(Machine &m, GatherOp op) {
  const HostTensor &source = m.get(op.getSource());
  const HostTensor &index = m.get(op.getIndex());
  HostTensor &y = m.allocate(op);
  size_t width = llvm::product_of(llvm::drop_begin(source.shape));
  for (size_t flat = 0; flat < y.elements.size(); ++flat)
    y.elements[flat] =
        fetch(m, op, source, index.elements[flat / width].integer,
              source.shape[0], flat % width, width);
}

static void run(Machine &m, GatherAlongOp op) {
  const HostTensor &source = m.get(op.getSource());
  const HostTensor &index = m.get(op.getIndex());
  HostTensor &y = m.allocate(op);
  int64_t width = source.shape.back();
  for (size_t flat = 0; flat < y.elements.size(); ++flat)
    y.elements[flat] = fetch(m, op, source, index.elements[flat].integer, width,
                             flat / y.shape.back() * width, 1);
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
  std::vector<std::vector<int64_t>> positions(op.getNumKeys());
  for (int64_t position : llvm::seq(keys.shape[0])) {
    int64_t key = keys.elements[position].integer;
    if (key >= op.getNumKeys())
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

static void run(Machine &m, SegmentSumOp op) {
  const HostTensor &x = m.get(op.getX());
  HostTensor &y = m.allocate(op);
  int64_t width = x.shape[1];
  forEachGroupedRow(m, op, op.getOffsets(), x.shape[0], y, kNaN,
                    [&](int64_t group, int64_t row) {
                      for (int64_t n = 0; n < width; ++n)
                        y.elements[group * width + n].real +=
                            x.elements[row * width + n].real;
                    });
}

// Products

namespace {

/// The last two axes of a product's operand, after its transposition.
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
static void addGemms(const Matrices &a, const Matrices &b, int64_t group,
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
      addGemms(a, b, group, i, k, out + i * b.columns);
  };
  auto addOuterProduct = [&](int64_t group, int64_t k) {
    for (int64_t i = 0; i < a.rows; ++i)
      addGemms(a, b, 0, i, k, out + (group * a.rows + i) * b.columns);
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
  return TypeSwitch<Operation *, bool>(op)
      .Case<ConstantOp, IotaOp, SizeOp, BroadcastOp, SliceOp, PadOp, ConcatOp,
            TransposeOp, ReshapeOp, SumOp, MaxOp, SoftmaxStatsOp, GatherOp,
            GatherAlongOp, ScatterAlongOp, TopKOp, SortByKeyOp, GroupOfRowOp,
            SegmentSumOp, MatmulOp>([&](auto primitive) {
        run(machine, primitive);
        return true;
      })
      .Default(false);
}

} // namespace mlir::gf
