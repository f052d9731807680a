// Judges a device's answer by the error that the interpreter itself makes when
// it rounds to the program's types.
#pragma once

#include "gradfuse/Result.h"
#include "lib/Interpreter/Interpreter.h"

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace gradfuse::cli {

/// Distances from the f64 answer.
struct Errors {
  double l2 = 0; ///< Over the answer's norm.
  /// The worst element's, over the larger of itself and the root mean square.
  double peak = 0;
};

/// The coarsest arithmetic behind a tensor, from the finest.
enum class Precision : uint8_t { F32, TensorCoreSum, F16, Tf32, BF16 };
/// By the output's name.
using Precisions = std::map<std::string, Precision>;

struct Verdict {
  std::string name, type;
  Errors found, allowed;
  std::string fault; ///< Empty unless the tensor is wrong.
  /// Why a tensor without a fault cannot be called right, or empty.
  std::string doubt;
  bool isAllNan = false, isEmpty = false;
};

/// Runs the program on the interpreter, in f64 or in its own types.
using Interpret = std::function<Result<mlir::gf::HostTensors>(
    const mlir::gf::HostTensors &inputs, bool f64)>;

/// A verdict on each of `answers`, the interpreter's outputs in f64. No limit
/// is tighter than what suits the output's precision.
Result<std::vector<Verdict>> compare(const mlir::gf::HostTensors &outputs,
                                     const mlir::gf::HostTensors &inputs,
                                     const mlir::gf::HostTensors &answers,
                                     const Interpret &interpret,
                                     const Precisions &precisions);

std::string formatVerdicts(const std::vector<Verdict> &verdicts);

} // namespace gradfuse::cli
