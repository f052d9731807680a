// The graph ops of chains, from their definitions. Their scores are in memory.
#include "lib/Interpreter/Folder.h"
#include "lib/Interpreter/Machine.h"

#include <cmath>

namespace mlir::gf {

/// The offset of a matrix's first element in `tensor`, after broadcasting.
static size_t findMatrix(const HostTensor &tensor, ArrayRef<int64_t> batch) {
  const ArrayRef<int64_t> shape = tensor.shape;
  return flatten(shape.drop_back(2), batch) *
         llvm::product_of(shape.take_back(2));
}

static void runScores(Machine &m, ScoresOp op) {
  const HostTensor &lhs = m.get(op.getLhs()), &rhs = m.get(op.getRhs());
  HostTensor &y = m.allocate(op);
  const int64_t width = lhs.shape.back();
  forEachIndex(y.shape, [&](size_t flat, ArrayRef<int64_t> index) {
    const ArrayRef<int64_t> batch = index.drop_back(2);
    const Scalar *left =
        &lhs.elements[findMatrix(lhs, batch) + index.end()[-2] * width];
    const Scalar *right =
        &rhs.elements[findMatrix(rhs, batch) + index.back() * width];
    for (const int64_t k : llvm::seq(width))
      y.elements[flat].real += left[k].real * right[k].real;
  });
}

/// Adds to `y` each row of `values`, times `getWeight` of a flat position.
static void addRows(Machine &m, Value weights, Value values, bool transposed,
                    HostTensor &y, function_ref<double(size_t)> getWeight) {
  const HostTensor &rows = m.get(values);
  const int64_t width = rows.shape.back();
  forEachIndex(m.get(weights).shape, [&](size_t flat, ArrayRef<int64_t> index) {
    const ArrayRef<int64_t> batch = index.drop_back(2);
    const int64_t to = index.end()[transposed ? -1 : -2];
    const int64_t from = index.end()[transposed ? -2 : -1];
    const double weight =
        m.isExact() ? getWeight(flat)
                    : roundTo(getWeight(flat), getElementType(values));
    Scalar *sums = &y.elements[findMatrix(y, batch) + to * width];
    const Scalar *row = &rows.elements[findMatrix(rows, batch) + from * width];
    for (const int64_t k : llvm::seq(width))
      sums[k].real += weight * row[k].real;
  });
}

static void runWeigh(Machine &m, WeighOp op) {
  const HostTensor &weights = m.get(op.getWeights());
  addRows(m, op.getWeights(), op.getValues(), op.getTransposed(),
          m.allocate(op),
          [&](size_t flat) { return weights.elements[flat].real; });
}

static void runSoftmaxWeigh(Machine &m, SoftmaxWeighOp op) {
  const HostTensor &logits = m.get(op.getLogits());
  HostTensor &y = m.allocate(op.getResult());
  HostTensor &max = m.allocate(op.getMax()), &sum = m.allocate(op.getSum());
  const int64_t columns = logits.shape.back();
  Folder folder(ReducerAttr::get(op.getContext(), "softmax_stats"));
  for (const size_t row : llvm::seq(max.elements.size())) {
    SmallVector<Scalar, 2> totals;
    folder.fold(llvm::map_to_vector(
                    ArrayRef(logits.elements).slice(row * columns, columns),
                    [](Scalar logit) { return logit.real; }),
                totals);
    max.elements[row] = totals[0];
    sum.elements[row] = totals[1];
  }
  if (columns == 0)
    return;
  const HostTensor *factor = op.getFactor() ? &m.get(op.getFactor()) : nullptr;
  addRows(m, op.getLogits(), op.getValues(), false, y, [&](size_t flat) {
    return std::exp(logits.elements[flat].real -
                    max.elements[flat / columns].real) *
           (factor ? factor->elements[flat].real : 1);
  });
  for (auto [flat, element] : llvm::enumerate(y.elements))
    element.real /= sum.elements[flat / y.shape.back()].real;
}

bool runChainOp(Machine &machine, Operation *op) {
  if (auto scores = dyn_cast<ScoresOp>(op))
    runScores(machine, scores);
  else if (auto weigh = dyn_cast<WeighOp>(op))
    runWeigh(machine, weigh);
  else if (auto softmax = dyn_cast<SoftmaxWeighOp>(op))
    runSoftmaxWeigh(machine, softmax);
  return isa<ScoresOp, WeighOp, SoftmaxWeighOp>(op);
}

} // namespace mlir::gf
