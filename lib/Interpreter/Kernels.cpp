// Runs fused kernels and loops over chunks, one element at a time.
#include "lib/Interpreter/Folder.h"
#include "lib/Interpreter/Machine.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <span>

namespace mlir::gf {

using Scalars = SmallVector<Scalar>;

static Scalar integer(int64_t value) { return {.integer = value}; }

namespace {

using Folders = std::map<const void *, Folder>;

/// The terms of some reducers, gathered whole and then reduced.
class Reductions {
public:
  Reductions(ArrayRef<Attribute> reducers, Folders &folders)
      : reducers(reducers), terms(reducers.size()), folders(folders) {}

  void add(ArrayRef<Scalar> yielded) {
    for (auto [list, term] : llvm::zip_equal(terms, yielded))
      list.push_back(term.real);
  }
  Scalars getTotals() const {
    Scalars totals;
    for (auto [reducer, list] : llvm::zip_equal(reducers, terms))
      folders
          .try_emplace(reducer.getAsOpaquePointer(), cast<ReducerAttr>(reducer))
          .first->second.fold(list, totals);
    return totals;
  }

private:
  SmallVector<Attribute> reducers;
  SmallVector<std::vector<double>> terms;
  Folders &folders;
};

class KernelRunner {
public:
  KernelRunner(Machine &machine, KernelOp kernel);
  void run();

private:
  struct DecodedBlock {
    ScalarProgram scalars;
    /// What the block uses of the blocks around it.
    SmallVector<Value> captured;
  };

  Scalar &at(Value value) {
    return programs.at(value.getParentBlock()).scalars[value];
  }
  Scalars call(Region &region, ArrayRef<Scalar> arguments);
  int64_t callIndex(Region &region, int64_t index) {
    return call(region, integer(index)).front().integer;
  }
  int64_t evaluate(const Size &size) { return machine.evaluate(size); }
  int64_t evaluate(SizeAttr size) { return evaluate(size.getSize()); }
  int64_t evaluate(AffineExpr expr, ValueRange indices);
  Scalar &element(Value tensor, int64_t offset);
  void runOp(Operation *op);
  void runScan(ScanOp op);
  void runSelectTop(SelectTopOp op);
  void runSegments(SegmentsOp op);
  void runSort(SortOp op);
  double readMatrix(GemmOp op, unsigned matrix, int64_t group, int64_t k,
                    int64_t other);
  Scalars accumulate(GemmOp op, int64_t group, int64_t row, int64_t column,
                     std::optional<std::pair<int64_t, int64_t>> kRange);
  Scalars findMaximum(GemmOp op, ArrayRef<Scalars> positions);
  void runGemm(GemmOp op);
  /// One column of a row of a chain.
  struct ChainTerm {
    Scalars weights;
    /// Of the column's row in each value.
    SmallVector<int64_t, 2> offsets;
    /// The repeat and the column, as one number.
    int64_t place = 0;
  };
  SmallVector<ChainTerm> listTerms(ChainOp op, int64_t batch, int64_t row);
  void runChainRow(ChainOp op, int64_t batch, int64_t row,
                   std::vector<double> &crosswise);
  void runChainBatch(ChainOp op, int64_t batch);

