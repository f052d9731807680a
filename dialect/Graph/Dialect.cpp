// The dialect's registration, its aliases and its bytecode version.

#include "dialect/Graph/Signature.h"
#include "dialect/Ops.h"
#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

// clang-format off
#include "dialect/Graph/Dialect.cpp.inc"
#include "dialect/Graph/Enums.cpp.inc"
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
    if (!size || size.getSize().isStatic())
      return AliasResult::NoAlias;
    const Size &value = size.getSize();
    for (auto [number, term] : llvm::enumerate(value.getTerms())) {
      os << (term.factor < 0 ? "_less_" : number == 0 ? "" : "_and_");
      llvm::interleave(
          term.symbols, os, [&](Symbol symbol) { os << symbol.name.strref(); },
          "x");
      if (std::abs(term.factor) != 1)
        os << 'x' << std::abs(term.factor);
    }
    if (const int64_t constant = value.getConstant())
      os << (constant < 0 ? "_less_" : "_and_") << std::abs(constant);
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
  parseElementTypes();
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
  registerCheckedOps();
}

} // namespace mlir::gf
