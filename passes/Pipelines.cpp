#include "passes/Pipelines.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

namespace mlir::gf {

#define GEN_PASS_REGISTRATION
#include "passes/Passes.h.inc"

void buildPreparePipeline(OpPassManager &manager, StringRef entry,
                          ArrayRef<std::string> sizeHints) {
  manager.addPass(createInlinePass({.entry = entry.str()}));
  manager.addPass(createNamePass());
  manager.addPass(createInferSizesPass({.hints = llvm::to_vector(sizeHints)}));
}

void buildDecomposePipeline(OpPassManager &manager, StringRef entry) {
  buildPreparePipeline(manager, entry);
  manager.addPass(createExpandCompositesPass());
}

/// What follows each rewrite of primitives.
static void addCleanUp(OpPassManager &manager) {
  manager.addPass(createFoldEmptyPass());
  manager.addPass(createSinkGathersPass());
  manager.addPass(createSimplifyPass());
}

static void addViewMoves(OpPassManager &manager, bool joinsGemms = false) {
  manager.addPass(createHoistSlicesPass());
  if (joinsGemms)
    manager.addPass(createJoinGemmsPass());
  manager.addPass(createFlattenRowsPass());
}

static void buildRegroupPipeline(OpPassManager &manager) {
  buildPreparePipeline(manager);
  manager.addPass(createFactorWeightsPass());
  manager.addPass(createChainGemmsPass());
  manager.addPass(createExpandCompositesPass({.keepRules = true}));
  manager.addPass(createAddGemmsPass());
  manager.addPass(createSinkTransposesPass());
}

static void buildLowerPipeline(OpPassManager &manager) {
  buildDecomposePipeline(manager);
  addViewMoves(manager);
  addCleanUp(manager);
}

void buildDifferentiatePipeline(OpPassManager &manager,
                                const AppendBackwardPassOptions &options,
                                Rewrites rewrites) {
  buildPreparePipeline(manager);
  // Equal ops are not merged yet: each use's gradient is rounded on its own.
  manager.addPass(createExpandCompositesPass({.keepRules = true}));
  if (rewrites != Rewrites::None)
    addViewMoves(manager, /*joinsGemms=*/rewrites == Rewrites::All);
  manager.addPass(createSinkGathersPass());
  manager.addPass(createAppendBackwardPass(options));
  manager.addPass(createExpandCompositesPass());
  manager.addPass(createFoldEmptyPass());
  manager.addPass(createSimplifyPass());
  manager.addPass(createSplitBackwardPass());
  addCleanUp(manager);
}

static void buildChunkPipeline(OpPassManager &manager, int64_t bytes) {
  buildLowerPipeline(manager);
  manager.addPass(createTileRowsPass({.bytes = bytes}));
}

static void buildFusePipeline(OpPassManager &manager) {
  buildLowerPipeline(manager);
  manager.addPass(createLegalizePass());
  manager.addPass(createCutColumnsPass());
  manager.addPass(createGroupChainsPass());
  manager.addPass(createGroupGemmsPass());
  manager.addPass(createConfigureGemmsPass());
  manager.addPass(createMaterializePass());
  manager.addPass(createGroupRowsPass());
  manager.addPass(createOutlinePass());
}

SmallVector<Stage> getStages(const PipelineOptions &options) {
  SmallVector<Stage> stages;
  const auto add = [&](StringRef name, const auto &build) {
    stages.push_back({name, build});
  };
  const auto addRewrite = [&](StringRef name, const auto &createPass) {
    add(name, [=](OpPassManager &manager) {
      manager.addPass(createPass());
      addCleanUp(manager);
    });
  };
  const bool fuses = options.target.acrossOps;
  add("gf-prepare", [=](OpPassManager &manager) {
    manager.addPass(createSetOptionsPass(options.target));
    buildPreparePipeline(manager, options.entry, options.sizeHints);
  });
  if (fuses && !options.strict)
    add("gf-regroup", buildRegroupPipeline);
  if (options.grad) {
    add("gf-differentiate", [=](OpPassManager &manager) {
      buildDifferentiatePipeline(manager, options.backward,
                                 options.strict || !fuses ? Rewrites::Exact
                                                          : Rewrites::All);
    });
    if (fuses && !options.strict)
      addRewrite("gf-reassociate", [] { return createReassociatePass(); });
    addRewrite("gf-choose-saved", [=] {
      return createChooseSavedPass(
          {.leastMemory = options.leastMemory, .eager = !fuses});
    });
    if (fuses && !options.strict && !options.leastMemory) {
      addRewrite("gf-hoist-head-gradients",
                 [] { return createHoistHeadGradientsPass(); });
      addRewrite("gf-narrow-logits", [] { return createNarrowLogitsPass(); });
    }
    if (fuses && !options.strict)
      addRewrite("gf-hoist-row-sums", [] { return createHoistRowSumsPass(); });
    // What is saved is settled by now.
    if (!options.withoutCotangent.empty())
      addRewrite("gf-drop-cotangents", [=] {
        return createDropCotangentsPass({.results = options.withoutCotangent});
      });
  }
  if (fuses)
    add("gf-chunk", [=](OpPassManager &manager) {
      buildChunkPipeline(manager, options.chunkBytes);
    });
  add("gf-fuse", buildFusePipeline);
  add("gf-plan-memory",
      [](OpPassManager &manager) { manager.addPass(createPlanMemoryPass()); });
  return stages;
}

LogicalResult runPasses(ModuleOp module,
                        function_ref<void(OpPassManager &)> build) {
  PassManager manager(module.getContext());
  manager.enableVerifier(false);
  build(manager);
  return manager.run(module);
}

LogicalResult prepare(ModuleOp module, StringRef entry) {
  return runPasses(module, [&](OpPassManager &manager) {
    buildPreparePipeline(manager, entry);
  });
}

LogicalResult decompose(ModuleOp module, StringRef entry) {
  return runPasses(module, [&](OpPassManager &manager) {
    buildDecomposePipeline(manager, entry);
  });
}

namespace {

using llvm::cl::desc;
using Options = mlir::detail::PassOptions;

/// Each group of flags adds itself to the options of a pipeline.
struct EntryFlags {
  explicit EntryFlags(Options &all)
      : entry(all, "entry", desc("The function, if several are public")) {}

