#include "lib/Target/CUDA/Reducers.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::gf {

static std::string getCombinerName(ReducerAttr reducer) {
  return "Combine_" + reducer.getOpName().str();
}

std::string getReducerType(Attribute attribute) {
  const auto reducer = cast<ReducerAttr>(attribute);
  return reducer.isSoftmax() ? "gf::Softmax"
                             : "gf::Fold<" + getCombinerName(reducer) + ">";
}

static void printCombiner(ReducerAttr reducer, BlockPrinter &printer) {
  const std::unique_ptr<Region> combiner = reducer.buildCombiner();
  OpBuilder builder(reducer.getContext());
  const OwningOpRef<arith::ConstantOp> identity =
      arith::ConstantOp::create(builder, builder.getUnknownLoc(),
                                builder.getF32FloatAttr(reducer.getIdentity()));
  printer.printOp(*identity);
  printer.line("__device__ static float identity() {{ return {0}; }",
               printer.getName(identity.get()));
  printer.nameArguments(combiner->front(), {"lhs", "rhs"});
  printer.braces("__device__ static float combine(float lhs, float rhs)",
                 [&] { printer.printBlock(combiner->front()); });
}

std::string printCombiners(KernelOp kernel) {
  llvm::SetVector<ReducerAttr> reducers;
  kernel.getTemplate()->walk([&](Operation *op) {
    if (op->getNumRegions() != 0)
      op->getAttrDictionary().walk(
          [&](ReducerAttr reducer) { reducers.insert(reducer); });
  });
  std::string text;
  llvm::raw_string_ostream stream(text);
  for (const ReducerAttr reducer : reducers) {
    if (reducer.isSoftmax())
      continue;
    BlockPrinter printer(stream);
    printer.braces(
        "struct " + getCombinerName(reducer),
        [&] { printCombiner(reducer, printer); }, ";\n");
  }
  return text;
}

void nameTotals(BlockPrinter &printer, ArrayAttr reducers,
                ArrayRef<std::string> variables, ValueRange totals) {
  auto total = totals.begin();
  for (auto [reducer, variable] : llvm::zip_equal(reducers, variables)) {
    if (cast<ReducerAttr>(reducer).isSoftmax())
      printer.setName(*total++, variable + ".largest");
    printer.setName(*total++, variable + ".total");
  }
}

void printReducingLanes(BlockPrinter &printer, Block &block, Value column,
                        const RunAnalysis &analysis, int64_t lanes,
                        ArrayRef<std::string> reducers) {
  SmallVector<std::string> terms;
  for (size_t i = 0; i < reducers.size(); ++i)
    printer.line("float {0}[{1}];",
                 terms.emplace_back(printer.makeName("terms")), lanes);
  printer.printLanes(block, column, analysis, lanes, terms);
  for (auto [reducer, array] : llvm::zip_equal(reducers, terms))
    printer.line("{0}.add({1});", reducer, array);
}

} // namespace mlir::gf
