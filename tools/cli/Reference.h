#pragma once

#include "lib/Interpreter/Interpreter.h"
#include "lib/OpByOp/PlainProgram.h"
#include "tools/cli/Compare.h"

#include <string>
#include <vector>

namespace gradfuse::cli {

/// A program on the reference interpreter, differentiated but not optimised.
class Reference {
public:
  /// `source` may also be the IR that some pass printed.
  static Result<Reference> load(const Source &source,
                                const CompileOptions &options);

  /// Those of the arguments, cotangents and accumulators.
  const std::vector<std::string> &inputNames() const { return names; }

  /// Of each result and gradient, when compiled with `options`.
  Precisions findPrecisions(const CompileOptions &options) const;

  /// The program that `run` runs, and its entry.
  mlir::gf::Entry getEntry() const { return program.entry; }
  /// The program before `load` differentiated it, or null if it did not.
  mlir::ModuleOp getForward() const { return *program.forward; }

  /// The results and gradients. With `f64`, nothing is rounded.
  Result<mlir::gf::HostTensors> run(const mlir::gf::HostTensors &inputs,
                                    bool f64) const;

private:
  PlainProgram program;
  std::vector<std::string> names;
};

/// The tensors are dense and on the host.
mlir::gf::HostTensors unpack(const NamedTensors &tensors);
Result<NamedTensors> pack(const mlir::gf::HostTensors &tensors);

} // namespace gradfuse::cli
