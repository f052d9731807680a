// Judges a device's answer by the error that the interpreter itself makes when
// it rounds to the program's types.
#pragma once

#include "gradfuse/Result.h"
#include "lib/interpreter/Interpreter.h"

#include <functional>
#include <string>
#include <vector>

namespace gradfuse::cli {

/// Distances from the f64 answer.
struct Errors {
  double l2 = 0; ///< Over the answer's norm.
  /// The worst element's, over the larger of itself and the root mean square.
  double peak = 0;
};

struct Verdict {
  std::string name, type;
  Errors found, allowed;
  std::string fault; ///< Empty if the tensor passes.
};

/// Runs the program on the interpreter, in f64 or in its own types.
using Interpret = std::function<Result<mlir::gf::HostTensors>(
    const mlir::gf::HostTensors &inputs, bool f64)>;

/// A verdict on each of the interpreter's outputs. No limit is tighter than
/// what suits `coarsest`, the least precise type that the program rounds to.
Result<std::vector<Verdict>> compare(const mlir::gf::HostTensors &outputs,
                                     const mlir::gf::HostTensors &inputs,
                                     const Interpret &interpret,
                                     DType coarsest);

std::string formatVerdicts(const std::vector<Verdict> &verdicts);

} // namespace gradfuse::cli
