// The reference interpreter: naive on purpose, so that it is plainly right.
#pragma once

#include "dialect/Types/Tensors.h"
#include "gradfuse/DType.h"
#include "lib/Interpreter/Scalar.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <cstddef>
#include <map>
#include <string>
#include <vector>

namespace mlir::gf {

/// A dense row-major tensor, with every element held in 64 bits.
struct HostTensor {
  gradfuse::DType dtype{};
  std::vector<int64_t> shape;
  std::vector<Scalar> elements;

  /// Reads as many packed elements as `shape` has.
  static HostTensor fromBytes(gradfuse::DType dtype, std::vector<int64_t> shape,
                              const void *data);
  /// Packs the elements, rounding them to `dtype`.
  std::vector<std::byte> toBytes() const;
};

using HostTensors = std::map<std::string, HostTensor, std::less<>>;

struct InterpreterOptions {
  /// The function to run, if there are several.
  std::string entry;
  /// Computes in f64 and never rounds, whatever the types say.
  bool f64 = false;
  /// With `f64` and a seed that is not 0, each op's results are off by up to
  /// 2^-48 of themselves. That shows how much f64's own roundings can matter.
  uint64_t noiseSeed = 0;
  /// If set, gets the choices of the graph ops: their integers and masks, and
  /// their sides of each kink.
  Branches *branches = nullptr;
};

/// Runs a plain function, or a forward and then its backward, after any pass.
/// `module` is not changed.
///
/// `inputs` holds the arguments and cotangents by name; others are ignored. A
/// sole scalar cotangent defaults to 1. Returns the results and the gradients.
/// A bad input, or a value that fails a gf.check, is an error.
llvm::Expected<HostTensors> interpret(ModuleOp module,
                                      const HostTensors &inputs,
                                      const InterpreterOptions &options = {});

} // namespace mlir::gf
