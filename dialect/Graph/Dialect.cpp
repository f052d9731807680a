// The dialect's registration, attributes, shared syntax and bytecode version.

#include "dialect/Graph/Signature.h"
#include "dialect/Ops.h"
#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

// clang-format off
#include "dialect/Graph/Dialect.cpp.inc"
#include "dialect/Graph/Enums.cpp.inc"
#include "dialect/Interfaces/Interfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/Graph/Attributes.cpp.inc"
// clang-format on

namespace mlir::gf {
namespace {

/// Prints #gf.size<T> as #T, and #gf.size<8 * T> as #Tx8.
struct SizeAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute, raw_ostream &os) const override {
    auto size = dyn_cast<SizeAttr>(attribute);
    if (!size || !size.getSymbol())
      return AliasResult::NoAlias;
    os << size.getSymbol().strref();
    if (size.getFactor() != 1)
      os << 'x' << size.getFactor();
    return AliasResult::FinalAlias;
  }
};

/// Lets MLIR's own inliner move graph ops.
struct Inlining : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  using DialectInlinerInterface::isLegalToInline;

  bool isLegalToInline(Operation *op, Region *, bool,
                       IRMapping &) const override {
    // Inlining a function with a rule of its own would lose the rule.
    return !op->getParentOp()->hasAttr(kVjpAttr);
  }
};

/// Raise this when an op changes its meaning, and upgrade older files below.
constexpr uint64_t kBytecodeVersion = 1;

struct BytecodeVersioning : BytecodeDialectInterface {
  explicit BytecodeVersioning(Dialect *dialect)
      : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const override {
    writer.writeVarInt(kBytecodeVersion);
  }

  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const override {
    uint64_t version = 0;
    if (failed(reader.readVarInt(version)))
      return nullptr;
    if (version != kBytecodeVersion) {
      reader.emitError("expected bytecode of the gf dialect's version ")
          << kBytecodeVersion << ", found version " << version;
      return nullptr;
    }
    return std::make_unique<DialectVersion>();
  }
};

} // namespace

void GfDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialect/Graph/Attributes.cpp.inc"
      >();
  addInterfaces<SizeAliases, Inlining, BytecodeVersioning>();
  registerArithmeticOps();
  registerActivationOps();
  registerConversionOps();
  registerShapeOps();
  registerReductionOps();
  registerIndexOps();
  registerMatmulOps();
  registerMoeOps();
  registerLossOps();
  registerCustomOps();
  registerKernelOps();
}

Attribute SizeAttr::parse(AsmParser &parser, Type) {
  if (parser.parseLess())
    return {};
  SMLoc loc = parser.getCurrentLocation();
  int64_t factor = 1;
  StringRef symbol;
  OptionalParseResult number = parser.parseOptionalInteger(factor);
  if (number.has_value() && succeeded(*number) && factor >= 0 &&
      succeeded(parser.parseOptionalGreater()))
    return get(parser.getContext(), Size(factor));
  if ((number.has_value() && (failed(*number) || parser.parseStar())) ||
      parser.parseKeyword(&symbol) || parser.parseGreater())
    return {};
  if (factor <= 0) {
    parser.emitError(loc, "expected a positive factor, found ") << factor;
    return {};
  }
  return get(parser.getContext(), factor,
             parser.getBuilder().getStringAttr(symbol));
}

void SizeAttr::print(AsmPrinter &printer) const {
  printer << '<' << Size(getFactor(), getSymbol()).str() << '>';
}

template <typename EnumAttr>
static ParseResult parseEnum(OpAsmParser &parser, Attribute &value) {
  value = EnumAttr::parse(parser, {});
  return success(value != nullptr);
}

/// What follows an attribute's name: `<case>`, `[1, 2]`, `(value)` or nothing.
static ParseResult parseAttributeValue(OpAsmParser &parser, StringRef name,
                                       Attribute &value) {
  if (name == PredicateAttr::getMnemonic())
    return parseEnum<PredicateAttr>(parser, value);
  if (name == ReductionAttr::getMnemonic())
    return parseEnum<ReductionAttr>(parser, value);
  if (succeeded(parser.parseOptionalLParen()))
    return failure(parser.parseAttribute(value) || parser.parseRParen());
  if (succeeded(parser.parseOptionalLSquare())) {
    if (succeeded(parser.parseOptionalRSquare())) {
      value = parser.getBuilder().getDenseI64ArrayAttr({});
      return success();
    }
    value = DenseI64ArrayAttr::parseWithoutBraces(parser, {});
    return failure(!value || parser.parseRSquare());
  }
  value = parser.getBuilder().getUnitAttr();
  return success();
}

static void printAttributeValue(OpAsmPrinter &printer, Attribute value) {
  TypeSwitch<Attribute>(value)
      .Case([](UnitAttr) {})
      .Case<PredicateAttr, ReductionAttr, DenseI64ArrayAttr>(
          [&](auto bracketed) { bracketed.print(printer); })
      .Default([&](Attribute other) {
        printer << '(';
        // An infinity prints in hexadecimal, and alone would read as an
        // integer.
        auto real = dyn_cast<FloatAttr>(other);
        if (real && !real.getValue().isFinite())
          printer.printAttribute(other);
        else
          printer.printAttributeWithoutType(other);
        printer << ')';
      });
}

static ParseResult parseAttributes(OpAsmParser &parser, OperationState &state) {
  // Far more than any op has. Adding one takes time for each that is there.
  constexpr size_t kMaxAttributes = 64;
  SMLoc loc = parser.getCurrentLocation();
  for (StringRef name; succeeded(parser.parseOptionalKeyword(&name));) {
    if (state.attributes.getAttrs().size() == kMaxAttributes)
      return parser.emitError(loc, "more attributes than any op has");
    Attribute value;
    if (parseAttributeValue(parser, name, value))
      return failure();
    if (state.attributes.set(name, value))
      return parser.emitError(loc, "attribute '") << name << "' is given twice";
  }
  if (parser.parseOptionalAttrDict(state.attributes))
    return failure();
  return state.name.verifyInherentAttrs(state.attributes, [&] {
    return parser.emitError(loc) << "'" << state.name << "' op ";
  });
}

ParseResult parseGraphOp(OpAsmParser &parser, OperationState &state) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  Type type;
  if (parser.parseOperandList(operands) || parseAttributes(parser, state) ||
      parser.parseColonType(type))
    return failure();
  if (auto function = dyn_cast<FunctionType>(type)) {
    state.addTypes(function.getResults());
    return parser.resolveOperands(operands, function.getInputs(), loc,
                                  state.operands);
  }
  state.addTypes(type);
  return parser.resolveOperands(operands, type, state.operands);
}

void printGraphOp(OpAsmPrinter &printer, Operation *op, StringRef names) {
  if (op->getNumOperands() != 0)
    printer << ' ' << op->getOperands();
  for (StringRef name : llvm::split(names, ' ')) {
    if (Attribute value = op->getInherentAttr(name).value_or(nullptr)) {
      printer << ' ' << name;
      printAttributeValue(printer, value);
    }
  }
  printer.printOptionalAttrDict(llvm::to_vector(op->getDiscardableAttrs()));
  printer << " : ";
  Type result = op->getResult(0).getType();
  if (op->getNumResults() == 1 &&
      llvm::all_of(op->getOperandTypes(),
                   [&](Type type) { return type == result; }))
    printer << result;
  else
    printer.printFunctionalType(op);
}

} // namespace mlir::gf