  Machine &machine;
  KernelOp kernel;
  SmallVector<HostTensor *> tensors;
  std::map<Block *, DecodedBlock> programs;
  Folders folders;
  Scalar outOfBounds;
};

} // namespace

KernelRunner::KernelRunner(Machine &machine, KernelOp kernel)
    : machine(machine), kernel(kernel) {
  // The verifier refuses a store to an input.
  for (const Value input : kernel.getInputs())
    tensors.push_back(const_cast<HostTensor *>(&machine.get(input)));
  for (const Value output : kernel.getOutputs()) {
    tensors.push_back(&machine.allocate(output));
    // An element that the kernel never stores then shows.
    if (isFloat(output))
      llvm::fill(tensors.back()->elements, Scalar{.real = NAN});
  }
  kernel.getTemplate()->walk([&](Block *block) {
    DecodedBlock program{ScalarProgram(*block, machine.isExact())};
    for (Operation &op : *block)
      for (Value operand : op.getOperands())
        if (operand.getParentBlock() != block &&
            !isa<TensorType>(operand.getType()))
          program.captured.push_back(operand);
    programs.emplace(block, std::move(program));
  });
}

Scalars KernelRunner::call(Region &region, ArrayRef<Scalar> arguments) {
  Block &block = region.front();
  DecodedBlock &program = programs.at(&block);
  for (const Value value : program.captured)
    program.scalars[value] = at(value);
  for (auto [argument, value] : llvm::zip(block.getArguments(), arguments))
    program.scalars[argument] = value;
  program.scalars.run([&](Operation *op) { runOp(op); });
  return llvm::map_to_vector(block.getTerminator()->getOperands(),
                             [&](Value value) { return at(value); });
}

int64_t KernelRunner::evaluate(AffineExpr expr, ValueRange indices) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return at(indices[dim.getPosition()]).integer;
  const int64_t lhs =
      evaluate(cast<AffineBinaryOpExpr>(expr).getLHS(), indices);
  const int64_t rhs =
      evaluate(cast<AffineBinaryOpExpr>(expr).getRHS(), indices);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return lhs + rhs;
  case AffineExprKind::Mul:
    return lhs * rhs;
  case AffineExprKind::Mod:
    return llvm::mod(lhs, rhs);
  default:
    return llvm::divideFloorSigned(lhs, rhs);
  }
}

Scalar &KernelRunner::element(Value tensor, int64_t offset) {
  std::vector<Scalar> &elements =
      tensors[cast<BlockArgument>(tensor).getArgNumber()]->elements;
  if (offset >= 0 && offset < std::ssize(elements))
    return elements[offset];
  machine.fail("kernel " + kernel.getTitle() + " reaches element " +
               Twine(offset) + " of " + Twine(elements.size()));
  return outOfBounds;
}

void KernelRunner::runOp(Operation *op) {
  const auto narrow = [&](Scalar value, Type type) {
    if (isFloat(type) && !machine.isExact())
      value.real = roundTo(value.real, type);
    return value;
  };
  const auto locate = [&](auto access) -> Scalar & {
    return element(access.getTensor(),
                   evaluate(access.getMap().getResult(0), access.getIndices()));
  };
  TypeSwitch<Operation *>(op)
      .Case([&](LoadOp load) {
        const bool live = !load.getGuard() || at(load.getGuard()).integer;
        at(load) = live ? locate(load) : Scalar();
      })
      .Case([&](StoreOp store) {
        locate(store) =
            narrow(at(store.getValue()), getElementType(store.getTensor()));
      })
      .Case([&](IndexOp index) {
        at(index).integer =
            evaluate(index.getMap().getResult(0), index.getIndices());
      })
      .Case([&](arith::IndexCastOp cast) { at(cast) = at(cast.getIn()); })
      .Case([&](SymbolOp symbol) {
        at(symbol).integer = evaluate(symbol.getSize());
      })
      .Case([&](RoundOp round) {
        at(round) = narrow(at(round.getValue()), round.getPrecision());
      })
      .Case([&](ReportOp report) {
        if (!at(report.getOk()).integer)
          machine.failCheck(report.getMessage(), at(report.getValue()).integer);
      })
      .Case([&](SweepOp sweep) {
        Reductions reductions(sweep.getReducers().getValue(), folders);
        for (const int64_t column : llvm::seq(evaluate(sweep.getExtent())))
          reductions.add(call(sweep.getRegion(), integer(column)));
        for (auto [result, total] :
             llvm::zip(sweep.getTotals(), reductions.getTotals()))
          at(result) = narrow(total, result.getType());
      })
      .Case([&](ScanOp scan) { runScan(scan); })
      .Case([&](SelectTopOp select) { runSelectTop(select); })
      .Case([&](ScatterAddOp scatter) {
        for (const int64_t place : llvm::seq(evaluate(scatter.getCount()))) {
          const Scalars yielded = call(scatter.getRegion(), integer(place));
          if (yielded[0].integer < 0)
            continue;
          Scalar &sum =
              element(scatter.getTensor(),
                      at(scatter.getFirst()).integer + yielded[0].integer);
          sum = narrow({.real = sum.real + yielded[1].real},
                       getElementType(scatter.getTensor()));
        }
      })
      .Case<YieldOp, SyncOp>([](auto) {})
      .Default([&](Operation *) {
        machine.fail("cannot evaluate " + op->getName().getStringRef());
      });
}

