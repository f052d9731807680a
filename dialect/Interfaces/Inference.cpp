// Rules check types; they do not produce them. So each result gets a guess at
// its rank and elements, with a placeholder for each size. Rules refute a wrong
// guess, and on the right one they equate each placeholder with its size.

#include "dialect/Interfaces/Inference.h"

#include "dialect/Interfaces/Rules.h"
#include "dialect/Ops.h"
#include "gradfuse/Tensor.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::gf {
namespace {

/// Placeholders count up from here, past any real size.
constexpr int64_t kFirstPlaceholder = int64_t{1} << 60;

class BindingRules : public Rules {
public:
  using Rules::Rules;

  int64_t resolve(int64_t size) const { return bound.lookup_or(size, size); }

private:
  int64_t resolve(const Extent &extent) const {
    return extent.dynamic ? ShapedType::kDynamic : resolve(extent.factor);
  }

  bool unify(const Extent &lhs, const Extent &rhs) override {
    auto [low, high] = std::minmax({resolve(lhs), resolve(rhs)});
    if (high < kFirstPlaceholder)
      return low == high;
    bound[high] = low;
    return true;
  }

  DenseMap<int64_t, int64_t> bound;
};

class Search {
public:
  Search(Operation *op, ArrayRef<ResultHint> hints) : op(op), hints(hints) {
    for (Value operand : op->getOperands()) {
      elementTypes.insert(getElementType(operand));
      maxRank =
          std::min<int64_t>(maxRank + getRank(operand), gradfuse::kMaxRank);
    }
    if (elementTypes.empty())
      elementTypes.insert(Float32Type::get(op->getContext()));
  }

  /// Returns the rule that no guess could meet, or nothing on success.
  std::optional<std::string> run() {
    ScopedDiagnosticHandler handler(op->getContext(), [&](Diagnostic &found) {
      std::string message = found.str();
      if (complaint.empty() || getDoubt(message) < getDoubt(complaint))
        complaint = message;
    });
    return guessFrom(0) ? std::nullopt : std::optional(complaint);
  }

private:
  /// A complaint about a result may be the guess's fault alone, and one about
  /// its rank nearly always is.
  int getDoubt(StringRef message) const {
    bool namesResult = llvm::any_of(hints, [&](const ResultHint &hint) {
      return message.contains("'" + hint.name + "'");
    });
    return namesResult ? 1 + message.contains(" rank ") : 0;
  }

  SmallVector<SmallVector<int64_t>> getShapes(unsigned result) const {
    if (const auto &shape = hints[result].shape)
      return {*shape};
    int64_t first = kFirstPlaceholder + result * int64_t{gradfuse::kMaxRank};
    return llvm::map_to_vector(llvm::seq(maxRank + 1), [&](int64_t rank) {
      return llvm::to_vector(llvm::seq(first, first + rank));
    });
  }

  bool guessFrom(unsigned result) {
    if (result == hints.size())
      return bindSizes();
    const Type &given = hints[result].elementType;
    for (Type elementType : given ? given : elementTypes.getArrayRef())
      for (ArrayRef<int64_t> shape : getShapes(result)) {
        op->getResult(result).setType(
            RankedTensorType::get(shape, elementType));
        if (guessFrom(result + 1))
          return true;
      }
    return false;
  }

  bool bindSizes() {
    BindingRules rules(op);
    cast<GraphOpInterface>(op).stateRules(rules);
    if (!rules.hold())
      return false;
    for (auto [result, hint] : llvm::zip_equal(op->getResults(), hints)) {
      RankedTensorType type = getTensorType(result);
      SmallVector<int64_t> shape = llvm::map_to_vector(
          type.getShape(), [&](int64_t size) { return rules.resolve(size); });
      if (!rules.require(
              llvm::all_of(
                  shape, [](int64_t size) { return size < kFirstPlaceholder; }),
              "a shape for '" + hint.name + "'"))
        return false;
      result.setType(type.clone(shape));
    }
    return true;
  }

  Operation *op;
  ArrayRef<ResultHint> hints;
  llvm::SetVector<Type> elementTypes;
  int64_t maxRank = 1;
  std::string complaint;
};

} // namespace

LogicalResult inferResultTypes(Operation *op, ArrayRef<ResultHint> hints) {
  if (std::optional<std::string> complaint = Search(op, hints).run())
    return emitError(op->getLoc(), *complaint);
  return verify(op);
}

} // namespace mlir::gf
