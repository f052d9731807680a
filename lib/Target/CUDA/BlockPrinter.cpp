#include "lib/Target/CUDA/BlockPrinter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::gf {

using llvm::formatv;

StringRef getStoredTypeName(Value tensor) {
  return gradfuse::info(getDType(getElementTypeOrSelf(tensor))).cudaStorageName;
}

/// The x of `1 + exp(x)`, or null.
static Value matchOnePlusExp(Value value) {
  if (auto sum = value.getDefiningOp<arith::AddFOp>())
    for (const unsigned one : {0, 1})
      if (auto power = sum->getOperand(1 - one).getDefiningOp<math::ExpOp>();
          power && matchPattern(sum->getOperand(one), m_OneFloat()))
        return power.getOperand();
  return {};
}

void BlockPrinter::braces(const Twine &head, function_ref<void()> inside,
                          StringRef tail) {
  out << head << " {\n";
  out.indent();
  inside();
  out.unindent();
  out << "}" << tail << "\n";
}

void BlockPrinter::nameArguments(Block &block,
                                 ArrayRef<StringRef> argumentNames) {
  for (auto [argument, name] : llvm::zip(block.getArguments(), argumentNames))
    setName(argument, name);
}

std::string BlockPrinter::getName(Value value) const {
  return names.at({value, names.contains({value, lane}) ? lane : kAnyLane});
}

void BlockPrinter::forBothLanes(function_ref<void(int)> each) {
  for (lane = 0; lane < 2; ++lane)
    each(lane);
  lane = kAnyLane;
}

std::string BlockPrinter::makeName(StringRef prefix) {
  return (prefix + Twine(nextName++)).str();
}

std::string BlockPrinter::printSize(SizeAttr size) {
  sizes.insert(size);
  return formatv("size{0}", llvm::find(sizes, size) - sizes.begin());
}

std::string BlockPrinter::printOffset(AffineExpr expr,
                                      ValueRange indices) const {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return std::to_string(constant.getValue());
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return getName(indices[dim.getPosition()]);
  auto binary = cast<AffineBinaryOpExpr>(expr);
  std::string lhs = printOffset(binary.getLHS(), indices);
  const std::string rhs = printOffset(binary.getRHS(), indices);
  // An index fits in 32 bits, but its sum or product with a constant may not.
  if (expr.getKind() == AffineExprKind::Add)
    return lhs + " + " + rhs +
           (isa<AffineConstantExpr>(binary.getRHS()) ? "LL" : "");
  if (binary.getLHS().getKind() == AffineExprKind::Add)
    lhs = "(" + lhs + ")";
  if (expr.getKind() == AffineExprKind::Mul)
    return lhs + " * " + rhs + "LL";
  return lhs + (expr.getKind() == AffineExprKind::Mod ? " % " : " / ") + rhs;
}

std::string BlockPrinter::printAddress(Value tensor, AffineExpr offset,
                                       ValueRange indices) const {
  return getName(tensor) + " + " + printOffset(offset, indices);
}

std::string BlockPrinter::printExpression(OpResult result) {
  Operation *op = result.getOwner();
  if (auto load = dyn_cast<LoadOp>(op)) {
    if (runElements.contains(op))
      return runElements.at(op);
    const std::string address = printAddress(
        load.getTensor(), load.getMap().getResult(0), load.getIndices());
    return "gf::load(" + address +
           (load.getGuard() ? ", " + getName(load.getGuard()) : "") + ")";
  }
  if (auto index = dyn_cast<IndexOp>(op))
    return printOffset(index.getMap().getResult(0), index.getIndices());
  if (auto symbol = dyn_cast<SymbolOp>(op))
    return printSize(symbol.getSize());
  if (auto round = dyn_cast<RoundOp>(op))
    return formatv("gf::roundTo<{0}>({1})", getTypeName(round.getPrecision()),
                   getName(round.getValue()));

  const std::optional<std::string> general = printArithmetic(
      result, llvm::map_to_vector(op->getOperands(),
                                  [&](Value each) { return getName(each); }));
  if (!general) {
    if (!unsupported)
      unsupported = op;
    return {};
  }
  if (isa<arith::DivFOp>(op) && matchPattern(op->getOperand(0), m_OneFloat())) {
    if (const Value exponent = matchOnePlusExp(op->getOperand(1)))
      return "gf::reciprocalOfOnePlusExp(" + getName(exponent) + ")";
    return "gf::reciprocal(" + getName(op->getOperand(1)) + ")";
  }
  if (auto power = dyn_cast<math::ExpOp>(op);
      power && power.getFastmath() == arith::FastMathFlags::afn)
    return "gf::fastExp(" + getName(power.getOperand()) + ")";
  return *general;
}

