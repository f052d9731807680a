// The attributes on a program's functions, arguments and results.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

#include <string>

namespace mlir::gf {

/// String, on an argument or result: its name in files, the API and messages.
constexpr StringLiteral kNameAttr = "gf.name";
/// Unit or a type, on an argument: differentiate with respect to it.
constexpr StringLiteral kGradAttr = "gf.grad";
/// String, on a result: the argument whose memory it takes over.
constexpr StringLiteral kOverwritesAttr = "gf.overwrites";
/// Symbol, on a function: the function that is its derivative rule.
constexpr StringLiteral kVjpAttr = "gf.vjp";
/// An integer, or a list of them, on an argument: a usual size for each `?`.
/// gf-prepare moves it into the symbols.
constexpr StringLiteral kSizeHintAttr = "gf.size_hint";

/// What gf-prepare adds to an argument: for each axis, the origin of the op
/// that has made its `?` static or tied it to another size, or else a unit.
/// Units at the end are left out.
constexpr StringLiteral kTiedByAttr = "gf.tied_by";

/// What gf-prepare adds to the first argument, if ops such as slices need
/// dynamic sizes to be large enough: pairs of a size that must not be negative,
/// and the origin of the op that needs that.
constexpr StringLiteral kSurplusesAttr = "gf.surpluses";

struct Surplus {
  Size size;
  Attribute origin;
};
SmallVector<Surplus> getSurpluses(func::FuncOp func);

/// Unit, on a function that a pass has stripped of what its derivative needs.
constexpr StringLiteral kForwardOnlyAttr = "gf.forward_only";

// What gf-differentiate adds.

/// Symbol, on a forward function: its backward.
constexpr StringLiteral kBackwardAttr = "gf.backward";
/// Unit, on forward's last results and, in that order, backward's last
/// arguments. These have no name.
constexpr StringLiteral kSavedAttr = "gf.saved";
/// Unit, on an argument of backward: a result's cotangent.
constexpr StringLiteral kCotangentAttr = "gf.cotangent";
/// Unit, on an argument of backward: an f32 tensor that a gradient is added to.
constexpr StringLiteral kAccumulatorAttr = "gf.accumulator";
/// Unit, on a result of a function that holds its own backward: a gradient.
constexpr StringLiteral kGradientAttr = "gf.gradient";

constexpr StringLiteral kForwardSuffix = ".forward";
constexpr StringLiteral kBackwardSuffix = ".backward";

/// "grad.x" for "x".
std::string getGradientName(StringRef name);
/// Its gf.name, or else "arg0", "arg1", ...
std::string getArgumentName(func::FuncOp func, unsigned index);
/// Its gf.name, or else "result0", "result1", ...
std::string getResultName(func::FuncOp func, unsigned index);
/// The numbers of a gf.size_hint, with 0 for anything else.
SmallVector<int64_t> getSizeHints(Attribute attribute);
LogicalResult verifySizeHint(func::FuncOp func, unsigned index,
                             Attribute value);
bool isSavedArgument(func::FuncOp func, unsigned index);
bool isSavedResult(func::FuncOp func, unsigned index);
/// The argument that the result's gf.overwrites names, if there is one.
std::optional<unsigned> getOverwrittenArgument(func::FuncOp func,
                                               unsigned result);

/// Sets an attribute of each argument, or of each result, that `valueOf` does
/// not give null for. MLIR's own setters copy the whole list each time.
void setArgumentAttrs(func::FuncOp func, StringRef name,
                      function_ref<Attribute(unsigned)> valueOf);
void setResultAttrs(func::FuncOp func, StringRef name,
                    function_ref<Attribute(unsigned)> valueOf);

/// A plain function, or the two that differentiation made of it.
struct Entry {
  func::FuncOp forward;
  /// Null for a plain function.
  func::FuncOp backward;

  /// The function's name before differentiation.
  StringRef getName() const;
  /// Whether `forward` holds its backward too, which is yet to be split off.
  bool isJoint() const;
  bool isDifferentiated() const { return backward || isJoint(); }
};

/// Every public function, with each backward beside its forward.
SmallVector<Entry> getEntries(ModuleOp module);
/// The entry called `name`, or the only one if that is empty. On failure the
/// error lists the choices.
FailureOr<Entry> findEntry(ModuleOp module, StringRef name = {});

/// Gives the public functions' unnamed arguments the names that they have in
/// `source`, the text that `module` was parsed from. Call it right after
/// parsing: MLIR does not keep those names.
void nameArgumentsFromSource(ModuleOp module, StringRef source);

} // namespace mlir::gf
