#pragma once

#include "lib/Target/CUDA/Runs.h"
#include "lib/Target/CUDA/ScalarOps.h"

#include "mlir/Support/IndentedOstream.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::gf {

/// The C++ type that holds one of `tensor`'s elements in memory.
StringRef getStoredTypeName(Value tensor);

/// Prints scalar ops as CUDA C++, one constant for each value.
class BlockPrinter {
public:
  explicit BlockPrinter(raw_ostream &stream) : out(stream) {}

  template <class... Args>
  void line(const char *format, Args &&...args) {
    out << llvm::formatv(format, std::forward<Args>(args)...) << "\n";
  }
  /// Prints `head {`, what `inside` prints, and `}` followed by `tail`.
  void braces(const Twine &head, function_ref<void()> inside,
              StringRef tail = "");

  void setName(Value value, const Twine &name) {
    names[{value, lane}] = name.str();
  }
  void nameArguments(Block &block, ArrayRef<StringRef> argumentNames);
  std::string getName(Value value) const;
  std::string makeName(StringRef prefix);

  /// Calls `each` for lanes 0 and 1. Names that it sets hold for that lane.
  void forBothLanes(function_ref<void(int)> each);

  void printOp(Operation *op);
  /// Prints a block's ops, and a `return` of what it yields, if anything.
  void printBlock(Block &block);
  /// Prints `block` as a method from one `int` to another.
  void printIndexMethod(StringRef name, StringRef argument, Block &block);
  /// Prints `block` for the `lanes` columns that start at the variable
  /// `column`, and leaves what it yields in the arrays named `yielded`. The
  /// analysis' per-column arguments are named in terms of `lane`.
  void printLanes(Block &block, Value column, const RunAnalysis &analysis,
                  int64_t lanes, ArrayRef<std::string> yielded);

  /// What the printed code expects among the `Body`'s fields: `sizeN` for each
  /// size, and `status` and `firstCheck` if there are checks.
  llvm::SetVector<SizeAttr> sizes;
  llvm::SetVector<ReportOp> checks;
  /// The first op that has no CUDA form, if there was one.
  Operation *unsupported = nullptr;

  std::string printSize(SizeAttr size);
  std::string printAddress(Value tensor, AffineExpr offset,
                           ValueRange indices) const;

private:
  std::string printOffset(AffineExpr expr, ValueRange indices) const;
  std::string printExpression(OpResult result);

  static constexpr int kAnyLane = -1;

  raw_indented_ostream out;
  int lane = kAnyLane;
  DenseMap<std::pair<Value, int>, std::string> names;
  /// For an access that is part of a run: its element of the run's array.
  DenseMap<Operation *, std::string> runElements;
  unsigned nextName = 0;
};

} // namespace mlir::gf
