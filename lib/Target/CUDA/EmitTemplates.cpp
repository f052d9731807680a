// For rows, segments and sorts: the methods of the `Body`, and the launch.
#include "lib/Target/CUDA/EmitKernel.h"
#include "lib/Target/CUDA/Reducers.h"
#include "lib/Target/CUDA/Sort.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gf {

using llvm::formatv;

static constexpr int64_t kBlockThreads = 256;
static constexpr int64_t kWarpThreads = 32;

static std::string
printConfig(ArrayRef<std::pair<StringRef, int64_t>> constants,
            const Twine &more = "") {
  std::string text = "struct Config {\n";
  for (auto [name, value] : constants)
    text += formatv("  static constexpr int {0} = {1};\n", name, value);
  return text + more.str() + "};\n";
}

/// A static size is printed as a number, which NVRTC folds.
static std::string printCount(SizeAttr size, BlockPrinter &printer) {
  return size.getSize().isStatic() ? size.getSize().str()
                                   : printer.printSize(size);
}

//===-- Rows --------------------------------------------------------------===//

static RunAnalysis analyseSweep(SweepOp sweep) {
  Block &block = sweep.getRegion().front();
  return {block, block.getArguments()};
}

/// How many threads the widest sweep could keep busy.
static int64_t countRuns(Block &row) {
  int64_t most = 1;
  for (SweepOp sweep : row.getOps<SweepOp>()) {
    const Size extent = sweep.getExtent().getSize();
    most = std::max(most, extent.getHint() / analyseSweep(sweep).chooseLanes(
                                                 extent.getFactor()));
  }
  for (SelectTopOp select : row.getOps<SelectTopOp>())
    most = std::max(most, select.getExtent().getSize().getHint() / 4);
  for (ScanOp scan : row.getOps<ScanOp>())
    if (!scan.getStrided())
      most = std::max(most, scan.getExtent().getSize().getHint() / 4);
  return most;
}

static bool overwritesInput(const RunAnalysis &analysis,
                            const KernelContext &context) {
  return llvm::any_of(analysis.getRuns(), [&](const Run &store) {
    return store.isStore &&
           llvm::any_of(analysis.getRuns(), [&](const Run &load) {
             return !load.isStore && context.getView(load.tensor).buffer ==
                                         context.getView(store.tensor).buffer;
           });
  });
}

static void printSweep(SweepOp sweep, int64_t teamThreads,
                       const KernelContext &context, BlockPrinter &printer) {
  Block &block = sweep.getRegion().front();
  const Size extent = sweep.getExtent().getSize();
  const RunAnalysis analysis = analyseSweep(sweep);
  int64_t lanes = analysis.chooseLanes(extent.getFactor());
  while (lanes > 1 && lanes * teamThreads >= 2 * extent.getHint())
    lanes /= 2;
  // Unrolling keeps more loads in flight, which a long body does by itself.
  // In place, no load can pass the store before it, so more warps do better.
  const bool isShort = block.getOperations().size() * lanes < 128;
  const int unroll = isShort && !overwritesInput(analysis, context) ? 4 : 1;

  SmallVector<std::string> reducers;
  for (const Attribute reducer : sweep.getReducers())
    printer.line("{0} {1};", getReducerType(reducer),
                 reducers.emplace_back(printer.makeName("reducer")));
  const bool fitsInt = extent.isStaticAtMost((int64_t{1} << 30) - 1);
  const std::string bound = fitsInt ? std::to_string(extent.getStatic())
                                    : printer.printSize(sweep.getExtent());
  printer.braces(
      formatv("team.sweep<{0}, {1}>({2}, [&]({3} column)", lanes, unroll, bound,
              fitsInt ? "int" : "long long"),
      [&] {
        printReducingLanes(printer, block, block.getArgument(0), analysis,
                           lanes, reducers);
      },
      ");");
  for (const std::string &reducer : reducers)
    printer.line("team.reduce({0});", reducer);
  nameTotals(printer, sweep.getReducers(), reducers, sweep.getTotals());
}

