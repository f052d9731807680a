// Builds a program one op at a time, for the C++ and the Python builder alike.
#pragma once

#include "gradfuse/Result.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/OwningOpRef.h"

#include <string>

namespace mlir::gf {

/// A place in the user's source.
struct SourcePosition {
  StringRef file;
  unsigned line = 0, column = 1;
};

/// One function, in a context of its own.
class FunctionBuilder {
public:
  FunctionBuilder(StringRef name, SourcePosition position);

  MLIRContext *getContext() { return &context; }
  func::FuncOp getFunction() { return *function; }
  Location locate(SourcePosition position);
  /// The latest diagnostic, without its location.
  gradfuse::Error getError() const;

  /// `attributes` are those beside its name.
  gradfuse::Result<Value> addArgument(StringRef name, Type type, Location loc,
                                      NamedAttrList attributes = {});
  /// The op's rules decide whatever is open in its result types. A refused op
  /// leaves no trace.
  gradfuse::Result<Operation *> addOp(const OperationState &state);
  /// Gives `outputs` a derivative of their own. The function holds it already,
  /// as ops that lead from `cotangents`, which stand in for those of the
  /// outputs, to `gradients`, which are those of `inputs`.
  ValueRange addRule(ArrayRef<Value> inputs, ArrayRef<Value> gradients,
                     ArrayRef<Value> outputs, ArrayRef<Value> cotangents,
                     Location loc);

  /// The text, with each op's location, of the function so far if it returned
  /// `results`. `attributes` has a list for each, or is empty.
  std::string print(ArrayRef<Value> results,
                    ArrayRef<DictionaryAttr> attributes = {});

private:
  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::string diagnostic;
  ScopedDiagnosticHandler handler{
      &context, [this](Diagnostic &found) { diagnostic = found.str(); }};
  OwningOpRef<func::FuncOp> function;
  Block *body = nullptr;
};

} // namespace mlir::gf
