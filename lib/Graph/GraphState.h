// What the handles of gradfuse/Graph.h hold.
#pragma once

#include "dialect/Types/Size.h"
#include "gradfuse/Graph.h"
#include "lib/Graph/FunctionBuilder.h"

#include "llvm/ADT/StringSet.h"

#include <mutex>

namespace gradfuse::detail {

struct SizeState {
  mlir::gf::Size size;
  /// Null for a number.
  std::shared_ptr<GraphState> graph = nullptr;
  /// It was computed from the sizes of two graphs.
  bool isMixed = false;
};

struct ValueState {
  /// Null if the op had no operand with a graph.
  std::shared_ptr<GraphState> graph;
  Result<mlir::Value> value;
};

struct GraphAccess {
  static const auto &state(const auto &handle) { return handle.state; }
  static Size wrap(SizeState state);
  static Value wrap(ValueState state);
};

/// `error`, as a fault of the program that the caller wrote at `where`.
Error locateError(Where where, const Error &error);

class GraphState : public std::enable_shared_from_this<GraphState> {
public:
  GraphState(const std::string &name, Where where);

  /// Runs `build`, unless the graph has an error, and holds the error that it
  /// gives. There are `count` values either way.
  std::vector<Value>
  attempt(Where where, size_t count,
          llvm::function_ref<Result<mlir::ValueRange>()> build);
  Value attempt(Where where, llvm::function_ref<Result<mlir::Value>()> build);

  mlir::Location locate(Where where);
  /// Each of these refuses what is of another graph. Messages say `subject`.
  Result<mlir::Value> unwrap(const Value &value, std::string_view subject);
  Result<mlir::Type> unwrap(DType type);
  /// `elementType` may be open.
  Result<mlir::Type> unwrap(const Shape &shape, mlir::Type elementType,
                            std::string_view subject);

  Result<mlir::Value> addConstant(llvm::ArrayRef<double> elements, DType type,
                                  llvm::ArrayRef<int64_t> shape, Where where);
  /// An op with one operand, one result and no attributes.
  Result<mlir::Value> addUnary(llvm::StringRef name, mlir::Value x,
                               mlir::Type elementType, Where where);

  mlir::gf::FunctionBuilder builder;
  std::optional<Error> firstError;
  llvm::StringMap<int64_t> usualSizes;
  llvm::StringSet<> inputNames, outputNames, overwrittenNames;
  llvm::SmallVector<mlir::Value> outputs;
  llvm::SmallVector<mlir::DictionaryAttr> outputAttributes;
  /// Printing adds to the context.
  std::mutex printing;

private:
  std::vector<Value> wrap(mlir::ValueRange values, size_t count);
};

} // namespace gradfuse::detail
