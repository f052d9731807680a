// What the passes of gf-fuse share. Each leaves its decisions in the IR:
//
//   gf-legalize         rewrites ops into forms that a kernel template has
//   gf-cut-columns      slices the GEMMs that are only gathered and summed
//   gf-group-chains     puts chained GEMMs, as of attention, in a gfk.fusion
//   gf-group-gemms      puts each GEMM and its epilogue in a gfk.fusion
//   gf-configure-gemms  picks its tile, and splits its reductions by tile
//   gf-materialize      marks the other values that go to memory
//   gf-group-rows       puts those and the row reductions in fusions, in order
//   gf-outline          turns each fusion into a gfk.kernel
#pragma once

#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/Notes.h"
#include "passes/Support/OpProperties.h"
#include "passes/TargetInfo.h"

namespace mlir::gf {

struct FusionOptions {
  const TargetInfo &target;
  /// If not, no kernel mixes two of the user's ops.
  bool acrossOps = true;

  bool mayMix(Operation *lhs, Operation *rhs) const {
    return acrossOps || haveSameOrigin(lhs, rhs);
  }
};

using GraphVisitor =
    function_ref<LogicalResult(Block &, const FusionOptions &)>;
/// Calls `run` for the block of each loop and each function.
LogicalResult forEachGraph(ModuleOp module, GraphVisitor run);
/// The same, if `module` has the form that `pass` needs.
inline LogicalResult forEachGraph(ModuleOp module, Form form, StringRef pass,
                                  GraphVisitor run) {
  return failed(enterPass(module, form, pass)) ? failure()
                                               : forEachGraph(module, run);
}

/// The operands of `op`, and the values that its regions use from outside.
llvm::SetVector<Value> getInputs(Operation *op);

/// Puts `ops` in that order, each just after the ops that it needs which no
/// earlier one does. Erases what the terminator does not need.
void reorder(Block &block, ArrayRef<Operation *> ops);

/// An empty fusion. `finishFusion` gives it its results.
FusionOp createFusion(OpBuilder &builder, Location loc);
/// Moves the block of `fusion`, which the caller then erases, to a new fusion
/// that yields `values`.
FusionOp finishFusion(FusionOp fusion, ValueRange values);

/// The most columns that one 16-byte access moves.
constexpr int64_t kAlignedColumns = 8;

/// The elements from one row to the next in memory, if `value` is or will be
/// stored with padded rows.
std::optional<int64_t> getPitch(Value value);

} // namespace mlir::gf
