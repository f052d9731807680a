// The methods of a GEMM's `Body`, as lib/Target/CUDA/Gemm.h describes them.
#include "lib/Target/CUDA/CudaTarget.h"
#include "lib/Target/CUDA/Decoders.h"
#include "lib/Target/CUDA/EmitKernel.h"
#include "lib/Target/CUDA/Reducers.h"
#include "lib/Target/CUDA/RegisterBody.h"

namespace mlir::gf {

using llvm::formatv;
namespace cuda = gradfuse::cuda;

/// The columns that a lean Body works on at once.
static constexpr int64_t kLeanLanes = 2;
/// A Body of no more instructions for each column needs no lean form.
static constexpr int64_t kTrivialInstructions = 4;

/// Prints `gatherA` or `gatherB`, for the matrix at `place` in each term.
static void printGather(GemmOp op, StringRef name, unsigned place,
                        BlockPrinter &printer) {
  SmallVector<std::pair<unsigned, Block *>> gathers;
  for (unsigned term = 0; term < op.getKs().size(); ++term) {
    const unsigned matrix = term * op.getMatricesPerTerm() + place;
    if (op.getLayout(matrix).getGathered())
      gathers.emplace_back(term, &op.getGathers()[matrix].front());
  }
  if (gathers.empty())
    return;
  printer.braces("__device__ int " + name + "(int term, int row) const", [&] {
    for (auto [term, block] : gathers) {
      printer.nameArguments(*block, {"row"});
      printer.braces("if (term == " + Twine(term) + ")",
                     [&, block = block] { printer.printBlock(*block); });
    }
    printer.line("return row;");
  });
}

static SmallVector<std::string> nameReducers(GemmOp op, StringRef prefix) {
  return llvm::map_to_vector(llvm::seq(op.getReducers().size()), [&](size_t i) {
    return formatv("{0}reducer{1}", prefix, i).str();
  });
}

static void printPartials(GemmOp op, bool inRegisters, BlockPrinter &printer) {
  const SmallVector<std::string> names = nameReducers(op, "");
  printer.braces(
      "struct Partials",
      [&] {
        for (auto [name, reducer] : llvm::zip_equal(names, op.getReducers()))
          printer.line("{0} {1};", getReducerType(reducer), name);
        if (op.hasMaximum())
          printer.line("gf::Max maximum;");
        printer.braces(
            "__device__ void mergeLane(unsigned mask, int laneXor)", [&] {
              for (const std::string &name : names)
                printer.line("gf::mergeLane({0}, mask, laneXor);", name);
            });
        if (inRegisters && !names.empty())
          printer.braces(
              "__device__ void add(const auto &terms, int count)", [&] {
                for (auto [i, name] : llvm::enumerate(names))
                  printer.line("gf::addFirst({0}, terms, {1}, count);", name,
                               i);
              });
      },
      ";");
}

/// Asks L2 for the tiles that the epilogue will load, ahead of time.
static void printPrefetch(Block &epilogue, const RunAnalysis &analysis,
                          BlockPrinter &printer) {
  auto tiles = llvm::make_filter_range(analysis.getRuns(), [&](const Run &run) {
    return !run.isStore && !run.guard &&
           llvm::is_contained(run.indices, epilogue.getArgument(1)) &&
           llvm::all_of(run.indices, llvm::IsaPred<BlockArgument>);
  });
  if (tiles.empty())
    return;
  printer.braces(
      "__device__ void prefetch(int group, int row, int column) const", [&] {
        for (const Run &run : tiles)
          printer.line(
              "gf::prefetchToL2({0});",
              printer.printAddress(run.tensor, run.start, run.indices));
      });
}

/// Prints `region` as a method for a run of `lanes` staged accumulators.
static void printStagedMethod(GemmOp op, Region &region, StringRef name,
                              StringRef lastParameter, int64_t lanes,
                              ArrayRef<std::string> reducers,
                              BlockPrinter &printer) {
  Block &block = region.front();
  printer.nameArguments(block, {"group", "row", "column"});
  for (const uint64_t part : llvm::seq(op.getParts()))
    printer.setName(block.getArgument(3 + part),
                    formatv("acc[{0}][lane]", part));
  printer.braces(
      formatv("__device__ void {0}(int group, int row, int column, const "
              "float (&acc)[{1}][{2}], {3}) const",
              name, op.getParts(), lanes, lastParameter),
      [&] {
        printReducingLanes(printer, block, block.getArgument(2),
                           analyseEpilogue(op, region), lanes, reducers);
      });
}

static void printStagedBody(GemmOp op, int64_t lanes, BlockPrinter &printer) {
  if (op.hasMaximum())
    printStagedMethod(op, op.getMaximum(), "maximum", "gf::Max &largest", lanes,
                      {"largest"}, printer);
  Block &epilogue = op.getEpilogue().front();
  printer.nameArguments(epilogue, {"group", "row", "column"});
  printPrefetch(epilogue, analyseEpilogue(op, op.getEpilogue()), printer);
  printStagedMethod(op, op.getEpilogue(), "epilogue", "Partials &partials",
                    lanes, nameReducers(op, "partials."), printer);
}

static void printFinishRow(GemmOp op, BlockPrinter &printer) {
  Block &finish = op.getFinish().front();
  printer.nameArguments(finish, {"row", "tile"});
  nameTotals(printer, op.getReducers(), nameReducers(op, "partials."),
             finish.getArguments().drop_front(2));
  printer.braces("__device__ void finishRow(int row, int tile, const "
                 "Partials &partials) const",
                 [&] { printer.printBlock(finish); });
}

static cuda::GemmProblem poseProblem(GemmOp op, const KernelContext &context) {
  auto matrix = op.getMatrices().begin();
  cuda::GemmProblem problem = describeGemm(
      op.getProperties(), getElementTypeOrSelf(*matrix), context.toExpr);
  for (cuda::GemmTerm &term : problem.terms) {
    term.a.view = context.getView(*matrix++);
    for (cuda::MatrixOperand &b : term.b) {
      int &words = term.b.front().fetchedWords;
      words = std::max(
          words, countFetchedWords(op, matrix - op.getMatrices().begin()));
      b.view = context.getView(*matrix++);
    }
  }
  problem.lanes =
      static_cast<int>(analyseEpilogue(op, op.getEpilogue())
                           .chooseLanes(op.getN().getSize().getFactor()));
  return problem;
}

FailureOr<KernelStage> emitGemm(GemmOp op, BlockPrinter &printer,
                                const CudaContext &context, bool lean) {
  cuda::GemmProblem problem = poseProblem(op, context);
  const bool hasWideRuns = problem.lanes > kLeanLanes;
  if (lean && hasWideRuns)
    problem.lanes = kLeanLanes;
  Boxes boxes;
  if (!context.mechanisms.tmaStore) {
    boxes.whyNone = "--without rules out TMA stores";
  } else if (cuda::takesRegisterBody(op.getTile(), context.target)) {
    boxes = findBoxes(op, context);
    if (boxes.whyNone.empty())
      problem.registerBody = boxes.body;
  }

  std::optional<cuda::GemmTemplate> kernelTemplate = buildGemmTemplate(
      problem, op.getTile(), context.target, context.mechanisms);
  if (!kernelTemplate)
    return op.emitError() << "tile '" << op.getTile()
                          << "' cannot run this GEMM on " << context.target;
  const bool inRegisters = !kernelTemplate->stagedCall.empty() && !lean;
  if (lean && !kernelTemplate->stagedCall.empty())
    kernelTemplate->call = kernelTemplate->stagedCall;

  for (auto [name, size] :
       {std::pair("groups", op.getGroups()), {"columns", op.getN()}})
    if (!size.getSize().isStatic())
      printer.line("__device__ int {0}() const {{ return int({1}); }", name,
                   printer.printSize(size));
  if (!op.getOffset().empty())
    printer.printIndexMethod("offset", "group", op.getOffset().front());
  printGather(op, "gatherA", 0, printer);
  printGather(op, "gatherB", 1, printer);
  printDecoders(op, printer);
  printPartials(op, inRegisters, printer);
  if (op.hasMaximum())
    for (Region *region : {&op.getEpilogue(), &op.getFinish()})
      printer.setName(region->getArguments().back(), "partials.maximum.total");
  if (inRegisters)
    printRegisterBody(op, boxes, printer);
  else
    printStagedBody(op, problem.lanes, printer);
  if (!op.getReducers().empty())
    printFinishRow(op, printer);

  KernelStage stage{.kernelTemplate = *kernelTemplate,
                    .cost = countGemmCost(op, context),
                    .hasLeanForm =
                        (inRegisters || hasWideRuns) &&
                        estimateInstructions(op) > kTrivialInstructions};
  if (kernelTemplate->usesTma) {
    const std::string &reason =
        problem.registerBody ? kernelTemplate->note : boxes.whyNone;
    stage.cost.notes.push_back(
        (inRegisters ? "epilogue in registers, with tiles moved by TMA"
                     : "epilogue staged through shared memory") +
        (reason.empty() ? "" : ": " + reason));
  }
  return stage;
}

} // namespace mlir::gf
