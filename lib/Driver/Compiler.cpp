#include "gradfuse/Compiler.h"

#include "dialect/Graph/Indices.h"
#include "lib/Driver/CompileHooks.h"
#include "lib/Driver/ParsedModule.h"
#include "lib/Plan/EmitPlan.h"
#include "lib/Target/CPU/EmitKernel.h"
#include "lib/Target/CUDA/EmitKernel.h"
#include "passes/Limits.h"
#include "passes/Passes.h"
#include "passes/Pipeline.h"
#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"
#include "runtime/core/files/Files.h"

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace gradfuse {
namespace {

class IrObserver : public PassInstrumentation {
public:
  explicit IrObserver(const CompileHooks &hooks) : hooks(hooks) {}

  void runAfterPass(Pass *pass, Operation *op) override {
    if (pass->getArgument().empty())
      return;
    while (op->getParentOp())
      op = op->getParentOp();
    std::string ir;
    llvm::raw_string_ostream(ir) << *op << "\n";
    hooks.afterPass(pass->getArgument(), ir);
  }

private:
  const CompileHooks &hooks;
};

Result<void> checkTarget(const std::string &target) {
  if (!llvm::Regex("^(cpu|sm_([89][0-9]|1[0-9][0-9])[af]?)$").match(target))
    return invalidArgument("target: expected cpu, or sm_80 or a later GPU "
                           "architecture, such as sm_90a, found '",
                           target, "'");
  return {};
}

/// Products with the same key are best served by the same tile.
std::string getKey(const cuda::GemmProblem &problem) {
  std::string key = concatText(
      toString(problem.type), " ragged=", static_cast<int>(problem.ragged),
      " groups=", problem.groups, " m=", problem.typicalM, " n=", problem.n,
      "x", problem.parts, " k=", problem.typicalK,
      " epilogue=", problem.epilogueBytes, problem.reducesRows ? "r" : "");
  for (const cuda::GemmTerm &term : problem.terms)
    for (const cuda::MatrixOperand &operand : {term.a, term.b.front()})
      key += concatText(operand.kContiguous ? " k" : " t",
                        operand.gathered ? "g" : "");
  return key;
}

/// `options` have been checked.
gf::PipelineOptions toPipelineOptions(const CompileOptions &options,
                                      const PickTile &pickTile) {
  gf::PipelineOptions pipeline;
  pipeline.entry = options.entry;
  pipeline.grad = options.grad;
  pipeline.wrt = options.wrt;
  pipeline.of = options.of;
  pipeline.accumulate = options.accumulate;
  pipeline.withoutCotangent = options.withoutCotangent;
  pipeline.strict = options.strict;
  pipeline.fuse = options.fuse;
  pipeline.leastMemory = options.leastMemory;
  pipeline.chunkBytes = options.chunkBytes;
  pipeline.products.target = options.target;
  pipeline.products.tf32 = options.tf32;
  pipeline.products.forcedTile = options.tile;
  pipeline.products.mechanisms =
      *cuda::switchOff(options.without, options.target);
  if (options.matmul == Matmul::TensorCore)
    pipeline.products.mode = cuda::MatmulMode::TensorCore;
  if (options.matmul == Matmul::Scalar)
    pipeline.products.mode = cuda::MatmulMode::Scalar;
  if (pickTile)
    pipeline.products.pick = [&](const auto &problem, auto ranked) {
      std::vector<std::string> tiles;
      for (const cuda::TileChoice &choice : ranked)
        tiles.push_back(choice.name);
      return pickTile(getKey(problem), tiles);
    };
  return pipeline;
}

} // namespace

Result<Source> readSource(const std::string &path) {
  auto contents = files::read(path, kMaxProgramBytes);
  GRADFUSE_TRY(contents);
  return Source{path, std::move(*contents)};
}

Result<void> checkOptions(const CompileOptions &options) {
  GRADFUSE_TRY(checkTarget(options.target));
  for (auto [name, list] :
       {std::pair("wrt", &options.wrt), std::pair("of", &options.of),
        std::pair("accumulate", &options.accumulate),
        std::pair("withoutCotangent", &options.withoutCotangent)})
    if (!options.grad && !list->empty())
      return invalidArgument("the option '", name, "' needs 'grad' as well");
  if (options.chunkBytes < 0)
    return invalidArgument("chunk bytes: expected a positive size, found ",
                           options.chunkBytes);
  GRADFUSE_TRY(cuda::switchOff(options.without, options.target));
  if (options.target == "cpu") {
    if (!options.tile.empty())
      return invalidArgument("tile: only a GPU target has a choice of tiles");
    return {};
  }
  std::vector<std::string> tiles = cuda::listTiles(options.target);
  if (!options.tile.empty() && !llvm::is_contained(tiles, options.tile))
    return invalidArgument("tile: expected one of ", llvm::join(tiles, ", "),
                           " on ", options.target, ", found '", options.tile,
                           "'");
  return {};
}

Result<Plan> compile(const Source &source, const CompileOptions &options,
                     const CompileHooks &hooks) {
  GRADFUSE_TRY(checkOptions(options));
  auto parsed = ParsedModule::parse(source.contents, source.name);
  GRADFUSE_TRY(parsed);
  const ParsedModule &program = **parsed;
  GRADFUSE_TRY(program.requireGraph());
  if (failed(gf::prepare(program.module(), options.entry)))
    return program.error();
  gf::checkTrustedOperands(program.module());

  PassManager manager(program.module().getContext());
  if (hooks.afterPass)
    manager.addInstrumentation(std::make_unique<IrObserver>(hooks));
  const gf::PipelineOptions pipeline =
      toPipelineOptions(options, hooks.pickTile);
  gf::buildPipeline(manager, pipeline);
  if (failed(manager.run(program.module())))
    return program.error();
  auto data = gf::emitPlan(
      program.module(), options.target, pipeline.products.mechanisms,
      options.target == "cpu" ? gf::native::emitKernel : gf::emitKernel);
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
