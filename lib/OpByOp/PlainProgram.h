#pragma once

#include "dialect/Graph/Origin.h"
#include "dialect/Graph/Signature.h"
#include "gradfuse/Tensor.h"
#include "lib/Driver/CompileHooks.h"
#include "lib/Driver/ParsedModule.h"

#include <memory>
#include <optional>

namespace gradfuse {

/// The value of each symbol in one call.
struct BoundSizes {
  int64_t evaluate(const mlir::gf::Size &size) const;
  std::vector<int64_t> getShape(mlir::Value tensor) const;

  llvm::DenseMap<mlir::StringAttr, int64_t> values;
  std::vector<mlir::gf::Symbol> symbols;
};

/// A program as primitives, differentiated but not optimised.
struct PlainProgram {
  /// `source` may also be the IR that some pass printed.
  static Result<PlainProgram> load(const Source &source,
                                   const CompileOptions &options);

  /// From inputs that fit the program. Only their shapes are read.
  Result<BoundSizes> bind(const NamedTensors &inputs) const;

  std::unique_ptr<ParsedModule> parsed;
  /// The program before `load` differentiated it, or null if it did not.
  mlir::OwningOpRef<mlir::ModuleOp> forward;
  mlir::gf::Entry entry;
  std::optional<mlir::gf::SourceMap> sources;
};

/// Null if there is none of that name.
const Tensor *findTensor(const NamedTensors &tensors, std::string_view name);

} // namespace gradfuse
