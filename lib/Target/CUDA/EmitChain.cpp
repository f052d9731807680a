// A chain's launch, and the methods of its `Body`, as
// runtime/cuda/device/common/chain_tiles.cuh describes them.
#include "lib/Target/CUDA/ChainTiles.h"
#include "lib/Target/CUDA/EmitKernel.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringExtras.h"

namespace mlir::gf {

using llvm::formatv;
namespace cuda = gradfuse::cuda;

namespace {

/// What a value depends on, as a set of bits.
enum Source : uint8_t {
  kRepeat = 1,
  kRow = 2,
  kColumn = 4,
  kScore = 8,
  kMemory = 16
};

/// Sorts the ops of one of a chain's blocks by how often they have to run.
class Levels {
public:
  explicit Levels(Block &block) : block(block) {
    for (const BlockArgument argument : block.getArguments().drop_front())
      sources[argument] = 1U << (std::min(argument.getArgNumber(), 4U) - 1);
    for (Operation &op : block)
      for (const Value result : op.getResults())
        sources[result] = getSources(&op);
  }

  unsigned getSources(Value value) const { return sources.lookup(value); }
  unsigned getSources(Operation *op) const {
    unsigned all = isa<LoadOp, ReportOp>(op) ? kMemory : 0;
    for (const Value operand : op->getOperands())
      all |= getSources(operand);
    return all;
  }

  /// Whether `op` can run once for a whole row, or for a whole column.
  bool isKnownFor(Source axis, Operation *op) const {
    return !op->hasTrait<OpTrait::IsTerminator>() &&
           (getSources(op) & (kRow | kColumn | kScore) & ~axis) == 0;
  }
  /// Arithmetic on positions alone is left to NVRTC to hoist.
  bool isHoisted(Operation *op) const {
    return (getSources(op) & kMemory) != 0 &&
           (isKnownFor(kRow, op) || isKnownFor(kColumn, op));
  }

  /// The hoisted values that each element needs. Those that depend on neither
  /// axis count as the row's.
  SmallVector<Value> getFields(Source axis) const {
    SmallVector<Value> fields;
    for (Operation &op : block)
      if (isHoisted(&op) && isKnownFor(kRow, &op) == (axis == kRow))
        for (const Value result : op.getResults())
          if (!llvm::all_of(result.getUsers(),
                            [&](Operation *user) { return isHoisted(user); }))
            fields.push_back(result);
    return fields;
  }