  Options::Option<std::string> entry;
};

struct HintFlags {
  explicit HintFlags(Options &all)
      : hints(all, "hints", desc("As in gf-infer-sizes")) {}

  Options::ListOption<std::string> hints;
};

struct BackwardFlags {
  explicit BackwardFlags(Options &all)
      : wrt(all, "wrt", desc("As in gf-append-backward")),
        of(all, "of", desc("As in gf-append-backward")),
        accumulate(all, "accumulate", desc("As in gf-append-backward")) {}

  AppendBackwardPassOptions getBackward(std::string entry, bool ifAsked) const {
    return {.entry = std::move(entry),
            .wrt = llvm::to_vector(wrt),
            .of = llvm::to_vector(of),
            .accumulate = llvm::to_vector(accumulate),
            .ifAsked = ifAsked};
  }

  Options::ListOption<std::string> wrt, of, accumulate;
};

struct TargetFlags {
  explicit TargetFlags(Options &all)
      : target(all, "target", desc("As in gf-set-options")),
        matmul(all, "matmul", desc("As in gf-set-options")),
        tile(all, "tile", desc("As in gf-set-options")),
        tf32(all, "tf32", desc("As in gf-set-options")),
        without(all, "without", desc("As in gf-set-options")) {}

  SetOptionsPassOptions getTarget(bool acrossOps) const {
    return {.target = target,
            .acrossOps = acrossOps,
            .matmul = matmul,
            .tf32 = tf32,
            .tile = tile,
            .without = llvm::to_vector(without)};
  }