void KernelRunner::runScan(ScanOp op) {
  const int64_t extent = evaluate(op.getExtent());
  Scalar sum;
  for (const int64_t place : llvm::seq(extent)) {
    const Scalar column = integer(op.getReverse() ? extent - 1 - place : place);
    addTerm(sum, call(op.getTerm(), column).front(),
            op.getEmit().getArgument(1).getType());
    call(op.getEmit(), {column, sum});
  }
}

void KernelRunner::runSelectTop(SelectTopOp op) {
  Scalars values;
  for (const int64_t column : llvm::seq(evaluate(op.getExtent())))
    values.push_back(call(op.getValue(), integer(column)).front());
  const SmallVector<int64_t> order = rankDescending(values);
  for (const int64_t place :
       llvm::seq(std::min<int64_t>(op.getK(), std::ssize(order))))
    call(op.getEmit(),
         {integer(place), values[order[place]], integer(order[place])});
}

void KernelRunner::runSegments(SegmentsOp op) {
  for (const int64_t segment : llvm::seq(evaluate(op.getCount()))) {
    const int64_t begin = callIndex(op.getOffset(), segment);
    const int64_t end = callIndex(op.getOffset(), segment + 1);
    for (const int64_t column : llvm::seq(evaluate(op.getColumns()))) {
      Reductions reduction(op.getReducerAttr(), folders);
      for (int64_t row = begin; row < end; ++row)
        reduction.add(call(op.getTerm(), {integer(row), integer(column)}));
      const Scalar total = begin == kPoisoned ? Scalar{.real = NAN}
                                              : reduction.getTotals().front();
      call(op.getFinish(), {integer(segment), integer(column), total});
    }
  }
}

void KernelRunner::runSort(SortOp op) {
  const int64_t count = evaluate(op.getCount());
  std::vector<std::vector<int64_t>> positions(evaluate(op.getNumKeys()));
  for (const int64_t position : llvm::seq(count)) {
    const int64_t key = callIndex(op.getKey(), position);
    element(op.getOrder(), position).integer = kDropped;
    element(op.getRank(), position).integer = key;
    if (key >= 0 && key < std::ssize(positions))
      positions[key].push_back(position);
  }
  int64_t place = 0;
  for (auto [key, run] : llvm::enumerate(positions)) {
    for (const int64_t position : run) {
      element(op.getOrder(), place).integer = position;
      element(op.getRank(), position).integer = place++;
    }
    element(op.getOffsets(), static_cast<int64_t>(key) + 1).integer = place;
  }
}

double KernelRunner::readMatrix(GemmOp op, unsigned matrix, int64_t group,
                                int64_t k, int64_t other) {
  const LayoutAttr layout = op.getLayout(matrix);
  auto [row, column] =
      layout.getKContiguous() ? std::pair(other, k) : std::pair(k, other);
  if (layout.getDecoded()) {
    const double element = call(op.getGathers()[matrix],
                                {integer(group), integer(row), integer(column)})
                               .front()
                               .real;
    return machine.isExact()
               ? element
               : roundTo(element, getElementType(op.getMatrices()[matrix]));
  }
  if (layout.getGathered())
    row = callIndex(op.getGathers()[matrix], row);
  if (row < 0)
    return 0;
  return element(op.getMatrices()[matrix],
                 evaluate(layout.getOffset()) +
                     group * evaluate(layout.getGroupStride()) +
                     row * evaluate(layout.getRowStride()) + column)
      .real;
}

