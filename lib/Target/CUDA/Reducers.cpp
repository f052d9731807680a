#include "lib/Target/CUDA/Reducers.h"

namespace mlir::gf {

StringRef getReducerType(Attribute reducer) {
  switch (cast<ReducerAttr>(reducer).getValue()) {
  case Reducer::Sum:
    return "gf::Sum";
  case Reducer::Max:
    return "gf::Max";
  case Reducer::Softmax:
    return "gf::Softmax";
  }
  llvm_unreachable("unknown reducer");
}

void nameTotals(BlockPrinter &printer, ArrayAttr reducers,
                ArrayRef<std::string> variables, ValueRange totals) {
  auto total = totals.begin();
  for (auto [reducer, variable] : llvm::zip_equal(reducers, variables)) {
    if (cast<ReducerAttr>(reducer).getValue() == Reducer::Softmax)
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
