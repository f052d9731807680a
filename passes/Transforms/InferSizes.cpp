// Finds which `?` are equal, or fixed multiples of one another, by union-find
// with a ratio on each edge.

#include "dialect/Graph/Signature.h"
#include "dialect/Interfaces/Rules.h"
#include "dialect/Kernel/KernelOps.h"
#include "dialect/Ops.h"
#include "mlir/Analysis/Presburger/Fraction.h"
#include "mlir/IR/Verifier.h"
#include "passes/Passes.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::gf {
namespace {

using presburger::Fraction;

/// `ratio` times one of: a plain `?`, a symbol, or 1.
struct Term {
  Fraction ratio;
  Value unknown;
  StringAttr symbol;
  /// For a `?` that has become a number: the op that demanded that.
  Operation *pinnedBy = nullptr;
};

/// Far past any size. Exact arithmetic beyond it would take ever longer.
bool isHuge(const llvm::DynamicAPInt &number) { return number > INT64_MAX; }

/// "gf.div at model.mlir:3:8"
std::string describePin(Operation *op) {
  StringRef name = isa<func::FuncOp>(op) ? StringRef(kOverwritesAttr)
                                         : op->getName().getStringRef();
  auto loc = op->getLoc()->findInstanceOf<FileLineColLoc>();
  if (!loc)
    return name.str();
  return llvm::formatv("{0} at {1}:{2}:{3}", name, loc.getFilename().strref(),
                       loc.getLine(), loc.getColumn());
}

class Solver {
public:
  /// The extent in terms of what is still free.
  Term resolve(const Extent &extent) {
    Term term{Fraction(extent.factor, 1), extent.dynamic, {}};
    if (term.unknown && hasKnownSizes(term.unknown.getType())) {
      Size size = getSize(term.unknown, 0);
      return {term.ratio * Fraction(size.factor, 1), {}, size.symbol};
    }
    SmallVector<Value> path;
    for (Value at = term.unknown; equals.contains(at); at = equals[at].unknown)
      path.push_back(at);
    if (path.empty())
      return term;
    // Points everything on the path straight at its end.
    for (size_t i = path.size() - 1; i-- > 0;)
      equals[path[i]] = scale(equals[path[i + 1]], equals[path[i]].ratio);
    return scale(equals[path.front()], term.ratio);
  }

  bool unify(const Extent &lhs, const Extent &rhs, Operation *op) {
    Term a = resolve(lhs);
    Term b = resolve(rhs);
    if (!a.unknown)
      std::swap(a, b);
    if (!a.unknown || a.unknown == b.unknown)
      return a.symbol == b.symbol && a.ratio == b.ratio;
    Term solution = scale(b, Fraction(1, 1) / a.ratio);
    // Nothing can absorb a fraction of a number or of a given symbol.
    if (!solution.unknown && solution.ratio.den != 1)
      return false;
    if (!solution.unknown && !solution.symbol && !solution.pinnedBy)
      solution.pinnedBy = op;
    equals[a.unknown] = solution;
    return true;
  }

  void bind(Value unknown, const Term &term) { equals[unknown] = term; }

  /// If set, the solution is worthless.
  bool hasOverflowed = false;

private:
  Term scale(const Term &term, const Fraction &by) {
    Fraction ratio = reduce(term.ratio * by);
    if (isHuge(ratio.num) || isHuge(ratio.den)) {
      hasOverflowed = true;
      return term;
    }
    if (ratio.num == 0)
      return {ratio, {}, {}, term.pinnedBy};
    return {ratio, term.unknown, term.symbol, term.pinnedBy};
  }

  DenseMap<Value, Term> equals;
};

class SolvingRules : public Rules {
public:
  SolvingRules(Operation *op, Solver &solver)
      : Rules(op), stating(op), solver(solver) {}

private:
  bool unify(const Extent &lhs, const Extent &rhs) override {
    return solver.unify(lhs, rhs, stating) || solver.hasOverflowed;
  }

