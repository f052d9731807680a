// From a forward-only program to a plan. Link `gradfuse::compiler`.
#pragma once

#include "gradfuse/Plan.h"
#include "gradfuse/Result.h"

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace gradfuse {

/// Which units compute GEMMs.
enum class Matmul : uint8_t {
  Auto,       ///< Tensor cores wherever they can be used.
  TensorCore, ///< The same, and an error wherever they cannot.
  Scalar,
};

struct CompileOptions {
  /// A GPU architecture or "cpu", as `Device::target` gives it.
  std::string target = "sm_80";
  /// The function to compile, if several are public.
  std::string entry = {};
  /// Derive the backward as well.
  bool grad = false;
  /// The arguments that get gradients. By default, those marked `gf.grad`.
  std::vector<std::string> wrt = {};
  /// The results that are differentiated. By default, all the floats.
  std::vector<std::string> of = {};
  /// The arguments whose f32 gradients are added to what the caller passes.
  std::vector<std::string> accumulate = {};
  /// Differentiated results that turn out to get no cotangent. Unlike `of`,
  /// this leaves forward and the saved values as they are, so the backward can
  /// follow the forward of a plan that was made without it.
  std::vector<std::string> withoutCotangent = {};
  /// Keep every rounding where it is written.
  bool strict = false;
  bool fuse = true;
  /// Also recompute in backward each GEMM that widens its input.
  bool leastMemory = false;
  /// The most that one chunk of a projection's logits may take; 0 is 640 MiB,
  /// or 128 on the CPU.
  int64_t chunkBytes = 0;
  Matmul matmul = Matmul::Auto;
  /// Let f32 GEMMs round their operands to tf32.
  bool tf32 = false;
  /// A tile to use for every GEMM that it can serve.
  std::string tile = {};
  /// Mechanisms of sm_90a to replace by their plainer variants: "tma-store",
  /// "multicast", "dependent-launch" and, only to measure it, "gather-fence".
  std::vector<std::string> without = {};
  /// From an argument's name to a usual size for each of its `?`, in order. The
  /// cost models choose for these sizes, and the plan still serves any.
  std::map<std::string, std::vector<int64_t>> sizeHints = {};
  /// Arguments to treat as if they were marked `gf.grad = f32`.
  std::vector<std::string> f32Gradients = {};
};

/// Compiles MLIR text or bytecode. An error in the program is reported with its
/// `file:line:column`. Any number of threads may compile at once.
Result<Plan> compileFile(const std::string &path,
                         const CompileOptions &options = {});

/// The same from memory. Messages call the source `name`.
Result<Plan> compileSource(std::string_view source,
                           const CompileOptions &options = {},
                           std::string_view name = "source");

} // namespace gradfuse