Scalars
KernelRunner::accumulate(GemmOp op, int64_t group, int64_t row, int64_t column,
                         std::optional<std::pair<int64_t, int64_t>> kRange) {
  const int64_t parts = op.getParts();
  Scalars sums(parts, Scalar{.real = group == kPoisoned ? NAN : 0.0});
  if (group < 0)
    return sums;
  for (auto [term, length] :
       llvm::enumerate(op.getKs().getAsRange<SizeAttr>())) {
    const unsigned a = term * op.getMatricesPerTerm();
    const auto [begin, end] =
        kRange.value_or(std::pair(0, machine.evaluate(length.getSize())));
    for (int64_t k = begin; k < end; ++k)
      for (const int64_t part : llvm::seq(parts))
        sums[part].real +=
            readMatrix(op, a, 0, k, row) *
            (op.getInterleaved()
                 ? readMatrix(op, a + 1, group, k, column * parts + part)
                 : readMatrix(op, a + 1 + part, group, k, column));
  }
  if (!machine.isExact())
    for (Scalar &sum : sums)
      sum.real = static_cast<float>(sum.real);
  return sums;
}

/// Nothing if the GEMM takes no maximum.
Scalars KernelRunner::findMaximum(GemmOp op, ArrayRef<Scalars> positions) {
  if (!op.hasMaximum())
    return {};
  Reductions maximum(ReducerAttr::get(op.getContext(), "max"), folders);
  for (const Scalars &arguments : positions)
    maximum.add(call(op.getMaximum(), arguments));
  return maximum.getTotals();
}

void KernelRunner::runGemm(GemmOp op) {
  const int64_t groups = evaluate(op.getGroups()),
                columns = evaluate(op.getN());
  const int64_t tileColumns = op.getTileColumns();
  SmallVector<int64_t> offsets;
  for (int64_t group = 0; group <= groups && !op.getOffset().empty(); ++group)
    offsets.push_back(callIndex(op.getOffset(), group));
  const bool poisoned = !offsets.empty() && offsets.front() == kPoisoned;

  const auto runRow = [&](int64_t group, int64_t row) {
    std::optional<std::pair<int64_t, int64_t>> kRange;
    if (op.getRaggedK())
      kRange = {offsets[group], offsets[group + 1]};
    for (int64_t first = 0; first < columns; first += tileColumns) {
      SmallVector<Scalars> positions;
      for (const int64_t column :
           llvm::seq(first, std::min(columns, first + tileColumns))) {
        positions.push_back({integer(group), integer(row), integer(column)});
        positions.back().append(
            accumulate(op, poisoned ? kPoisoned : group, row, column, kRange));
      }
      const Scalars maximum = findMaximum(op, positions);
      Reductions reductions(op.getReducers().getValue(), folders);
      for (Scalars &arguments : positions) {
        arguments.append(maximum);
        reductions.add(call(op.getEpilogue(), arguments));
      }
      Scalars arguments{integer(row), integer(first / tileColumns)};
      arguments.append(reductions.getTotals());
      arguments.append(maximum);
      if (!op.getFinish().empty())
        call(op.getFinish(), arguments);
    }
  };
  for (const int64_t row : llvm::seq(evaluate(op.getM()))) {
    if (!op.getRaggedM()) {
      for (const int64_t group : llvm::seq(groups))
        runRow(group, row);
      continue;
    }
    const int64_t group = llvm::upper_bound(offsets, row) - offsets.begin() - 1;
    runRow(poisoned ? kPoisoned : group == groups ? kDropped : group, row);
  }
}

