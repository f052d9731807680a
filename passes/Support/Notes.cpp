#include "passes/Support/Notes.h"

#include "dialect/Graph/Origin.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::gf {

NoteAttr makeNote(const Twine &text, Operation *subject) {
  return NoteAttr::get(subject->getContext(), text.str(), getOrigin(subject));
}

void noteMissedSaving(MatmulOp gemm, StringRef fate, const Size &bytes,
                      const Twine &reason, Operation *subject) {
  constexpr double kWorthTelling = 16;
  const double mebibytes = std::ldexp(bytes.getHint(), -20);
  if (mebibytes < kWorthTelling)
    return;
  const bool isLarge = mebibytes >= 1024;
  const std::string cost = llvm::formatv(
      "its result {0}, which takes {1:F2} {2}{3}: ", fate,
      isLarge ? mebibytes / 1024 : mebibytes, isLarge ? "GiB" : "MiB",
      bytes.isStatic() ? "" : " at the sizes that it is tuned for");
  gemm->setDiscardableAttr(NoteAttr::kName, makeNote(cost + reason, subject));
}

} // namespace mlir::gf
