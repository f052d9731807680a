// The passes, in order. A stage is a named pipeline that takes a program in any
// earlier form, because it starts with the passes that it needs.
#pragma once

#include "passes/Passes.h"

#include <functional>

namespace mlir::gf {

struct PipelineOptions {
  /// The function to keep, if several are public.
  std::string entry;
  /// As gf-infer-sizes takes them.
  SmallVector<std::string> sizeHints;
  bool grad = false;
  AppendBackwardPassOptions backward;
  SmallVector<std::string> withoutCotangent;
  bool strict = false;
  bool leastMemory = false;
  int64_t chunkBytes = 0;
  SetOptionsPassOptions target;
};

struct Stage {
  /// A stage or a pass, as gradfuse-opt calls it.
  StringRef name;
  std::function<void(OpPassManager &)> build;
};

/// Everything from a user's program to kernels with their buffers. The first
/// stage is gf-prepare.
SmallVector<Stage> getStages(const PipelineOptions &options);

void buildPreparePipeline(OpPassManager &manager, StringRef entry = {},
                          ArrayRef<std::string> sizeHints = {});
void buildDecomposePipeline(OpPassManager &manager, StringRef entry = {});
/// What may be done to the forward before it is differentiated. A reference
/// takes none, so that it shares no fault with the compiler.
enum class Rewrites : uint8_t { None, Exact, All };
void buildDifferentiatePipeline(OpPassManager &manager,
                                const AppendBackwardPassOptions &options = {},
                                Rewrites rewrites = Rewrites::None);

/// Runs the passes that `build` adds. They report their own errors.
LogicalResult runPasses(ModuleOp module,
                        function_ref<void(OpPassManager &)> build);
/// Runs gf-prepare.
LogicalResult prepare(ModuleOp module, StringRef entry = {});
/// Runs gf-decompose.
LogicalResult decompose(ModuleOp module, StringRef entry = {});

/// Registers each pass and each stage for the command line.
void registerPassesAndPipelines();

} // namespace mlir::gf
