#include "passes/Pipeline.h"

#include "dialect/Graph/Signature.h"
#include "lib/Target/CUDA/Tiles.h"
#include "passes/Autodiff/DropCotangents.h"
#include "passes/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

namespace mlir::gf {

static ChunkPassOptions getChunkOptions(const PipelineOptions &options) {
  // A GPU needs thousands of rows in a chunk to fill it; a CPU, hundreds.
  constexpr int64_t kCpuBytes = 128 << 20;
  const int64_t asked = options.chunkBytes;
  if (options.products.target == "cpu")
    return {.bytes = asked ? asked : kCpuBytes};
  // Who pays for a weight's gradient in forward is after speed, and each chunk
  // reads and writes that gradient once.
  const int64_t usual = ChunkPassOptions().bytes;
  return {
      .bytes = asked ? asked : usual,
      .hoistedBytes = asked ? asked : 2 * usual,
      .multiprocessors =
          gradfuse::cuda::describeGpu(options.products.target).multiprocessors};
}

void buildPipeline(OpPassManager &manager, const PipelineOptions &options) {
  const bool isCpu = options.products.target == "cpu";
  manager.addPass(createPreparePass({.entry = options.entry}));
  if (options.grad) {
    manager.addPass(createDifferentiatePass(
        {.wrt = llvm::to_vector(options.wrt),
         .of = llvm::to_vector(options.of),
         .accumulate = llvm::to_vector(options.accumulate)}));
    if (options.fuse && !options.strict)
      manager.addPass(createReassociatePass());
    manager.addPass(createChooseSavedPass(
        {.leastMemory = options.leastMemory, .eager = !options.fuse}));
    if (options.fuse && !options.strict && !options.leastMemory) {
      manager.addPass(createHoistHeadGradientsPass({.policies = isCpu}));
      manager.addPass(createNarrowLogitsPass());
    }
    // What is saved is settled by now.
    if (!options.withoutCotangent.empty())
      manager.addPass(createDropCotangentsPass(options.withoutCotangent));
  }
  if (options.fuse)
    manager.addPass(createChunkPass(getChunkOptions(options)));
  manager.addPass(createFusePass(options.fuse, options.products));
  manager.addPass(createPlanMemoryPass());
}

namespace {

struct Flags : PassPipelineOptions<Flags> {
  Option<std::string> entry{*this, "entry",
                            llvm::cl::desc("The function to compile")};
  Option<bool> grad{
      *this, "grad",
      llvm::cl::desc("Differentiate, if any argument asks for a gradient"),
      llvm::cl::init(true)};
  ListOption<std::string> wrt{*this, "wrt",
                              llvm::cl::desc("As in gf-differentiate")};
  ListOption<std::string> of{*this, "of",
                             llvm::cl::desc("As in gf-differentiate")};
  ListOption<std::string> accumulate{*this, "accumulate",
                                     llvm::cl::desc("As in gf-differentiate")};
  Option<bool> strict{
      *this, "strict",
      llvm::cl::desc("Keep every rounding where it is written")};
  Option<bool> fuse{*this, "fuse", llvm::cl::desc("Let ops share kernels"),
                    llvm::cl::init(true)};
  Option<bool> leastMemory{*this, "least-memory",
                           llvm::cl::desc("As in gf-choose-saved")};
  Option<int64_t> chunkBytes{*this, "chunk-bytes",
                             llvm::cl::desc("As in gf-chunk")};
  Option<std::string> target{*this, "target", llvm::cl::desc("As in gf-fuse"),
                             llvm::cl::init("sm_80")};
};

/// Whether to differentiate depends on the program, which a pipeline's builder
/// does not see. So this pass builds the pipeline, and runs it.
struct PipelinePass : PassWrapper<PipelinePass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PipelinePass)

  explicit PipelinePass(PipelineOptions options)
      : options(std::move(options)) {}
  StringRef getName() const override { return "PipelinePass"; }

  void runOnOperation() override {
    bool asksForGradient = !options.wrt.empty();
    for (func::FuncOp func : getOperation().getOps<func::FuncOp>())
      for (const unsigned argument : llvm::seq(func.getNumArguments()))
        asksForGradient |= func.getArgAttr(argument, kGradAttr) != nullptr;
    PipelineOptions own = options;
    own.grad &= asksForGradient;
    OpPassManager manager(ModuleOp::getOperationName());
    buildPipeline(manager, own);
    if (failed(runPipeline(manager, getOperation())))
      signalPassFailure();
  }

  PipelineOptions options;
};

} // namespace

void registerPipeline() {
  const PassPipelineRegistration<Flags> registration(
      "gf-pipeline", "Differentiate, choose what to save, fuse and plan memory",
      [](OpPassManager &manager, const Flags &flags) {
        manager.addPass(std::make_unique<PipelinePass>(PipelineOptions{
            .entry = flags.entry,
            .grad = flags.grad,
            .wrt = {flags.wrt.begin(), flags.wrt.end()},
            .of = {flags.of.begin(), flags.of.end()},
            .accumulate = {flags.accumulate.begin(), flags.accumulate.end()},
            .withoutCotangent = {},
            .strict = flags.strict,
            .fuse = flags.fuse,
            .leastMemory = flags.leastMemory,
            .chunkBytes = flags.chunkBytes,
            .products = {.target = flags.target}}));
      });
}

} // namespace mlir::gf
