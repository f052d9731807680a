// What a pass needs of its input. No pass runs another: each checks its input,
// and names the pass that is missing.
#pragma once

#include "dialect/Graph/Signature.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir::gf {

/// Each form includes those before it. Each function is one block throughout.
enum class Form : uint8_t {
  /// Only public functions, with no calls.
  Inlined,
  /// Arguments and results have names.
  Named,
  /// Every type knows its sizes.
  Sized,
  /// No composite, and no op that gf-fold-empty would replace.
  Primitive,
  /// Every op is elemental or can be the root of a kernel.
  Legal,
  /// Each chain of GEMMs is in a fusion.
  ChainsGrouped,
  /// Each GEMM and each column reduction is in a fusion.
  GemmsGrouped,
  /// Each GEMM has a tile.
  Configured,
  /// What a function or a loop takes or gives is in memory.
  Materialized,
  /// Each row reduction and each gfk.materialize is in a fusion.
  RowsGrouped,
  /// Only kernels, loops, constants and reshapes are left.
  Outlined,
};

/// Puts each value's uses in the order that parsing gives them. A pass then
/// does the same whether or not its input has been through a file.
void resetUseOrder(Operation *root);

/// Does that, and reports an error for `pass` unless `module` has the form.
/// From `Primitive` on, it must also have no fusion or kernel of a later form.
LogicalResult enterPass(ModuleOp module, Form form, StringRef pass);
/// Enters `pass` on a sized module, and calls `rewrite` for each function that
/// has no backward.
LogicalResult rewriteForwards(ModuleOp module, StringRef pass,
                              function_ref<void(Block &)> rewrite);

/// For a pass that is about to erase ops which a derivative would need: marks a
/// function that has one, and no backward yet, with gf.forward_only.
void markForwardOnly(Entry entry, function_ref<bool(Operation &)> isErased);

/// Whether `op` gives zeros or nothing, because a tensor has no elements.
bool isVacuous(Operation *op);

} // namespace mlir::gf