  Block &block;

private:
  DenseMap<Value, unsigned> sources;
};

} // namespace

/// Prints the struct `name`, and the method that loads one.
static void printHoisted(const Levels &levels, Source axis, const Twine &name,
                         BlockPrinter &printer) {
  const SmallVector<Value> fields = levels.getFields(axis);
  printer.braces(
      "struct " + name,
      [&] {
        for (auto [i, field] : llvm::enumerate(fields))
          printer.line("{0} field{1};", getTypeName(field.getType()), i);
      },
      ";");
  printer.braces(
      formatv("__device__ {0} load{0}(int batch, int repeat, int {1}) const",
              name.str(), axis == kRow ? "row" : "column"),
      [&] {
        for (Operation &op : levels.block)
          if (levels.isKnownFor(axis, &op))
            printer.printOp(&op);
        printer.line("{0} loaded;", name.str());
        for (auto [i, field] : llvm::enumerate(fields))
          printer.line("loaded.field{0} = {1};", i, printer.getName(field));
        printer.line("return loaded;");
      });
}

static void printResults(Block &block, BlockPrinter &printer) {
  for (auto [i, value] : llvm::enumerate(block.getTerminator()->getOperands()))
    printer.line("results[{0}] = {1};", i, printer.getName(value));
}

/// Prints `weights` or `live`, and the structs that start with `prefix`.
static void printElementMethod(const Levels &levels, StringRef name,
                               StringRef prefix, StringRef lastParameters,
                               BlockPrinter &printer) {
  printer.nameArguments(levels.block, {"batch", "repeat", "row", "column",
                                       "scores[0]", "scores[1]"});
  printHoisted(levels, kRow, prefix + "Row", printer);
  printHoisted(levels, kColumn, prefix + "Column", printer);
  for (const Source axis : {kRow, kColumn})
    for (auto [i, field] : llvm::enumerate(levels.getFields(axis)))
      printer.setName(field, (axis == kRow ? "ofRow" : "ofColumn") +
                                 (".field" + std::to_string(i)));
  printer.braces(
      formatv("__device__ __forceinline__ void {0}(int batch, int repeat, int "
              "row, int column, const {1}Row &ofRow, const {1}Column "
              "&ofColumn, {2}) const",
              name, prefix, lastParameters),
      [&] {
        for (Operation &op : levels.block.without_terminator())
          if (!levels.isHoisted(&op))
            printer.printOp(&op);
        printResults(levels.block, printer);
      });
}

static void printBody(ChainOp op, BlockPrinter &printer) {
  Block &start = op.getStart().front();
  printer.nameArguments(start, {"batch", "repeat"});
  printer.braces(
      "__device__ void start(int batch, int repeat, long long *results) const",
      [&] {
        for (Operation &each : start.without_terminator())
          printer.printOp(&each);
        printResults(start, printer);
      });
  printElementMethod(Levels(op.getWeights().front()), "weights", "",
                     "const float *scores, float *results", printer);
  if (!op.getLive().empty())
    printElementMethod(Levels(op.getLive().front()), "live", "Live",
                       "bool *results", printer);
}

/// Whether two scalars are computed in the same way.
static bool areEqual(Value lhs, Value rhs) {
  auto first = dyn_cast<OpResult>(lhs), second = dyn_cast<OpResult>(rhs);
  return lhs == rhs ||
         (first && second &&
          first.getResultNumber() == second.getResultNumber() &&
          OperationEquivalence::isEquivalentTo(
              first.getOwner(), second.getOwner(),
              [](Value a, Value b) { return success(areEqual(a, b)); }, nullptr,
              OperationEquivalence::IgnoreLocations));
}

static cuda::ChainProblem poseProblem(ChainOp op) {
  const Levels start(op.getStart().front()), weights(op.getWeights().front());
  const OperandRange starts = start.block.getTerminator()->getOperands();
  const OperandRange matrices = op.getMatrices();
  cuda::ChainProblem problem{
      .type = getDType(getElementTypeOrSelf(matrices.front())),
      .typicalM = op.getM().getSize().getHint(),
      .softmax = op.hasSoftmax(),
      .hasFactor = op.hasSoftmax() &&
                   !matchPattern(weights.block.getTerminator()->getOperand(1),
                                 m_OneFloat()),
      .hasLive = !op.getLive().empty(),
      .checksScores =
          llvm::any_of(weights.block.getOps<ReportOp>(),
                       [&](Operation *report) {
                         return (weights.getSources(report) & kScore) != 0;
                       }),
      .lastRowsFirst = op.getAfterAttr() && !op.getBeforeAttr()};
  const ArrayRef<int64_t> widths = op.getWidths(), strides = op.getRowStrides();
  const unsigned firstValue = 2 * op.getNumScores();
  for (unsigned i = 0; i < matrices.size(); ++i) {
    cuda::ChainMatrix matrix{static_cast<int>(widths[i]), strides[i]};
    for (unsigned right = 1; right < firstValue && i >= firstValue; right += 2)
      if (matrices[right] == matrices[i] && widths[right] == widths[i] &&
          strides[right] == strides[i] && areEqual(starts[right], starts[i]))
        matrix.sameAs = right;
    problem.matrices.push_back(matrix);
    problem.hasWholeRows &=
        strides[i] > 0 && Size(strides[i]).divides(getNumElements(matrices[i]));
    if (i < firstValue && i % 2 == 0 &&
        !op.getRepeats().getSize().isStaticAtMost(1))
      problem.leftRepeats |= (start.getSources(starts[i]) & kRepeat) != 0;
  }
  for (const Value output : op.getOutputs())
    problem.outputs.push_back(getDType(getElementTypeOrSelf(output)));
  const SmallVector<Value> fields = weights.getFields(kColumn);
  const bool hasWideField = llvm::any_of(fields, [](Value field) {
    return field.getType().isIndex() || field.getType().isInteger(64);
  });
  problem.columnBytes =
      static_cast<int>(fields.size()) * (hasWideField ? 8 : 4);
  return problem;
}

/// Adds the kernel's parameters, and gives its `gf::ChainArguments`.
static std::string printArguments(ChainOp op, const KernelContext &context,
                                  std::vector<cuda::Parameter> &parameters) {
  const auto pass = [&](ValueRange tensors, StringRef prefix,
                        StringRef qualifier) {
    SmallVector<std::string> names;
    for (auto [i, tensor] : llvm::enumerate(tensors))
      parameters.push_back(
          {(qualifier + getStoredTypeName(tensor) + " *").str(),
           names.emplace_back((prefix + Twine(i)).str()),
           context.getView(tensor)});
    return llvm::join(names, ", ");
  };
  SmallVector<std::string> arguments{
      "{" + pass(op.getMatrices(), "matrix", "const ") + "}",
      "{" + pass(op.getOutputs(), "result", "") + "}"};
  for (auto [name, size] : {std::pair("repeats", op.getRepeatsAttr()),
                            {"m", op.getMAttr()},
                            {"n", op.getNAttr()},
                            {"before", op.getBeforeAttr()},
                            {"after", op.getAfterAttr()}}) {
    // No row is as far from a column as this.
    if (!size)
      arguments.push_back("1LL << 32");
    else if (size.getSize().isStatic())
      arguments.push_back(size.getSize().str());
    else
      parameters.push_back({"long long", arguments.emplace_back(name),
                            context.toExpr(size.getSize())});
  }
  if (op.hasSoftmax())
    arguments.push_back(pass(op.getStats(), "stat", ""));
  return "{" + llvm::join(arguments, ", ") + "}";
}

/// Adds a tensor map for each matrix that TMA moves, and gives the
/// `gf::ChainMaps`.
static std::string printMaps(ChainOp op, const cuda::ChainProblem &problem,
                             int boxRows, const KernelContext &context,
                             std::vector<cuda::Parameter> &parameters) {
  if (boxRows == 0)
    return "{}";
  SmallVector<std::string> maps;
  for (auto [tensor, matrix] :
       llvm::zip_equal(op.getMatrices(), problem.matrices)) {
    if (matrix.sameAs) {
      maps.emplace_back("nullptr");
      continue;
    }
    const std::string name = "map" + std::to_string(maps.size());
    maps.push_back("&" + name);
    parameters.push_back(
        {"const __grid_constant__ gf::TensorMap", name,
         plan::TensorMap{
             .base = context.getView(tensor),
             .type = problem.type,
             .dims = {matrix.rowStride, context.toExpr(getNumElements(tensor) /
                                                       matrix.rowStride)},
             .byteStrides = {matrix.rowStride * getElementBytes(tensor)},
             .box = {64, boxRows},
             .swizzleBytes = 128}});
  }
  return "{{" + llvm::join(maps, ", ") + "}}";
}

static std::string explain(ChainOp op, const cuda::ChainTemplate &chosen) {
  SmallVector<StringRef> skipped;
  if (op.getBeforeAttr() || op.getAfterAttr())
    skipped.push_back("outside the band of positions");
  if (!op.getLive().empty())
    skipped.push_back("that the mask empties");
  return formatv("tile {0}{1}{2}; {3}", chosen.tile,
                 chosen.boxRows > 0 ? ", moved by TMA" : "",
                 chosen.parts > 1 ? ", once for each output" : "",
                 skipped.empty()
                     ? "visits every tile"
                     : "skips tiles " + llvm::join(skipped, ", and those "));
}

FailureOr<KernelStage> emitChain(ChainOp op, BlockPrinter &printer,
                                 const CudaContext &context, bool lean) {
  const cuda::ChainProblem problem = poseProblem(op);
  std::optional<cuda::ChainTemplate> chosen =
      buildChainTemplate(problem, context.target, lean);
  if (!chosen)
    return op.emitError() << "no tile of this attention fits the shared "
                             "memory of "
                          << context.target;
  printBody(op, printer);
  KernelStage stage{.kernelTemplate = chosen->kernelTemplate,
                    .cost = countChainCost(op, context),
                    .hasLeanForm = chosen->hasLeanForm};
  cuda::KernelTemplate &launch = stage.kernelTemplate;
  launch.call += "(body, " + printArguments(op, context, launch.parameters);
  if (chosen->takesMaps)
    launch.call += ", " + printMaps(op, problem, chosen->boxRows, context,
                                    launch.parameters);
  launch.call += ");";
  launch.blocks = ceilDiv(context.toExpr(op.getM().getSize()), chosen->rows) *
                  context.toExpr(op.getBatches().getSize()) * chosen->parts;
  stage.cost.notes.push_back(explain(op, *chosen));
  return stage;
}

} // namespace mlir::gf
