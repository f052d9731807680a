#include "gradfuse/Compiler.h"

#include "dialect/Graph/Signature.h"
#include "lib/Driver/CompileHooks.h"
#include "lib/Driver/ParsedModule.h"
#include "lib/Driver/Targets.h"
#include "lib/Plan/EmitPlan.h"
#include "passes/Limits.h"
#include "passes/Pipelines.h"
#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"
#include "runtime/core/files/Files.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace gradfuse {
namespace {

/// Shows the IR after each pass that changes it, and under the stage's name
/// after the stage's last pass.
class IrObserver : public PassInstrumentation {
public:
  IrObserver(const CompileHooks &hooks, StringRef stage, size_t passes)
      : hooks(hooks), stage(stage), passesLeft(passes) {}

  void runBeforePass(Pass *, Operation *module) override {
    before.emplace(module);
  }

  void runAfterPass(Pass *pass, Operation *module) override {
    if (--passesLeft != 0 && before == OperationFingerPrint(module))
      return;
    std::string ir;
    llvm::raw_string_ostream(ir) << *module << "\n";
    hooks.afterPass(passesLeft == 0 ? stage : pass->getArgument(), ir);
  }

private:
  const CompileHooks &hooks;
  StringRef stage;
  size_t passesLeft;
  std::optional<OperationFingerPrint> before;
};

gf::PipelineOptions toPipelineOptions(const CompileOptions &options) {
  gf::PipelineOptions pipeline{
      .entry = options.entry,
      .grad = options.grad,
      .backward = {.wrt = llvm::to_vector(options.wrt),
                   .of = llvm::to_vector(options.of),
                   .accumulate = llvm::to_vector(options.accumulate)},
      .withoutCotangent = llvm::to_vector(options.withoutCotangent),
      .strict = options.strict,
      .leastMemory = options.leastMemory,
      .chunkBytes = options.chunkBytes,
      .target = {.target = options.target,
                 .acrossOps = options.fuse,
                 .matmul = std::string(options.matmul == Matmul::Auto
                                           ? ""
                                           : toString(options.matmul)),
                 .tf32 = options.tf32,
                 .tile = options.tile,
                 .without = llvm::to_vector(options.without)}};
  for (const auto &[name, sizes] : options.sizeHints)
    pipeline.sizeHints.push_back(
        name + "=" + llvm::join(llvm::map_range(sizes, llvm::itostr), "x"));
  return pipeline;
}

LogicalResult runStage(ModuleOp module, const gf::Stage &stage,
                       const CompileHooks &hooks) {
  PassManager manager(module.getContext());
  // Once at the end is enough to catch a fault of ours.
  manager.enableVerifier(false);
  stage.build(manager);
  if (hooks.afterPass)
    manager.addInstrumentation(
        std::make_unique<IrObserver>(hooks, stage.name, manager.size()));
  return manager.run(module);
}

/// Starts each message about a bad value on the device with the place of the
/// user's op. Inside a kernel, a check no longer knows which op that is.
void locateChecks(ModuleOp module, const gf::SourceMap &sources) {
  module.walk([&](gf::CheckOp check) {
    if (const FileLineColLoc place = sources.find(gf::getOrigin(check)))
      check.setMessage((place.getFilename().strref() + ":" +
                        Twine(place.getLine()) + ":" +
                        Twine(place.getColumn()) + ": " + check.getMessage())
                           .str());
  });
}

} // namespace

Result<Source> readSource(const std::string &path) {
  auto contents = files::read(path, kMaxProgramBytes);
  GRADFUSE_TRY(contents);
  return Source{path, std::move(*contents)};
}

Result<void> checkOptions(const CompileOptions &options) {
  GRADFUSE_TRY(checkTarget(options));
  for (auto [name, list] :
       {std::pair("wrt", &options.wrt), std::pair("of", &options.of),
        std::pair("accumulate", &options.accumulate),
        std::pair("f32Gradients", &options.f32Gradients),
        std::pair("withoutCotangent", &options.withoutCotangent)})
    if (!options.grad && !list->empty())
      return invalidArgument("the option '", name, "' needs 'grad' as well");
  if (options.chunkBytes < 0)
    return invalidArgument("chunk bytes: expected a positive size, found ",
                           options.chunkBytes);
  return {};
}

Result<Plan> compile(const Source &source, const CompileOptions &options,
                     const CompileHooks &hooks) {
  GRADFUSE_TRY(checkOptions(options));
  auto parsed = ParsedModule::parse(source.contents, source.name);
  GRADFUSE_TRY(parsed);
  GRADFUSE_TRY((*parsed)->requireGraph());
  return compileTrusted(**parsed, options, hooks);
}

Result<Plan> compileTrusted(const ParsedModule &program,
                            const CompileOptions &options,
                            const CompileHooks &hooks) {
  const ModuleOp module = program.module();
  DialectRegistry registry;
  registerTargets(registry, hooks.pickTile);
  module->getContext()->appendDialectRegistry(registry);

  std::optional<gf::SourceMap> sources;
  for (const gf::Stage &stage : gf::getStages(toPipelineOptions(options))) {
    if (sources && stage.name == "gf-fuse")
      locateChecks(module, *sources);
    if (stage.name == "gf-differentiate" &&
        failed(program.markF32Gradients(options.f32Gradients)))
      return program.error();
    if (failed(runStage(module, stage, hooks)))
      return program.error();
    if (!sources)
      sources.emplace(module);
  }
  if (!sources || failed(verify(module)))
    return program.error();
  auto data =
      gf::emitPlan(module, options.target, *sources, getKernelEmitter(options));
  if (failed(data))
    return program.error();
  return plan::makePlan(std::move(*data));
}

Result<Plan> compileFile(const std::string &path,
                         const CompileOptions &options) {
  auto source = readSource(path);
  GRADFUSE_TRY(source);
  return compile(*source, options);
}

Result<Plan> compileSource(std::string_view source,
                           const CompileOptions &options,
                           std::string_view name) {
  return compile({std::string(name), std::string(source)}, options);
}

} // namespace gradfuse
