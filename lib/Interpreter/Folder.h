#pragma once

#include "dialect/Ops.h"
#include "lib/Interpreter/Scalar.h"

namespace mlir::gf {

/// Reduces lists of terms in f64, by a reducer's own identity and combiner.
class Folder {
public:
  explicit Folder(ReducerAttr reducer);

  /// Appends each of the reducer's totals.
  void fold(ArrayRef<double> terms, SmallVectorImpl<Scalar> &totals);
  /// The same for a reducer with one total.
  double fold(ArrayRef<double> terms);

  /// The choices that the combiner has made.
  Branches getBranches() const {
    return program ? program->branches : Branches();
  }

private:
  double identity = 0;
  /// Both are empty for a softmax.
  std::unique_ptr<Region> combiner;
  std::optional<ScalarProgram> program;
};

} // namespace mlir::gf