/// Gives the lambda's name.
static std::string printLambda(Region &region, const Twine &parameters,
                               BlockPrinter &printer) {
  std::string name = printer.makeName("step");
  printer.braces(
      "const auto " + name + " = [&](" + parameters + ")",
      [&] { printer.printBlock(region.front()); }, ";");
  return name;
}

static void printScan(ScanOp scan, BlockPrinter &printer) {
  const StringRef type = getTypeName(scan.getEmit().getArgument(1).getType());
  printer.nameArguments(scan.getTerm().front(), {"column"});
  printer.nameArguments(scan.getEmit().front(), {"column", "sum"});
  const std::string term =
      printLambda(scan.getTerm(), "long long column", printer);
  const std::string emit = printLambda(
      scan.getEmit(), "long long column, " + type + " sum", printer);
  printer.line("team.scan<{0}, {1}>({2}, {3}, {4});", type, scan.getReverse(),
               printCount(scan.getExtent(), printer), term, emit);
}

static void printSelectTop(SelectTopOp select, BlockPrinter &printer) {
  printer.nameArguments(select.getValue().front(), {"column"});
  printer.nameArguments(select.getEmit().front(), {"place", "value", "column"});
  const std::string value =
      printLambda(select.getValue(), "int column", printer);
  const std::string emit = printLambda(
      select.getEmit(), "int place, float value, int column", printer);
  const Size extent = select.getExtent().getSize();
  printer.line("team.selectTop<{0}, {1}>({2}, {3}, {4});", select.getK(),
               extent.isStatic() ? extent.getStatic() : 0,
               printCount(select.getExtent(), printer), value, emit);
}

static void printScatterAdd(ScatterAddOp scatter, BlockPrinter &printer) {
  Block &block = scatter.getRegion().front();
  printer.nameArguments(block, {"place"});
  printer.braces(
      formatv("team.scatterAdd({0}, {1} + {2}, [&](int place, float &term)",
              printCount(scatter.getCount(), printer),
              printer.getName(scatter.getTensor()),
              printer.getName(scatter.getFirst())),
      [&] {
        for (Operation &op : block.without_terminator())
          printer.printOp(&op);
        Operation *yield = block.getTerminator();
        printer.line("term = {0};", printer.getName(yield->getOperand(1)));
        printer.line("return {0};", printer.getName(yield->getOperand(0)));
      },
      ");");
}

KernelStage emitRows(RowsOp op, BlockPrinter &printer,
                     const KernelContext &context) {
  Block &row = op.getRegion().front();
  const int64_t runs = countRuns(row);
  const int64_t teamThreads =
      runs > 2 * kBlockThreads
          ? kBlockThreads
          : std::min<int64_t>(kWarpThreads, llvm::PowerOf2Ceil(runs));
  const bool needsWholeRow = llvm::any_of(row, [](Operation &step) {
    return isa<SyncOp, ScanOp, SelectTopOp>(step) ||
           (isa<SweepOp>(step) && step.getNumResults() != 0);
  });
  const int64_t teamsPerRow =
      needsWholeRow ? 1 : llvm::divideCeil(runs, 8 * kBlockThreads);

  printer.nameArguments(row, {"row"});
  printer.braces(
      "__device__ void row(const gf::Team<Config> &team, long long row) const",
      [&] {
        for (Operation &step : row.without_terminator())
          TypeSwitch<Operation *>(&step)
              .Case([&](SweepOp op) {
                printSweep(op, teamThreads, context, printer);
              })
              .Case([&](ScanOp op) { printScan(op, printer); })
              .Case([&](SelectTopOp op) { printSelectTop(op, printer); })
              .Case([&](ScatterAddOp op) { printScatterAdd(op, printer); })
              .Case([&](SyncOp) { printer.line("team.sync();"); })
              .Default([&](Operation *op) { printer.printOp(op); });
      });

  const plan::SizeExpr rows = context.toExpr(op.getCount().getSize());
  return {
      .kernelTemplate = {
          .header = "common/rows.cuh",
          .declarations = printConfig({{"kThreads", kBlockThreads},
                                       {"kTeamThreads", teamThreads},
                                       {"kTeamsPerRow", teamsPerRow}}),
          .call = "gf::forEachRow<Config>(rows, body);",
          .parameters = {{"long long", "rows", rows}},
          .blocks = ceilDiv(rows, kBlockThreads / teamThreads) * teamsPerRow,
          .threads = kBlockThreads}};
}