void BlockPrinter::printOp(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return setName(constant, printConstant(constant.getValue()));
  if (auto report = dyn_cast<ReportOp>(op)) {
    line("if (!{0})", getName(report.getOk()));
    checks.insert(report);
    return line("  status.report(firstCheck + {0}, {1});",
                llvm::find(checks, report) - checks.begin(),
                getName(report.getValue()));
  }
  if (auto store = dyn_cast<StoreOp>(op)) {
    if (runElements.contains(op))
      return line("{0} = {1};", runElements.at(op), getName(store.getValue()));
    return line("gf::store({0}, {1});",
                printAddress(store.getTensor(), store.getMap().getResult(0),
                             store.getIndices()),
                getName(store.getValue()));
  }
  if (op->getNumResults() == 0 && !unsupported)
    unsupported = op;
  for (const OpResult result : op->getResults()) {
    const std::string expression = printExpression(result);
    // An index that comes from 32 bits keeps them, which saves registers.
    const bool keepsType =
        result.getType().isIndex() && isa<IndexOp, arith::IndexCastOp>(op);
    setName(result, makeName("v"));
    line("const {0} {1} = {2};",
         keepsType ? "auto" : getTypeName(result.getType()), getName(result),
         expression);
  }
}

void BlockPrinter::printBlock(Block &block) {
  for (Operation &op : block.without_terminator())
    printOp(&op);
  for (Value yielded : block.getTerminator()->getOperands())
    line("return {0};", getName(yielded));
}

void BlockPrinter::printIndexMethod(StringRef name, StringRef argument,
                                    Block &block) {
  nameArguments(block, {argument});
  braces("__device__ int " + name + "(int " + argument + ") const",
         [&] { printBlock(block); });
}

void BlockPrinter::printLanes(Block &block, Value column,
                              const RunAnalysis &analysis, int64_t lanes,
                              ArrayRef<std::string> yielded) {
  for (Operation &op : block.without_terminator())
    if (!analysis.varies(&op))
      printOp(&op);

  setName(column, "column");
  SmallVector<std::string> stores;
  for (const Run &run : analysis.getRuns()) {
    const std::string array = makeName("run");
    line("gf::Wide<{0}> {1}[{2}];", getStoredTypeName(run.tensor), array,
         lanes * run.stride);
    const std::string address =
        printAddress(run.tensor, run.start, run.indices);
    if (run.isStore)
      stores.push_back(formatv("gf::storeRun<{0}>({1}, {2});",
                               run.getStep(lanes), address, array));
    else
      line("gf::loadRun<{0}>({1}, {2}{3});", run.getStep(lanes), array, address,
           run.guard ? ", " + getName(run.guard) : "");
    for (auto [op, place] : run.accesses)
      runElements[op] = run.stride == 1 ? array + "[lane]"
                                        : formatv("{0}[{1} * lane + {2}]",
                                                  array, run.stride, place)
                                              .str();
  }

  setName(column, "(column + lane)");
  line("#pragma unroll");
  braces("for (int lane = 0; lane < " + Twine(lanes) + "; ++lane)", [&] {
    for (Operation &op : block.without_terminator())
      if (analysis.varies(&op))
        printOp(&op);
    for (auto [array, value] :
         llvm::zip_equal(yielded, block.getTerminator()->getOperands()))
      line("{0}[lane] = {1};", array, getName(value));
  });
  for (const std::string &store : stores)
    line("{0}", store);
}

} // namespace mlir::gf
