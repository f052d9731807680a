// Prints each op twice, for a thread's two columns. Where both values are of a
// 16-bit type they also have a packed form, which sm_90 multiplies and adds as
// it is. NVRTC drops whichever form goes unused.
#include "lib/Target/CUDA/RegisterBody.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gf {

using llvm::formatv;

/// Whether rounding `value` to `type` would change nothing.
static bool isExactIn(Value value, Type type) {
  if (auto round = value.getDefiningOp<RoundOp>())
    return round.getPrecision() == type;
  if (auto load = value.getDefiningOp<LoadOp>())
    return getElementTypeOrSelf(load.getTensor()) == type;
  APFloat constant(0.0F);
  if (!matchPattern(value, m_ConstantFloat(&constant)))
    return false;
  bool losesDigits = false;
  constant.convert(cast<FloatType>(type).getFloatSemantics(),
                   APFloat::rmNearestTiesToEven, &losesDigits);
  return !losesDigits;
}

/// The function that gives `value` rounded to `type` from packed operands.
static StringRef getPackedFunction(Value value, Type type) {
  Operation *op = value.getDefiningOp();
  if (!op || !llvm::all_of(op->getOperands(),
                           [&](Value each) { return isExactIn(each, type); }))
    return {};
  return TypeSwitch<Operation *, StringRef>(op)
      .Case([](arith::AddFOp) { return "gf::addPairs"; })
      .Case([](arith::SubFOp) { return "gf::subPairs"; })
      .Case([](arith::MulFOp) { return "gf::mulPairs"; })
      .Default(StringRef());
}

namespace {

class PairPrinter {
public:
  PairPrinter(GemmOp op, Region &region, const Boxes &boxes,
              BlockPrinter &printer)
      : block(region.front()), analysis(analyseEpilogue(op, region)),
        boxes(boxes), printer(printer), parts(op.getParts()) {}

  /// Prints the work on the row, and then a lambda for two of its columns.
  void print(StringRef name, StringRef parameters) {
    printer.nameArguments(block, {"group", "row"});
    // An argument after the accumulators is the row's maximum, which comes too
    // late.
    DenseSet<Value> late(llvm::from_range,
                         block.getArguments().drop_front(3 + parts));
    SmallVector<Operation *> inLambda;
    for (Operation &step : block.without_terminator()) {
      if (analysis.varies(&step) ||
          llvm::any_of(step.getOperands(),
                       [&](Value each) { return late.contains(each); })) {
        late.insert_range(step.getResults());
        inLambda.push_back(&step);
      } else {
        printer.printOp(&step);
      }
    }
    printer.braces(
        formatv("const auto {0} = [=, this](int column, const unsigned "
                "(*across)[2], const float "
                "(&acc)[{1}][2], {2}float (*terms)[2])",
                name, parts, parameters),
        [&] { printColumns(inLambda); }, ";");
  }

private:
  void printColumns(ArrayRef<Operation *> steps) {
    printer.forBothLanes([&](int lane) {
      printer.setName(block.getArgument(2), formatv("(column + {0})", lane));
      for (unsigned part = 0; part < parts; ++part)
        printer.setName(block.getArgument(3 + part),
                        formatv("acc[{0}][{1}]", part, lane));
    });
    for (Operation *step : steps)
      if (!boxes.absorbed.contains(step))
        printStep(step);
    for (auto [i, term] : llvm::enumerate(block.getTerminator()->getOperands()))
      printer.forBothLanes([&](int lane) {
        printer.line("terms[{0}][{1}] = {2};", i, lane, printTerm(i, term));
      });
  }

  /// A product that is only summed has no bits to keep, so the sum may take it
  /// in a fused multiply-add.
  std::string printTerm(size_t reducer, Value term) {
    auto op = cast<GemmOp>(block.getParentOp());
    auto product = term.getDefiningOp<arith::MulFOp>();
    if (!product || !term.hasOneUse() ||
        block.getParent() != &op.getEpilogue() ||
        !cast<ReducerAttr>(op.getReducers()[reducer]).isSum())
      return printer.getName(term);
    return printer.getName(product.getLhs()) + " * " +
           printer.getName(product.getRhs());
  }

  void printStep(Operation *step) {
    if (auto store = dyn_cast<StoreOp>(step))
      return printStore(store, boxes.places.at(store));
    if (boxes.places.contains(step))
      return nameLoad(cast<LoadOp>(step), boxes.places.at(step));
    if (boxes.columnLoads.contains(step))
      return nameColumnValue(cast<LoadOp>(step));
    if (auto round = dyn_cast<RoundOp>(step);
        round &&
        !getPackedFunction(round.getValue(), round.getPrecision()).empty())
      return nameHalves(round, round.getPrecision(),
                        pack(round, round.getPrecision()));
    printer.forBothLanes([&](int) { printer.printOp(step); });
  }

  void nameColumnValue(LoadOp load) {
    const auto place =
        llvm::find(boxes.columnLoads, load) - boxes.columnLoads.begin();
    printer.forBothLanes([&](int lane) {
      printer.setName(load, formatv("{0}(across[{1}][{2}])",
                                    load.getType().isF32()
                                        ? "__uint_as_float"
                                        : getTypeName(load.getType()),
                                    place, lane));
    });
  }

