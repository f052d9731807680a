#include "dialect/Graph/Syntax.h"

#include "dialect/Graph/Origin.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gf {

// Sizes

/// A number, or a symbol with its hint.
static ParseResult parseFactor(AsmParser &parser, Size &factor) {
  const SMLoc loc = parser.getCurrentLocation();
  int64_t number = Symbol::kDefaultHint;
  StringRef name;
  if (failed(parser.parseOptionalKeyword(&name))) {
    if (parser.parseInteger(number))
      return failure();
    factor = number;
    return success();
  }
  if (succeeded(parser.parseOptionalLParen()) &&
      (parser.parseInteger(number) || parser.parseRParen()))
    return failure();
  if (number < 1 || number > INT32_MAX)
    return parser.emitError(loc, "expected a hint from 1 to 2^31 - 1, found ")
           << number;
  factor = Size(Symbol{parser.getBuilder().getStringAttr(name), number});
  return success();
}

FailureOr<Size> parseSize(AsmParser &parser) {
  // Far more than any size has. Adding one takes time for each that is there.
  constexpr int kMaxFactors = 1024;
  const SMLoc loc = parser.getCurrentLocation();
  Size sum = 0, term = succeeded(parser.parseOptionalMinus()) ? -1 : 1;
  for (int count = 0; count < kMaxFactors; ++count) {
    Size factor;
    if (parseFactor(parser, factor))
      return failure();
    term = term * factor;
    if (succeeded(parser.parseOptionalStar()))
      continue;
    sum = sum + term;
    if (succeeded(parser.parseOptionalPlus()))
      term = 1;
    else if (succeeded(parser.parseOptionalMinus()))
      term = -1;
    else if (sum.isAtMost(-1))
      return parser.emitError(loc,
                              "expected a size that can be positive, found ")
             << sum.str();
    else
      return sum;
  }
  return parser.emitError(loc, "a size is past the limit of ")
         << kMaxFactors << " factors";
}

Attribute SizeAttr::parse(AsmParser &parser, Type) {
  if (parser.parseLess())
    return {};
  const std::optional<Size> size = parseSize(parser);
  return !size || parser.parseGreater() ? nullptr
                                        : get(parser.getContext(), *size);
}

void SizeAttr::print(AsmPrinter &printer) const {
  printer << '<' << getSize().str(/*withHints=*/true) << '>';
}

// Origins

static OriginAttr parseBareOrigin(AsmParser &parser) {
  StringRef name;
  int32_t number = 0;
  if (parser.parseKeyword(&name) || parser.parseLParen() ||
      parser.parseInteger(number) || parser.parseRParen())
    return {};
  return OriginAttr::get(parser.getContext(), name, number);
}

static void printBareOrigin(AsmPrinter &printer, OriginAttr origin) {
  printer << origin.getOpName() << '(' << origin.getNumber() << ')';
}

Attribute OriginAttr::parse(AsmParser &parser, Type) {
  const OriginAttr origin =
      parser.parseLess() ? OriginAttr() : parseBareOrigin(parser);
  return !origin || parser.parseGreater() ? nullptr : origin;
}

void OriginAttr::print(AsmPrinter &printer) const {
  printer << '<';
  printBareOrigin(printer, *this);
  printer << '>';
}

ParseResult parseOrigin(OpAsmParser &parser, OperationState &state) {
  if (failed(parser.parseOptionalKeyword("from")))
    return success();
  const OriginAttr origin = parseBareOrigin(parser);
  if (origin)
    state.attributes.set(kOriginAttr, origin);
  return success(origin != nullptr);
}

void printOrigin(OpAsmPrinter &printer, Operation *op) {
  if (const OriginAttr origin = getOrigin(op))
    printBareOrigin(printer << " from ", origin);
}

// Ops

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
      parser.parseColonType(type) || parseOrigin(parser, state))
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
  printer.printOptionalAttrDict(llvm::to_vector(op->getDiscardableAttrs()),
                                {kOriginAttr});
  printer << " : ";
  Type result = op->getResult(0).getType();
  if (op->getNumResults() == 1 &&
      llvm::all_of(op->getOperandTypes(),
                   [&](Type type) { return type == result; }))
    printer << result;
  else
    printer.printFunctionalType(op);
  printOrigin(printer, op);
}

} // namespace mlir::gf
