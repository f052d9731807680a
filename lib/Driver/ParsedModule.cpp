#include "lib/Driver/ParsedModule.h"

#include "dialect/Graph/Signature.h"

#include "dialect/Ops.h"
#include "gradfuse/Tensor.h"
#include "lib/Driver/SourceText.h"
#include "passes/Limits.h"
#include "runtime/core/Errors.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;

namespace gradfuse {
namespace {

/// Leaves room for sizes in bytes and for FLOP counts in 64 bits.
constexpr int kMaxElementBits = 44;
constexpr size_t kMaxMessageBytes = 8192;

LogicalResult checkShapeLimits(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type)
    return success();
  if (type.getShape().size() > kMaxRank)
    return emitError(value.getLoc())
           << "rank " << type.getRank() << " is past the limit of " << kMaxRank;
  uint64_t elements = 1;
  for (int64_t size : type.getShape())
    elements = llvm::SaturatingMultiply<uint64_t>(elements,
                                                  std::max<int64_t>(size, 1));
  if (elements >> kMaxElementBits)
    return emitError(value.getLoc()) << type << " is past the limit of 2^"
                                     << kMaxElementBits << " elements";
  return success();
}

/// Runs before the verifier, so it trusts nothing but the IR's structure.
LogicalResult checkLimits(Operation *op, int depth, int &count) {
  if (depth > kMaxNesting)
    return emitError(op->getLoc())
           << "nesting is deeper than the limit of " << kMaxNesting;
  if (++count > kMaxOps)
    return emitError(op->getLoc())
           << "the program is past the limit of " << kMaxOps << " ops";
  auto areWithinLimits = [](ValueRange values) {
    return llvm::all_of(
        values, [](Value value) { return succeeded(checkShapeLimits(value)); });
  };
  if (!areWithinLimits(op->getResults()))
    return failure();
  for (Region &region : op->getRegions())
    for (Block &block : region) {
      if (!areWithinLimits(block.getArguments()))
        return failure();
      for (Operation &inner : block)
        if (failed(checkLimits(&inner, depth + 1, count)))
          return failure();
    }
  return success();
}

} // namespace

ParsedModule::ParsedModule() {
  context.loadDialect<gf::GfDialect>();
  context.printOpOnDiagnostic(false);
  // What a warning says is in the plan. And a parser may find a million errors,
  // each of which would quote a line of any length.
  context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
    return success(diagnostic.getSeverity() != DiagnosticSeverity::Error ||
                   diagnostics.size() > kMaxMessageBytes);
  });
}

Result<std::unique_ptr<ParsedModule>>
ParsedModule::parse(std::string_view source, std::string_view name) {
  if (source.size() > kMaxProgramBytes)
    return makeError(ErrorCode::InvalidProgram, name, ": ", source.size(),
                     " bytes are past the limit of ", kMaxProgramBytes);
  bool isText = !isBytecode(llvm::MemoryBufferRef(source, name));
  Result<std::string> text =
      isText ? prepareText(source, name) : std::string(source);
  GRADFUSE_TRY(text);

  std::unique_ptr<ParsedModule> program(new ParsedModule);
  program->sources.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(*text, name), llvm::SMLoc());
  program->parsed = parseSourceFile<ModuleOp>(
      program->sources,
      ParserConfig(&program->context, /*verifyAfterParse=*/false));
  int count = 0;
  if (!program->parsed || failed(checkLimits(program->module(), 0, count)) ||
      failed(verify(program->module()))) {
    // The bytecode reader's errors have no location.
    return isText ? program->error() : about(name, program->error());
  }
  if (isText)
    gf::nameArgumentsFromSource(program->module(), *text);
  return program;
}

Result<void> ParsedModule::requireGraph() const {
  const WalkResult walked =
      module().walk<WalkOrder::PreOrder>([](Operation *op) -> WalkResult {
        if (op->hasAttr(gf::OptionsAttr::kName))
          return emitError(op->getLoc(), "a program to compile cannot hold ")
                 << gf::OptionsAttr::kName << ": give those as flags";
        if (!isa_and_present<gf::GfkDialect>(op->getDialect()))
          return WalkResult::advance();
        return op->emitOpError(
            "is made by the compiler and cannot be compiled again: give the "
            "program that it came from, or run this on --device=ref");
      });
  if (walked.wasInterrupted())
    return error();
  return {};
}

LogicalResult
ParsedModule::markF32Gradients(ArrayRef<std::string> names) const {
  if (names.empty())
    return success();
  func::FuncOp func = gf::findEntry(module()).value_or(gf::Entry()).forward;
  if (!func)
    return failure();
  llvm::StringMap<unsigned> floats;
  for (auto [index, argument] : llvm::enumerate(func.getArguments()))
    if (gf::isFloat(argument))
      floats[gf::getArgumentName(func, index)] = index;
  for (const std::string &name : names) {
    if (!floats.contains(name))
      return emitError(func.getLoc(), "'f32Gradients' names '")
             << name << "', which is no argument that holds floats";
    func.setArgAttr(floats[name], gf::kGradAttr,
                    TypeAttr::get(Float32Type::get(func.getContext())));
  }
  return success();
}

Error ParsedModule::error() const {
  StringRef message = StringRef(diagnostics).rtrim();
  return makeError(ErrorCode::InvalidProgram,
                   std::string_view(message.take_front(kMaxMessageBytes)),
                   message.size() > kMaxMessageBytes ? "..." : "");
}

} // namespace gradfuse
