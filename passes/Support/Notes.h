// What the passes tell the user through `--explain`.
#pragma once

#include "dialect/Kernel/KernelOps.h"

namespace mlir::gf {

/// `text` has `{}` where the user's op behind `subject` is to be named.
NoteAttr makeNote(const Twine &text, Operation *subject);

/// Tells why a rule did not spare `bytes` of `gemm`'s result, as in "its result
/// is saved, which takes 1.00 GiB: <reason>". Says nothing of a few MiB.
void noteMissedSaving(MatmulOp gemm, StringRef fate, const Size &bytes,
                      const Twine &reason, Operation *subject);

} // namespace mlir::gf