  std::string describe(const Extent &extent) override {
    Term term = solver.resolve(extent);
    std::string text;
    llvm::raw_string_ostream os(text);
    os << term.ratio.num;
    if (term.ratio.den != 1)
      os << '/' << term.ratio.den;
    if (term.pinnedBy)
      return text + " (pinned by " + describePin(term.pinnedBy) + ")";
    if (!term.unknown && !term.symbol)
      return text;
    std::string name = term.symbol ? term.symbol.str() : "?";
    return text == "1" ? name : text + " * " + name;
  }

  Operation *stating;
  Solver &solver;
};

} // namespace

static bool isUnknown(Value value) {
  return isa<RankedTensorType>(value.getType()) &&
         !hasKnownSizes(value.getType());
}

/// Every value, in program order.
static void forEachValue(func::FuncOp func, function_ref<void(Value)> visit) {
  func.walk<WalkOrder::PreOrder>([&](Block *block) {
    llvm::for_each(block->getArguments(), visit);
    for (Operation &op : *block)
      llvm::for_each(op.getResults(), visit);
  });
}

/// A result that overwrites an argument has its type.
static bool relateOverwrites(func::FuncOp func, Solver &solver) {
  SolvingRules rules(func, solver);
  llvm::StringSet<> overwritten;
  DenseMap<Attribute, Value> arguments;
  for (BlockArgument each : func.getArguments())
    if (Attribute name = func.getArgAttr(each.getArgNumber(), kNameAttr))
      arguments[name] = each;
  for (unsigned index : llvm::seq(func.getNumResults())) {
    auto target = func.getResultAttrOfType<StringAttr>(index, kOverwritesAttr);
    if (!target)
      continue;
    if (!rules.require(arguments.contains(target),
                       "gf.overwrites to name an argument, found '" +
                           target.strref() + "'"))
      return false;
    rules.require(overwritten.insert(target).second,
                  "one result at most to overwrite '" + target.strref() + "'");
    rules.sameType({getResultName(func, index),
                    func.front().getTerminator()->getOperand(index)},
                   {target.str(), arguments[target]});
  }
  return rules.hold();
}

static llvm::StringSet<> getArgumentSymbols(func::FuncOp func) {
  llvm::StringSet<> symbols;
  for (Value argument : func.getArguments())
    if (auto size = dyn_cast_if_present<SizeAttr>(
            getTensorType(argument).getEncoding()))
      symbols.insert(size.getSymbol());
  return symbols;
}

/// T, U, ... Z, then T1, U1, ...
static StringAttr takeSymbol(MLIRContext *context, llvm::StringSet<> &taken,
                             size_t &count) {
  constexpr StringLiteral kLetters = "TUVWXYZ";
  for (;; ++count) {
    std::string name(1, kLetters[count % kLetters.size()]);
    if (size_t round = count / kLetters.size())
      name += std::to_string(round);
    if (taken.insert(name).second)
      return StringAttr::get(context, name);
  }
}

/// Gives each class of `?` that holds an argument a symbol: the largest of
/// which all its members are whole multiples.
static void chooseSymbols(func::FuncOp func, ArrayRef<Value> unknowns,
                          Solver &solver) {
  DenseMap<Value, llvm::DynamicAPInt> multiples;
  for (Value value : unknowns) {
    Term term = solver.resolve({1, value});
    auto &multiple = multiples.try_emplace(term.unknown, 1).first->second;
    solver.hasOverflowed |= isHuge(multiple);
    if (!solver.hasOverflowed)
      multiple = lcm(multiple, term.ratio.den);
  }
  size_t tried = 0;
  llvm::StringSet<> taken = getArgumentSymbols(func);
  for (Value argument : llvm::make_filter_range(func.getArguments(), isUnknown))
    if (Value root = solver.resolve({1, argument}).unknown)
      solver.bind(root, {Fraction(multiples[root]),
                         {},
                         takeSymbol(func.getContext(), taken, tried)});
}

