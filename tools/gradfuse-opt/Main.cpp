// mlir-opt for the gf and gfk dialects.

#include "dialect/Graph/Signature.h"
#include "dialect/Ops.h"
#include "lib/Driver/SourceText.h"
#include "lib/Driver/Targets.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "passes/Pipelines.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

using namespace mlir;

namespace {

/// Names arguments after the source text before the first pass runs. It cannot
/// be a pass itself, because --pass-pipeline replaces those added before it.
class ArgumentNamer : public PassInstrumentation {
public:
  explicit ArgumentNamer(StringRef source) : source(source) {}

  void runBeforePass(Pass *, Operation *op) override {
    if (auto module = dyn_cast<ModuleOp>(op); module && !op->getParentOp())
      gf::nameArgumentsFromSource(module, std::exchange(source, {}));
  }

private:
  StringRef source;
};

/// Gives the namer something to run before, when no pass is asked for.
struct EmptyPass : PassWrapper<EmptyPass, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(EmptyPass)
  void runOnOperation() override {}
};

} // namespace

static LogicalResult run(StringRef inputPath, StringRef outputPath,
                         DialectRegistry &registry) {
  const MlirOptMainConfig flags = MlirOptMainConfig::createFromCLOptions();
  if (flags.shouldShowDialects() || flags.shouldListPasses())
    return MlirOptMain(llvm::outs(), nullptr, registry, flags);

  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> input = openInputFile(inputPath, &error);
  std::unique_ptr<llvm::ToolOutputFile> output =
      input ? openOutputFile(outputPath, &error) : nullptr;
  if (!output) {
    llvm::errs() << error << '\n';
    return failure();
  }
  std::string source;
  if (!isBytecode(*input)) {
    auto text = gradfuse::prepareText(input->getBuffer(), inputPath);
    if (!text) {
      llvm::errs() << text.error().message << '\n';
      return failure();
    }
    source = std::move(*text);
    input =
        llvm::MemoryBuffer::getMemBuffer(source, input->getBufferIdentifier());
  }

  MlirOptMainConfig config = flags;
  config.setPassPipelineSetupFn([&](PassManager &manager) {
    manager.addInstrumentation(std::make_unique<ArgumentNamer>(source));
    LogicalResult result = flags.setupPassPipeline(manager);
    if (manager.empty())
      manager.addPass(std::make_unique<EmptyPass>());
    return result;
  });
  if (failed(MlirOptMain(output->os(), std::move(input), registry, config)))
    return failure();
  output->keep();
  return success();
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  registerTransformsPasses();
  gf::registerPassesAndPipelines();
  DialectRegistry registry;
  registry.insert<gf::GfDialect, gf::GfkDialect, arith::ArithDialect,
                  func::FuncDialect, math::MathDialect>();
  func::registerInlinerExtension(registry);
  gradfuse::registerTargets(registry);
  auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "gradfuse-opt: runs gradfuse's passes on IR\n", registry);
  return asMainReturnCode(run(input, output, registry));
}