//===-- Segments ----------------------------------------------------------===//

KernelStage emitSegments(SegmentsOp op, BlockPrinter &printer,
                         const KernelContext &context) {
  Block &term = op.getTerm().front();
  Block &finish = op.getFinish().front();
  const Size columns = op.getColumns().getSize(),
             count = op.getCount().getSize();
  const RunAnalysis termRuns(term, term.getArgument(1));
  const int64_t lanes = termRuns.chooseLanes(columns.getFactor());
  // Eight threads cover a 128-byte line; narrow tiles make for more blocks.
  // Short segments have work for few threads down a column, and get wide tiles.
  const int64_t rows =
      op.getRows().getSize().getHint() / std::max<int64_t>(count.getHint(), 1);
  const int64_t rowThreads =
      llvm::bit_floor<uint64_t>(std::clamp<int64_t>(rows / 4, 1, 16));
  const int64_t columnThreads = std::min<int64_t>(
      kBlockThreads / rowThreads,
      llvm::PowerOf2Ceil(std::max<int64_t>(columns.getHint() / lanes, 1)));

  printer.printIndexMethod("offset", "segment", op.getOffset().front());
  printer.nameArguments(term, {"row"});
  printer.braces("__device__ void term(int row, int column, float (&values)[" +
                     Twine(lanes) + "]) const",
                 [&] {
                   printer.printLanes(term, term.getArgument(1), termRuns,
                                      lanes, {"values"});
                 });
  printer.nameArguments(finish, {"segment", "column", "acc[0][lane]"});
  printer.braces(
      "__device__ void finish(int segment, int column, const float (&acc)[1][" +
          Twine(lanes) + "]) const",
      [&] {
        printer.printLanes(finish, finish.getArgument(1),
                           {finish, finish.getArguments().drop_front()}, lanes,
                           {});
      });

  const plan::SizeExpr tiles =
      ceilDiv(context.toExpr(columns), columnThreads * lanes);
  return {.kernelTemplate = {
              .header = "common/segments.cuh",
              .declarations = printConfig(
                  {{"kThreads", kBlockThreads},

                   {"kLanes", lanes},
                   {"kColumnThreads", columnThreads}},
                  "  using Reducer = " + getReducerType(op.getReducerAttr()) +
                      ";\n"),
              .call = "gf::forEachSegment<Config>(body, " +
                      (columns.isStatic()
                           ? columns.str()
                           : "body." + printer.printSize(op.getColumns())) +
                      ");",
              .blocks = context.toExpr(count) * tiles,
              .threads = kBlockThreads}};
}

//===-- Sorts -------------------------------------------------------------===//

std::vector<KernelStage> emitSort(SortOp op, BlockPrinter &printer,
                                  const KernelContext &context) {
  printer.printIndexMethod("key", "position", op.getKey().front());
  std::vector<KernelStage> stages;
  for (gradfuse::cuda::SortStage &stage : gradfuse::cuda::buildSortStages(
           {.count = context.toExpr(op.getCount().getSize()),
            .numKeys = context.toExpr(op.getNumKeys()),
            .offsets = context.getView(op.getOffsets()),
            .order = context.getView(op.getOrder()),
            .rank = context.getView(op.getRank()),
            .scratch = context.getView(op.getScratch())}))
    stages.push_back({.suffix = "_" + stage.name,
                      .kernelTemplate = std::move(stage.kernelTemplate),
                      .cost = {.bytesRead = stage.bytesRead,
                               .bytesWritten = stage.bytesWritten},
                      .runsBody = stage.readsKeys});
  return stages;
}

} // namespace mlir::gf
