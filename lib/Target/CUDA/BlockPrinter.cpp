#include "lib/Target/CUDA/BlockPrinter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Format.h"

namespace mlir::gf {

using llvm::formatv;

StringRef getTypeName(Type type) {
  if (type.isBF16())
    return "gf::bf16";
  if (type.isF16())
    return "gf::f16";
  if (type.isF32())
    return "float";
  if (type.isIndex())
    return "auto";
  if (type.isInteger(1))
    return "bool";
  return type.isInteger(32) ? "int" : "long long";
}

StringRef getStoredTypeName(Value tensor) {
  const Type type = getElementTypeOrSelf(tensor);
  return type.isInteger(1) ? "gf::mask" : getTypeName(type);
}

static std::string printConstant(TypedAttr constant) {
  if (auto integer = dyn_cast<IntegerAttr>(constant)) {
    if (integer.getType().isInteger(1))
      return integer.getValue().isZero() ? "false" : "true";
    if (integer.getInt() == std::numeric_limits<int64_t>::min())
      return "(-9223372036854775807LL - 1)";
    return formatv(integer.getInt() < 0 ? "({0}{1})" : "{0}{1}",
                   integer.getInt(),
                   integer.getType().isInteger(64) ? "LL" : "");
  }
  const APFloat value = cast<FloatAttr>(constant).getValue();
  std::string magnitude = value.isNaN() ? "gf::nan()" : "gf::infinity()";
  if (value.isFinite()) {
    // Nine digits bring back every bit of a float.
    magnitude.clear();
    llvm::raw_string_ostream(magnitude)
        << llvm::format("%.9g", std::abs(value.convertToFloat()));
    magnitude +=
        magnitude.find_first_of(".e") == std::string::npos ? ".0F" : "F";
  }
  return value.isNegative() ? "(-" + magnitude + ")" : magnitude;
}

/// The C++ for an op, with `{N}` for operand N. Empty if there is none.
static StringRef getFormat(Operation *op) {
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return llvm::StringSwitch<StringRef>(stringifyEnum(compare.getPredicate()))
        .Case("eq", "{0} == {1}")
        .Case("ne", "{0} != {1}")
        .Case("slt", "{0} < {1}")
        .Case("sle", "{0} <= {1}")
        .Case("sgt", "{0} > {1}")
        .Case("sge", "{0} >= {1}")
        .Case("ult", "0ULL + {0} < 0ULL + {1}")
        .Case("ule", "0ULL + {0} <= 0ULL + {1}")
        .Case("ugt", "0ULL + {0} > 0ULL + {1}")
        .Case("uge", "0ULL + {0} >= 0ULL + {1}");
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return llvm::StringSwitch<StringRef>(stringifyEnum(compare.getPredicate()))
        .Case("oeq", "{0} == {1}")
        .Case("une", "{0} != {1}")
        .Case("olt", "{0} < {1}")
        .Case("ole", "{0} <= {1}")
        .Case("ogt", "{0} > {1}")
        .Case("oge", "{0} >= {1}")
        .Case("ult", "!({0} >= {1})")
        .Case("ule", "!({0} > {1})")
        .Case("ugt", "!({0} <= {1})")
        .Case("uge", "!({0} < {1})")
        .Case("one", "{0} < {1} || {0} > {1}")
        .Case("ueq", "!({0} < {1} || {0} > {1})")
        .Case("uno", "isnan({0}) || isnan({1})")
        .Case("ord", "!isnan({0}) && !isnan({1})")
        .Default("");
  // C++ leaves a conversion out of range undefined. These saturate.
  if (isa<arith::FPToSIOp>(op))
    return op->getResult(0).getType().isInteger(32)
               ? "isnan({0}) ? 0 : __float2int_rz({0})"
               : "isnan({0}) ? 0 : __float2ll_rz({0})";
  return llvm::StringSwitch<StringRef>(op->getName().getStringRef())
      .Case("arith.addf", "{0} + {1}")
      .Case("arith.subf", "{0} - {1}")
      .Case("arith.mulf", "gf::mul({0}, {1})")
      // Unsigned arithmetic wraps, where signed would be undefined.
      .Case("arith.addi", "0ULL + {0} + {1}")
      .Case("arith.subi", "0ULL + {0} - {1}")
      .Case("arith.muli", "1ULL * {0} * {1}")
      .Case("arith.divf", "gf::divide({0}, {1})")
      .Case("arith.divsi", "{0} / {1}")
      .Case("arith.floordivsi", "gf::floorDivide({0}, {1})")
      .Case("arith.negf", "-{0}")
      .Case("arith.maximumf", "gf::maximum({0}, {1})")
      .Case("arith.minimumf", "gf::minimum({0}, {1})")
      .Case("arith.maxsi", "max({0}, {1})")
      .Case("arith.minsi", "min({0}, {1})")
      .Case("arith.andi", "{0} & {1}")
      .Case("arith.ori", "{0} | {1}")
      .Case("arith.xori", "{0} ^ {1}")
      .Case("arith.select", "{0} ? {1} : {2}")
      // The declared type converts. Only masks are extended as unsigned.
      .Cases({"arith.extsi", "arith.extui", "arith.trunci", "arith.sitofp",
              "arith.uitofp", "arith.index_cast"},
             "{0}")
      .Case("math.absf", "fabsf({0})")
      .Case("math.exp", "expf({0})")
      .Case("math.log", "logf({0})")
      .Case("math.log1p", "log1pf({0})")
      .Case("math.sqrt", "sqrtf({0})")
      .Case("math.rsqrt", "rsqrtf({0})")
      .Case("math.tanh", "tanhf({0})")
      .Case("math.erf", "erff({0})")
      .Default("");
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

std::string BlockPrinter::printExpression(Operation *op) {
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
  if (isa<arith::DivFOp>(op) && matchPattern(op->getOperand(0), m_OneFloat())) {
    if (const Value exponent = matchOnePlusExp(op->getOperand(1)))
      return "gf::reciprocalOfOnePlusExp(" + getName(exponent) + ")";
    return "gf::reciprocal(" + getName(op->getOperand(1)) + ")";
  }

  if (auto power = dyn_cast<math::ExpOp>(op);
      power && power.getFastmath() == arith::FastMathFlags::afn)
    return "gf::fastExp(" + getName(power.getOperand()) + ")";

  StringRef format = getFormat(op);
  if (format.empty() && !unsupported)
    unsupported = op;
  std::string text;
  for (; format.contains('{'); format = format.split('}').second) {
    auto [before, after] = format.split('{');
    text += before.str() + getName(op->getOperand(after.front() - '0'));
  }
  return text + format.str();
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
  const std::string expression = printExpression(op);
  for (Value result : op->getResults()) {
    setName(result, makeName("v"));
    line("const {0} {1} = {2};", getTypeName(result.getType()), getName(result),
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