  void nameLoad(LoadOp load, const Boxes::Place &place) {
    const Type type = getElementTypeOrSelf(load.getTensor());
    if (!type.isF32() && place.columnStride == 1)
      return nameHalves(load, type, formatv("in[{0}]", place.firstWord));
    printer.forBothLanes([&](int lane) {
      const std::string word = formatv("in[{0}]", place.firstWord + lane);
      printer.setName(load, type.isF32() ? "__uint_as_float(" + word + ")"
                                         : unpack(word, type, place.inColumn));
    });
  }

  void printStore(StoreOp store, const Boxes::Place &place) {
    const Type type = getElementTypeOrSelf(store.getTensor());
    const Value value = boxes.addends.lookup_or(store, store.getValue());
    if (!type.isF32() && place.columnStride == 1)
      return printer.line("out[{0}] = {1};", place.firstWord,
                          pack(value, type));
    // Two stores then share each column's word, and the later one prints it.
    std::array<Value, 2> &halves = interleaved[place.firstWord];
    halves[place.inColumn] = value;
    printer.forBothLanes([&](int lane) {
      if (type.isF32())
        printer.line("out[{0}] = __float_as_uint({1});", place.firstWord + lane,
                     printer.getName(value));
      else if (halves[0] && halves[1])
        printer.line("out[{0}] = gf::packPair<{1}>({2}, {3});",
                     place.firstWord + lane, getTypeName(type),
                     printer.getName(halves[0]), printer.getName(halves[1]));
    });
  }

  static std::string unpack(StringRef word, Type type, int64_t half) {
    return formatv("gf::unpackPair<{0}, {1}>({2})", getTypeName(type), half,
                   word);
  }

  void nameHalves(Value value, Type type, const std::string &word) {
    words[{value, type}] = word;
    printer.forBothLanes(
        [&](int lane) { printer.setName(value, unpack(word, type, lane)); });
  }

  /// Names a word that holds both lanes of `value`, rounded to `type`.
  std::string pack(Value value, Type type) {
    if (words.contains({value, type}))
      return words.at({value, type});
    if (auto round = value.getDefiningOp<RoundOp>();
        round && round.getPrecision() == type)
      return pack(round.getValue(), type);
    std::string expression = formatv("gf::packPair<{0}>({1})",
                                     getTypeName(type), getBothNames(value));
    if (const StringRef function = getPackedFunction(value, type);
        !function.empty()) {
      const std::string lhs = pack(value.getDefiningOp()->getOperand(0), type);
      const std::string rhs = pack(value.getDefiningOp()->getOperand(1), type);
      expression = formatv("{0}({1}(), {2}, {3})", function, getTypeName(type),
                           lhs, rhs);
    }
    const std::string word = printer.makeName("pair");
    printer.line("const unsigned {0} = {1};", word, expression);
    return words[{value, type}] = word;
  }

  std::string getBothNames(Value value) {
    std::string names;
    printer.forBothLanes([&](int lane) {
      names += (lane == 0 ? "" : ", ") + printer.getName(value);
    });
    return names;
  }

  Block &block;
  const RunAnalysis analysis;
  const Boxes &boxes;
  BlockPrinter &printer;
  unsigned parts;
  DenseMap<std::pair<Value, Type>, std::string> words;
  DenseMap<int, std::array<Value, 2>> interleaved;
};

} // namespace

static void printAtColumn(const Boxes &boxes, BlockPrinter &printer) {
  llvm::SetVector<Operation *> steps;
  for (Operation *load : boxes.columnLoads) {
    printer.nameArguments(*load->getBlock(), {"group", "row", "column"});
    BackwardSliceOptions options;
    options.inclusive = options.omitBlockArguments = true;
    std::ignore = getBackwardSlice(load, &steps, options);
  }
  printer.braces(
      "__device__ void atColumn(int group, int column, unsigned *values) const",
      [&] {
        for (Operation *step : steps)
          printer.printOp(step);
        for (auto [i, load] : llvm::enumerate(boxes.columnLoads))
          printer.line(load->getResult(0).getType().isF32()
                           ? "values[{0}] = __float_as_uint({1});"
                           : "values[{0}] = {1};",
                       i, printer.getName(load->getResult(0)));
      });
}

void printRegisterBody(GemmOp op, const Boxes &boxes, BlockPrinter &printer) {
  if (!boxes.columnLoads.empty())
    printAtColumn(boxes, printer);
  printer.braces("__device__ auto atRow(int group, int row) const", [&] {
    if (op.hasMaximum())
      PairPrinter(op, op.getMaximum(), boxes, printer).print("maximum", "");
    PairPrinter(op, op.getEpilogue(), boxes, printer)
        .print("epilogue",
               "const Partials &partials, const unsigned *in, unsigned *out, ");
    printer.line("return gf::rowBody(epilogue{0});",
                 op.hasMaximum() ? ", maximum" : "");
  });
}

} // namespace mlir::gf
