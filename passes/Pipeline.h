#pragma once

#include "lib/Target/CUDA/Gemm.h"

#include <cstdint>
#include <string>
#include <vector>

namespace mlir {
class OpPassManager;
} // namespace mlir

namespace mlir::gf {

struct PipelineOptions {
  std::string entry;
  bool grad = false;
  std::vector<std::string> wrt, of, accumulate, withoutCotangent;
  bool strict = false;
  bool fuse = true;
  bool leastMemory = false;
  /// The most that one chunk of a projection's logits may take; 0 picks.
  int64_t chunkBytes = 0;
  gradfuse::cuda::GemmOptions products;
};

/// Everything from a user's program to kernels with their buffers.
void buildPipeline(OpPassManager &manager, const PipelineOptions &options);

/// Registers `buildPipeline` as `--gf-pipeline`.
void registerPipeline();

} // namespace mlir::gf
