// The dialect's registration and its attributes.
#include "dialect/Interfaces/ScalarBuilder.h"
#include "dialect/Kernel/KernelOps.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FoldInterfaces.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/TypeSwitch.h"

// clang-format off
#include "dialect/Kernel/Dialect.cpp.inc"
#include "dialect/Kernel/Enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/Kernel/Attributes.cpp.inc"
// clang-format on

namespace mlir::gf {
namespace {

struct Inlining : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  using DialectInlinerInterface::isLegalToInline;

  bool isLegalToInline(Operation *, Region *, bool,
                       IRMapping &) const override {
    return true;
  }
};

/// Keeps constants in the region that uses them, which becomes a function.
struct Folding : DialectFoldInterface {
  using DialectFoldInterface::DialectFoldInterface;

  bool shouldMaterializeInto(Region *) const override { return true; }
};

} // namespace

void GfkDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dialect/Kernel/Attributes.cpp.inc"
      >();
  addInterfaces<Inlining, Folding>();
  registerTrustedOps();
  registerChainOps();
  registerFusionOps();
  registerKernelOps();
}

LogicalResult GfkDialect::verifyOperationAttribute(Operation *op,
                                                   NamedAttribute attribute) {
  if (isa<ModuleOp>(op) && attribute.getName() == OptionsAttr::kName &&
      isa<OptionsAttr>(attribute.getValue()))
    return success();
  if (attribute.getName() == NoteAttr::kName &&
      isa<NoteAttr>(attribute.getValue()))
    return success();
  return emitError(op->getLoc(), "unknown attribute '")
         << attribute.getName().strref() << "' on " << op->getName();
}

static std::optional<RegisteredOperationName> findOp(StringRef mnemonic,
                                                     MLIRContext *context) {
  return RegisteredOperationName::lookup(("gf." + mnemonic).str(), context);
}

ReducerAttr ReducerAttr::of(Operation *op) {
  if (!isa<ReductionOpInterface, SoftmaxStatsOp>(op))
    return {};
  return get(op->getContext(), op->getName().stripDialect());
}

ReducerAttr ReducerAttr::getSum(MLIRContext *context) {
  return get(context, "sum");
}

Attribute ReducerAttr::parse(AsmParser &parser, Type) {
  const SMLoc loc = parser.getCurrentLocation();
  StringRef mnemonic;
  if (parser.parseLess() || parser.parseKeyword(&mnemonic) ||
      parser.parseGreater())
    return {};
  const ReducerAttr reducer = get(parser.getContext(), mnemonic);
  const auto name = findOp(mnemonic, parser.getContext());
  if (reducer.isSoftmax() ||
      (name && name->hasInterface<ReductionOpInterface>()))
    return reducer;
  parser.emitError(loc, "expected the name of a reduction, found ") << mnemonic;
  return {};
}

void ReducerAttr::print(AsmPrinter &printer) const {
  printer << '<' << getOpName() << '>';
}

RegisteredOperationName ReducerAttr::getReduction() const {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the parser has checked.
  return *findOp(getOpName(), getContext());
}

float ReducerAttr::getIdentity() const {
  return getReduction().getInterface<ReductionOpInterface>()->getIdentity();
}

std::unique_ptr<Region> ReducerAttr::buildCombiner() const {
  auto region = std::make_unique<Region>();
  OpBuilder builder(getContext());
  const Location loc = builder.getUnknownLoc();
  const Type f32 = builder.getF32Type();
  Block *block = builder.createBlock(region.get(), {}, {f32, f32}, {loc, loc});
  ScalarBuilder s{builder, loc};
  YieldOp::create(
      builder, loc,
      getReduction().getInterface<ReductionOpInterface>()->buildCombiner(
          s, block->getArgument(0), block->getArgument(1)));
  return region;
}

} // namespace mlir::gf
