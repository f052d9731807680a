#pragma once

#include "gradfuse/Result.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/MLIRContext.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/raw_ostream.h"

#include <memory>
#include <string>
#include <string_view>

namespace gradfuse {

/// A parsed and verified module within the limits of Limits.h, in a context
/// of its own that collects diagnostics.
class ParsedModule {
public:
  /// `source` is text or bytecode.
  static Result<std::unique_ptr<ParsedModule>> parse(std::string_view source,
                                                     std::string_view name);

  mlir::ModuleOp module() const { return *parsed; }
  /// Refuses the gfk dialect, whose indices no compiler could vouch for.
  Result<void> requireGraph() const;
  /// Gives these arguments of a prepared module the mark `gf.grad = f32`.
  mlir::LogicalResult markF32Gradients(llvm::ArrayRef<std::string> names) const;
  /// The diagnostics so far, each with its line of source.
  Error error() const;

private:
  ParsedModule();

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  llvm::SourceMgr sources;
  std::string diagnostics;
  llvm::raw_string_ostream stream{diagnostics};
  mlir::SourceMgrDiagnosticHandler handler{sources, &context, stream};
  mlir::OwningOpRef<mlir::ModuleOp> parsed;
};

} // namespace gradfuse