static FailureOr<Type> getSolvedType(Value value, Solver &solver) {
  Term term = solver.resolve({1, value});
  RankedTensorType type = getTensorType(value);
  if (term.unknown)
    return emitError(value.getLoc(), "no argument determines the '?' of ")
           << type;
  if (term.ratio.den != 1 || term.ratio.num > INT32_MAX || solver.hasOverflowed)
    return emitError(value.getLoc(), "expected the '?' of ")
           << type << " to come out as a whole number below 2^31";
  SmallVector<Size> sizes(type.getShape());
  sizes[0] = {static_cast<int64_t>(term.ratio.num), term.symbol};
  return Type(getTensorType(sizes, type.getElementType()));
}

/// A symbol that was written by hand may be one that no argument gives a value.
static LogicalResult checkSymbols(func::FuncOp func) {
  llvm::StringSet<> known = getArgumentSymbols(func);
  WalkResult walked =
      func.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
        SmallVector<Attribute> sizes;
        for (Type type : op->getResultTypes())
          if (auto tensor = dyn_cast<RankedTensorType>(type))
            sizes.push_back(tensor.getEncoding());
        if (auto size = dyn_cast<SizeOp>(op))
          sizes.push_back(size.getSize());
        for (Attribute each : sizes)
          if (auto size = dyn_cast_if_present<SizeAttr>(each);
              size && size.getSymbol() && !known.contains(size.getSymbol()))
            return emitError(op->getLoc(), "no argument determines the size ")
                   << size.getSymbol().strref();
        // A loop over chunks has a symbol of its own.
        return isa<ChunksOp>(op) ? WalkResult::skip() : WalkResult::advance();
      });
  return failure(walked.wasInterrupted());
}

/// A `?` that turns out static is often a slip, such as a forgotten keep_dims.
static void markPinnedArguments(func::FuncOp func, Solver &solver) {
  setArgumentAttrs(func, kPinnedByAttr, [&](unsigned index) -> Attribute {
    Value argument = func.getArgument(index);
    if (!isUnknown(argument))
      return {};
    Term term = solver.resolve({1, argument});
    if (!term.pinnedBy)
      return {};
    emitWarning(term.pinnedBy->getLoc(), "this pins the '?' of argument '")
        << getArgumentName(func, index) << "' to "
        << static_cast<int64_t>(term.ratio.num);
    return StringAttr::get(func.getContext(), describePin(term.pinnedBy));
  });
}

LogicalResult inferSizes(func::FuncOp func) {
  SmallVector<Value> unknowns;
  forEachValue(func, [&](Value value) {
    if (isUnknown(value))
      unknowns.push_back(value);
  });
  Solver solver;
  if (unknowns.empty())
    return failure(!relateOverwrites(func, solver) ||
                   failed(checkSymbols(func)));

  WalkResult walked = func.walk<WalkOrder::PreOrder>([&](GraphOpInterface op) {
    SolvingRules rules(op, solver);
    op.stateRules(rules);
    return rules.hold() ? WalkResult::advance() : WalkResult::interrupt();
  });
  if (walked.wasInterrupted() || !relateOverwrites(func, solver))
    return failure();
  chooseSymbols(func, unknowns, solver);

  // The solver reads the old types, so none changes until all are known.
  SmallVector<Type> types;
  for (Value value : unknowns) {
    std::optional<Type> type = getSolvedType(value, solver);
    if (!type)
      return failure();
    types.push_back(*type);
  }
  markPinnedArguments(func, solver);
  for (auto [value, type] : llvm::zip(unknowns, types))
    value.setType(type);
  func.setType(
      FunctionType::get(func.getContext(), func.front().getArgumentTypes(),
                        func.front().getTerminator()->getOperandTypes()));
  for (Operation &op : func.front())
    if (failed(verify(&op)))
      return failure();
  return checkSymbols(func);
}

} // namespace mlir::gf
