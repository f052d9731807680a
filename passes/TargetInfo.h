// All that the passes know of the device that they compile for.
#pragma once

#include "dialect/Kernel/KernelOps.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectInterface.h"

#include <memory>
#include <string>

namespace mlir::gf {

/// A GEMM that needs a tile.
struct GemmRequest {
  /// All but the tile itself.
  const GemmOp::Properties &gemm;
  Type elementType;
  /// What the epilogue loads and stores for each (row, column).
  int epilogueBytes = 0;
  /// Its ops on whole tensors.
  int epilogueOps = 0;
};

struct GemmTile {
  /// Empty if the options cannot be met. `note` then says why.
  std::string name;
  /// Of one part, in one tile.
  int64_t columns = 0;
  /// Into how many runs a dense GEMM's K is best split, to fill the device.
  int splitsOfK = 1;
  /// For `--explain`.
  std::string note;
};

class TargetInfo {
public:
  virtual ~TargetInfo() = default;

  virtual GemmTile chooseTile(const GemmRequest &request) const = 0;
  /// The i32 of scratch memory that a sort needs.
  virtual Size countSortScratch(const Size &numKeys) const = 0;

  /// The most that a chunk of a head's logits may take, in its operands' type.
  int64_t chunkBytes = 0;
  /// If not 0, the most for the logits and their gradient together, in a head
  /// whose gradients are in forward.
  int64_t hoistedChunkBytes = 0;
  /// If `tiles` is not 0, the device runs so many of a large GEMM's tiles at
  /// once, and a last wave that is not full takes as long as any other.
  struct Wave {
    int64_t tiles = 0, tileRows = 0, tileColumns = 0;
  } wave;
  /// Into how many blocks, or tasks, a long reduction is best cut.
  int64_t blocksToFill = 1024;
  /// Whether more and smaller kernels cost next to nothing.
  bool hasCheapLaunches = false;
  /// Whether holding a weight's gradient between the phases is worth a GEMM
  /// even for a loss that otherwise saves nothing large.
  bool hasAmpleMemory = false;
  /// Whether a `gfk.chain` may have a crosswise output.
  bool chainsCrosswise = false;
  /// The most inputs and results of one kernel. A GEMM may have half as many,
  /// since each can take a descriptor too.
  size_t maxKernelTensors = 400;
};

/// Gives meaning to a module's `gfk.options`. Whoever runs the passes attaches
/// one to the gfk dialect, as `registerTargets` in lib/Driver does.
class TargetResolver : public DialectInterface::Base<TargetResolver> {
public:
  explicit TargetResolver(Dialect *dialect) : Base(dialect) {}

  /// Null, with an error at `loc`, if no target has these options.
  virtual std::unique_ptr<TargetInfo> resolve(OptionsAttr options,
                                              Location loc) const = 0;
};

/// The module's options, which are the defaults if it has none.
OptionsAttr getOptions(ModuleOp module);
/// Null, with an error, if there is no such target.
std::unique_ptr<TargetInfo> getTargetInfo(ModuleOp module);

} // namespace mlir::gf

MLIR_DECLARE_EXPLICIT_TYPE_ID(mlir::gf::TargetResolver)