/// Leaves out all that the band and `live` allow, so that a wrong one shows.
SmallVector<KernelRunner::ChainTerm>
KernelRunner::listTerms(ChainOp op, int64_t batch, int64_t row) {
  const int64_t columns = evaluate(op.getN());
  const int64_t first =
      op.getBefore() ? std::max<int64_t>(row - evaluate(op.getBeforeAttr()), 0)
                     : 0;
  const int64_t last =
      op.getAfter() ? std::min(row + evaluate(op.getAfterAttr()), columns - 1)
                    : columns - 1;
  SmallVector<ChainTerm> terms;
  for (const int64_t repeat : llvm::seq(evaluate(op.getRepeats()))) {
    const Scalars starts =
        call(op.getStart(), {integer(batch), integer(repeat)});
    const auto findRow = [&](size_t matrix, int64_t number) {
      return starts[matrix].integer + number * op.getRowStrides()[matrix];
    };
    for (int64_t column = first; column <= last; ++column) {
      Scalars arguments{integer(batch), integer(repeat), integer(row),
                        integer(column)};
      if (!op.getLive().empty() &&
          !call(op.getLive(), arguments).front().integer)
        continue;
      size_t matrix = 0;
      for (; matrix < size_t{2} * op.getNumScores(); matrix += 2) {
        double score = 0;
        for (const int64_t k : llvm::seq(op.getWidths()[matrix]))
          score +=
              element(op.getMatrices()[matrix], findRow(matrix, row) + k).real *
              element(op.getMatrices()[matrix + 1],
                      findRow(matrix + 1, column) + k)
                  .real;
        arguments.push_back(
            {.real = machine.isExact() ? score : static_cast<float>(score)});
      }
      terms.push_back({call(op.getWeights(), arguments)});
      terms.back().place = repeat * columns + column;
      for (size_t output = 0; output < op.getOutputs().size(); ++output)
        terms.back().offsets.push_back(
            findRow(matrix + output, output == 2 ? row : column));
    }
  }
  return terms;
}

void KernelRunner::runChainRow(ChainOp op, int64_t batch, int64_t row,
                               std::vector<double> &crosswise) {
  SmallVector<ChainTerm> terms = listTerms(op, batch, row);
  const int64_t place = batch * evaluate(op.getM()) + row;
  double divisor = 1;
  if (op.hasSoftmax()) {
    Reductions stats(ReducerAttr::get(op.getContext(), "softmax_stats"),
                     folders);
    for (const ChainTerm &term : terms)
      stats.add(term.weights.front());
    const Scalars totals = stats.getTotals();
    for (auto [stat, total] : llvm::zip_equal(op.getStats(), totals))
      element(stat, place) = total;
    for (ChainTerm &term : terms)
      term.weights[0].real = std::exp(term.weights[0].real - totals[0].real) *
                             term.weights[1].real;
    if (evaluate(op.getN()) != 0)
      divisor = totals[1].real;
  }
  const Scalars starts = call(op.getStart(), {integer(batch), integer(0)});
  for (auto [number, output] : llvm::enumerate(op.getOutputs())) {
    const Scalar *layout = &starts[op.getMatrices().size() + 2 * number];
    const size_t matrix = size_t{2} * op.getNumScores() + number;
    const Value values = op.getMatrices()[matrix];
    std::vector<double> sums(op.getWidths()[matrix]);
    for (const ChainTerm &term : terms) {
      double weight = term.weights[std::min<size_t>(number, 1)].real;
      if (!machine.isExact())
        weight = roundTo(weight, getElementType(values));
      double *to =
          number == 2 ? &crosswise[term.place * sums.size()] : sums.data();
      for (const int64_t k : llvm::seq(std::ssize(sums)))
        to[k] += weight * element(values, term.offsets[number] + k).real;
    }
    for (int64_t k = 0; number != 2 && k < std::ssize(sums); ++k)
      element(output, layout[0].integer + row * layout[1].integer + k).real =
          sums[k] / divisor;
  }
}