  Options::Option<std::string> target, matmul, tile;
  Options::Option<bool> tf32;
  Options::ListOption<std::string> without;
};

template <class Self, class... Groups>
struct Flags : PassPipelineOptions<Self>, Groups... {
  Flags() : Groups(static_cast<Options &>(*this))... {}
};

struct PrepareFlags : Flags<PrepareFlags, EntryFlags, HintFlags> {};

struct DifferentiateFlags
    : Flags<DifferentiateFlags, EntryFlags, BackwardFlags> {};

struct ChunkFlags : Flags<ChunkFlags> {
  Option<int64_t> bytes{*this, "bytes", desc("As in gf-tile-rows")};
};

struct FuseFlags : Flags<FuseFlags, TargetFlags> {
  Option<bool> acrossOps{*this, "across-ops", desc("As in gf-set-options"),
                         llvm::cl::init(true)};
};

struct AllFlags
    : Flags<AllFlags, EntryFlags, HintFlags, BackwardFlags, TargetFlags> {
  Option<bool> grad{*this, "grad",
                    desc("Differentiate, if any argument asks for a gradient"),
                    llvm::cl::init(true)};
  Option<bool> strict{*this, "strict",
                      desc("Keep every rounding where it is written")};
  Option<bool> fuse{*this, "fuse", desc("Let ops share kernels"),
                    llvm::cl::init(true)};
  Option<bool> leastMemory{*this, "least-memory",
                           desc("As in gf-choose-saved")};
  Option<int64_t> chunkBytes{*this, "chunk-bytes", desc("As in gf-tile-rows")};
};

} // namespace

static void buildWholePipeline(OpPassManager &manager, const AllFlags &flags) {
  for (const Stage &stage :
       getStages({.entry = flags.entry,
                  .sizeHints = llvm::to_vector(flags.hints),
                  .grad = flags.grad,
                  .backward = flags.getBackward({}, /*ifAsked=*/true),
                  .strict = flags.strict,
                  .leastMemory = flags.leastMemory,
                  .chunkBytes = flags.chunkBytes,
                  .target = flags.getTarget(flags.fuse)}))
    stage.build(manager);
}

void registerPassesAndPipelines() {
  registerGfPasses();
  PassPipelineRegistration<PrepareFlags>(
      "gf-prepare", "Inline calls, name tensors and ops, and infer sizes",
      [](OpPassManager &manager, const PrepareFlags &flags) {
        buildPreparePipeline(manager, flags.entry,
                             llvm::to_vector(flags.hints));
      });
  PassPipelineRegistration<>(
      "gf-decompose", "Prepare, and replace every composite by primitives",
      [](OpPassManager &manager) { buildDecomposePipeline(manager); });
  PassPipelineRegistration<>(
      "gf-regroup",
      "Prepare, and regroup the GEMMs of attention and of adapters",
      buildRegroupPipeline);
  PassPipelineRegistration<>("gf-lower", "Decompose, and clean up",
                             buildLowerPipeline);
  PassPipelineRegistration<DifferentiateFlags>(
      "gf-differentiate", "Derive the backward function in reverse mode",
      [](OpPassManager &manager, const DifferentiateFlags &flags) {
        buildDifferentiatePipeline(
            manager, flags.getBackward(flags.entry, /*ifAsked=*/false),
            Rewrites::Exact);
      });
  PassPipelineRegistration<ChunkFlags>(
      "gf-chunk", "Lower, and compute each head a chunk of rows at a time",
      [](OpPassManager &manager, const ChunkFlags &flags) {
        buildChunkPipeline(manager, flags.bytes);
      });
  PassPipelineRegistration<FuseFlags>(
      "gf-fuse", "Lower, and group the primitives into kernels",
      [](OpPassManager &manager, const FuseFlags &flags) {
        manager.addPass(createSetOptionsPass(flags.getTarget(flags.acrossOps)));
        buildFusePipeline(manager);
      });
  PassPipelineRegistration<AllFlags>(
      "gf-pipeline", "Differentiate, choose what to save, fuse and plan memory",
      buildWholePipeline);
}

} // namespace mlir::gf