void KernelRunner::runChainBatch(ChainOp op, int64_t batch) {
  const int64_t repeats = op.hasCrosswise() ? evaluate(op.getRepeats()) : 0;
  const int64_t columns = evaluate(op.getN()), width = op.getWidths().back();
  std::vector<double> crosswise(repeats * columns * width);
  for (const int64_t row : llvm::seq(evaluate(op.getM())))
    runChainRow(op, batch, row, crosswise);
  for (const int64_t repeat : llvm::seq(repeats)) {
    const Scalars starts =
        call(op.getStart(), {integer(batch), integer(repeat)});
    const int64_t first = starts.end()[-2].integer,
                  stride = starts.back().integer;
    for (const int64_t i : llvm::seq(columns * width))
      element(op.getOutputs().back(), first + i / width * stride + i % width)
          .real = crosswise[repeat * columns * width + i];
  }
}

void KernelRunner::run() {
  TypeSwitch<Operation *>(kernel.getTemplate())
      .Case([&](RowsOp op) {
        for (const int64_t row : llvm::seq(evaluate(op.getCount())))
          call(op.getRegion(), integer(row));
      })
      .Case([&](SegmentsOp op) { runSegments(op); })
      .Case([&](GemmOp op) { runGemm(op); })
      .Case([&](ChainOp op) {
        for (const int64_t batch : llvm::seq(evaluate(op.getBatches())))
          runChainBatch(op, batch);
      })
      .Case([&](SortOp op) { runSort(op); });
}

static void runChunks(Machine &machine, ChunksOp loop) {
  const int64_t rows = machine.evaluate(loop.getRows().getSize());
  const int64_t step = loop.getStep();
  const size_t carried = loop.getCarried().size();
  std::vector<SharedTensor> arguments;
  for (const Value operand : loop.getOperands())
    arguments.push_back(std::make_shared<HostTensor>(machine.get(operand)));
  const auto results =
      llvm::map_to_vector(loop.getResults(), [&](Value result) {
        return &machine.allocate(result);
      });

  const auto fill = [&](std::span<Scalar> place, const HostTensor &tensor) {
    if (place.size() != tensor.elements.size())
      return machine.fail(
          "gfk.chunks yields a tensor of another shape than its result");
    llvm::copy(tensor.elements, place.begin());
  };

  for (int64_t begin = 0; begin < rows; begin += step) {
    const int64_t count = std::min(step, rows - begin);
    Machine inside = machine.withSymbol(
        StringAttr::get(loop.getContext(), ChunksOp::kSymbol), count);
    const auto getRows = [&](auto &elements) {
      const int64_t width = std::ssize(elements) / rows;
      return std::span(elements).subspan(begin * width, count * width);
    };
    for (auto [number, operand] : llvm::enumerate(loop.getSliced())) {
      const HostTensor &whole = machine.get(operand);
      const auto own = getRows(whole.elements);
      HostTensor chunk{
          whole.dtype,
          inside.evaluateShape(loop.getBody()->getArgument(carried + number)),
          {own.begin(), own.end()}};
      arguments[carried + number] =
          std::make_shared<HostTensor>(std::move(chunk));
    }
    llvm::Expected<std::vector<SharedTensor>> yielded =
        inside.run(*loop.getBody(), arguments);
    if (!yielded)
      return machine.fail(llvm::toString(yielded.takeError()));
    for (auto [number, tensor] : llvm::enumerate(*yielded)) {
      if (number < carried)
        arguments[number] = tensor;
      else
        fill(getRows(results[number]->elements), *tensor);
    }
  }
  for (const size_t number : llvm::seq(carried))
    fill(results[number]->elements, *arguments[number]);
}

bool runKernel(Machine &machine, Operation *op) {
  if (auto kernel = dyn_cast<KernelOp>(op))
    KernelRunner(machine, kernel).run();
  else if (auto loop = dyn_cast<ChunksOp>(op))
    runChunks(machine, loop);
  return isa<KernelOp, ChunksOp>(op);
}

} // namespace mlir::gf
