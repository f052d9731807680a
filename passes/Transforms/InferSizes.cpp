#include "dialect/Graph/Signature.h"
#include "dialect/Interfaces/Rules.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/OpProperties.h"
#include "passes/Transforms/ReshapeSizes.h"

#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::gf {

#define GEN_PASS_DEF_INFERSIZESPASS
#include "passes/Passes.h.inc"

namespace {

class SizeInference {
public:
  explicit SizeInference(func::FuncOp func)
      : func(func), solver(func.getContext()) {}

  LogicalResult run();

private:
  class SolvingRules;
  struct Equation {
    Extent lhs, rhs;
    Operation *op;
  };

  void addUnknowns();
  bool relateOverwrites();
  bool solveWaiting();
  bool solve();
  LogicalResult chooseSymbols();
  void recordTies();
  LogicalResult setTypes();

  func::FuncOp func;
  SizeSolver solver;
  /// The values that were written with plain `?`, and their types then.
  llvm::MapVector<Value, RankedTensorType> written;
  SmallVector<Equation> waiting;
};

} // namespace

/// What ties a size: an op, or the function for its gf.overwrites.
static OriginAttr getCauseOrigin(Operation *cause) {
  if (isa<func::FuncOp>(cause))
    return OriginAttr::get(cause->getContext(), "overwrites", 0);
  return getOrigin(cause);
}

class SizeInference::SolvingRules : public Rules {
public:
  SolvingRules(Operation *op, SizeInference &owner, bool mayWait = true)
      : Rules(op), stating(op), owner(owner), mayWait(mayWait) {}

  bool isSolvingFor(const Named &tensor) const override {
    return owner.written.contains(tensor.value);
  }

private:
  bool unify(const Extent &lhs, const Extent &rhs) override {
    const SizeSolver::Outcome outcome = owner.solver.equate(
        lhs.size.value_or(0), rhs.size.value_or(0), stating);
    if (outcome != SizeSolver::Outcome::Waiting || !mayWait)
      return outcome == SizeSolver::Outcome::Solved;
    owner.waiting.push_back({lhs, rhs, stating});
    return true;
  }

  std::string describe(const Extent &extent) override {
    const Size size = owner.solver.resolve(extent.size.value_or(0));
    Operation *pin = owner.solver.findCause(extent.size.value_or(0));
    if (!size.isStatic() || !pin)
      return size.str();
    return size.str() + " (pinned by " +
           describeOrigin(getCauseOrigin(pin), pin->getLoc()) + ")";
  }

  Operation *stating;
  SizeInference &owner;
  bool mayWait;
};

void SizeInference::addUnknowns() {
  const auto visit = [&](Value value) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (!type || hasKnownSizes(type))
      return;
    written[value] = type;
    const auto sizes = llvm::map_to_vector(type.getShape(), [&](int64_t size) {
      return ShapedType::isDynamic(size) ? Size(solver.addUnknown()) : size;
    });
    value.setType(getTensorType(sizes, type.getElementType()));
  };
  func.walk<WalkOrder::PreOrder>([&](Block *block) {
    llvm::for_each(block->getArguments(), visit);
    for (Operation &op : *block)
      llvm::for_each(op.getResults(), visit);
  });
}

/// A result that overwrites an argument has its type.
bool SizeInference::relateOverwrites() {
  SolvingRules rules(func, *this);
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

/// Each round tries all that wait. After one that solves none, the next assumes
/// the usual for reshapes. After another, the first that waits is an error.
bool SizeInference::solveWaiting() {
  const auto countDynamic = [](Value value) {
    return getTensorType(value).getNumDynamicDims();
  };
  SmallVector<ReshapeOp> merges;
  func.walk([&](ReshapeOp op) {
    if (countDynamic(op.getX()) > countDynamic(op))
      merges.push_back(op);
  });
  for (int stuckRounds = 0; !waiting.empty();) {
    const SmallVector<Equation> round = std::exchange(waiting, {});
    for (const auto &[lhs, rhs, op] : round) {
      auto reshape = dyn_cast<ReshapeOp>(op);
      if (reshape && stuckRounds == 2) {
        reshape.emitOpError(
            "leaves open how its '?' follow from its operand's; tie them "
            "to other sizes, as by adding the result to a tensor of its shape");
        return false;
      }
      const Size left = lhs.size.value_or(0), right = rhs.size.value_or(0);
      if (stuckRounds == 1 &&
          solver.equate(left, right, op) == SizeSolver::Outcome::Waiting) {
        if (reshape)
          assumeUsualSizes(reshape, merges, solver);
        else
          assumeEqualMerges(left, right, op, merges, solver);
      }
      if (!SolvingRules(op, *this, stuckRounds < 2).equal(lhs, rhs))
        return false;
    }
    stuckRounds = waiting.size() < round.size() ? 0 : stuckRounds + 1;
  }
  return true;
}

bool SizeInference::solve() {
  const auto state = [&](GraphOpInterface op) {
    SolvingRules rules(op, *this);
    op.stateRules(rules);
    return rules.hold() ? WalkResult::advance() : WalkResult::interrupt();
  };
  return (written.empty() ||
          !func.walk<WalkOrder::PreOrder>(state).wasInterrupted()) &&
         relateOverwrites() && solveWaiting();
}

/// T, U, ... Z, then T1, U1, ...
static std::string takeName(llvm::StringSet<> &taken, size_t &count) {
  constexpr StringLiteral kLetters = "TUVWXYZ";
  for (;; ++count) {
    std::string name(1, kLetters[count % kLetters.size()]);
    if (const size_t round = count / kLetters.size())
      name += std::to_string(round);
    if (taken.insert(name).second)
      return name;
  }
}

/// Gives a name and a hint to each free unknown that an argument determines.
LogicalResult SizeInference::chooseSymbols() {
  // Several `?` in one tensor are most often a batch, and lengths.
  constexpr int64_t kBatch = 8, kLength = Symbol::kDefaultHint / kBatch;
  struct Hints {
    int64_t given = 0, usual = Symbol::kDefaultHint;
  };
  llvm::MapVector<int64_t, Hints> hintsOf;
  llvm::StringSet<> taken;
  Symbol unknown;
  for (const BlockArgument argument : func.getArguments()) {
    const Attribute given =
        func.getArgAttr(argument.getArgNumber(), kSizeHintAttr);
    const auto sizes = llvm::filter_to_vector(
        getSizes(argument), [](const Size &size) { return !size.isStatic(); });
    for (auto [place, stated] : llvm::enumerate(sizes)) {
      const Size size = solver.resolve(stated);
      const std::optional<Symbol> symbol = size.getLoneSymbol();
      if (symbol && !solver.isUnknown(*symbol))
        taken.insert(symbol->name);
      if (!symbol || !solver.isUnknown(*symbol))
        continue;
      unknown = *symbol;
      Hints &hints = hintsOf[symbol->hint];
      if (given) {
        const int64_t hint = std::clamp<int64_t>(
            (getSizeHints(given)[place] - size.getConstant()) /
                size.getTerms().front().factor,
            1, INT32_MAX);
        if (const int64_t earlier = std::exchange(hints.given, hint);
            earlier != 0 && earlier != hint)
          return emitError(func.getLoc(), "the size hint of '")
                 << getArgumentName(func, argument.getArgNumber())
                 << "' disagrees with that of an argument whose size is tied "
                    "to it";
      }
      if (sizes.size() > 1)
        hints.usual = std::min(hints.usual, place == 0 ? kBatch : kLength);
    }
  }
  size_t tried = 0;
  for (const auto &[number, hints] : hintsOf)
    solver.bind(
        {unknown.name, number},
        Size(Symbol{StringAttr::get(func.getContext(), takeName(taken, tried)),
                    hints.given ? hints.given : hints.usual}));
  return success();
}

/// A `?` that turns out static is often a slip, such as a forgotten keep_dims,
/// so that gets a warning too.
void SizeInference::recordTies() {
  Builder builder(func);
  setArgumentAttrs(func, kTiedByAttr, [&](unsigned index) -> Attribute {
    const Value argument = func.getArgument(index);
    SmallVector<Attribute> ties;
    for (const Size &stated : getSizes(argument)) {
      Operation *cause = solver.findCause(stated);
      const Attribute origin = cause ? getCauseOrigin(cause) : Attribute();
      ties.push_back(origin ? origin : builder.getUnitAttr());
      if (const Size size = solver.resolve(stated); cause && size.isStatic())
        emitWarning(cause->getLoc(), "this pins the '?' of argument '")
            << getArgumentName(func, index) << "' to " << size.str();
    }
    while (!ties.empty() && isa<UnitAttr>(ties.back()))
      ties.pop_back();
    return ties.empty() ? nullptr : builder.getArrayAttr(ties);
  });
}

LogicalResult SizeInference::setTypes() {
  SmallVector<Type> types;
  for (auto [value, type] : written) {
    SmallVector<Size> sizes = getSizes(value);
    for (auto [axis, size] : llvm::enumerate(sizes)) {
      size = solver.resolve(size);
      if (llvm::any_of(size.getSymbols(),
                       [&](Symbol each) { return solver.isUnknown(each); }))
        return emitError(value.getLoc(), "no argument determines the '?' of ")
               << type;
      if (type.isDynamicDim(axis) &&
          (size.getFactor() > INT32_MAX || size.isStaticAtMost(-1)))
        return emitError(value.getLoc(), "expected the '?' of ")
               << type << " to come out as a whole number below 2^31";
    }
    types.push_back(getTensorType(sizes, type.getElementType()));
  }
  recordTies();
  for (auto [entry, type] : llvm::zip_equal(written, types))
    entry.first.setType(type);
  func.setType(
      FunctionType::get(func.getContext(), func.front().getArgumentTypes(),
                        func.front().getTerminator()->getOperandTypes()));
  return success(llvm::all_of(
      func.front(), [](Operation &op) { return succeeded(verify(&op)); }));
}

/// A symbol that was written by hand may be one that no argument gives a value.
static LogicalResult checkSymbols(func::FuncOp func) {
  SmallVector<Symbol> known;
  for (const Value argument : func.getArguments())
    for (const Size &size : getSizes(argument))
      if (const std::optional<Symbol> symbol = size.getLoneSymbol())
        known.push_back(*symbol);
  llvm::sort(known);
  AttrTypeWalker walker;
  Symbol missing;
  walker.addWalk([&](SizeAttr size) {
    for (const Symbol symbol : size.getSize().getSymbols())
      if (!llvm::binary_search(known, symbol))
        missing = symbol;
  });
  const auto visit = [&](Operation *op) -> WalkResult {
    walker.walk(op->getAttrDictionary());
    for (const Type type : op->getResultTypes())
      walker.walk(type);
    if (missing.name)
      return emitError(op->getLoc(), "no argument determines the size ")
             << missing.name.strref();
    // A loop over chunks has a symbol of its own.
    return isa<ChunksOp>(op) ? WalkResult::skip() : WalkResult::advance();
  };
  return failure(func->walk<WalkOrder::PreOrder>(visit).wasInterrupted());
}

namespace {

class SurplusRules : public Rules {
public:
  using Rules::Rules;
  SmallVector<Size> surpluses;

private:
  void noteSurplus(const Size &size) override { surpluses.push_back(size); }
};

} // namespace

/// Adds what the user's own ops need, before a pass can rewrite them away.
static void recordSurpluses(func::FuncOp func) {
  Builder builder(func);
  llvm::MapVector<Attribute, Attribute> origins;
  for (const auto &[size, origin] : getSurpluses(func))
    origins[SizeAttr::get(func.getContext(), size)] = origin;
  func.walk<WalkOrder::PreOrder>([&](Operation *op) {
    const OriginAttr origin = getOrigin(op);
    if (auto own = dyn_cast<GraphOpInterface>(op);
        own && origin && isa<GfDialect>(op->getDialect()) &&
        origin.getOpName() == op->getName().stripDialect()) {
      SurplusRules rules(op);
      own.stateRules(rules);
      for (const Size &size : rules.surpluses)
        origins.try_emplace(SizeAttr::get(func.getContext(), size), origin);
    }
    return isa<LaunchOpInterface>(op) ? WalkResult::skip()
                                      : WalkResult::advance();
  });
  const auto pairs =
      llvm::map_to_vector(origins, [&](const auto &each) -> Attribute {
        return builder.getArrayAttr({each.first, each.second});
      });
  if (!pairs.empty() && func.getNumArguments() != 0)
    func.setArgAttr(0, kSurplusesAttr, builder.getArrayAttr(pairs));
}

LogicalResult SizeInference::run() {
  for (const BlockArgument argument : func.getArguments())
    if (func.getArgAttr(argument.getArgNumber(), kSizeHintAttr) &&
        hasKnownSizes(argument.getType()))
      return emitError(func.getLoc(), "argument '")
             << getArgumentName(func, argument.getArgNumber())
             << "' has a size hint, but no plain '?'; give hints before sizes "
                "are inferred";
  addUnknowns();
  if (!solve())
    return failure();
  if (!written.empty() && (failed(chooseSymbols()) || failed(setTypes())))
    return failure();
  recordSurpluses(func);
  for (const unsigned index : llvm::seq(func.getNumArguments()))
    if (func.getArgAttr(index, kSizeHintAttr))
      func.removeArgAttr(index, kSizeHintAttr);
  return checkSymbols(func);
}

/// Turns "x=8x512" into a gf.size_hint on each entry's argument `x`.
static LogicalResult applyHint(ModuleOp module, StringRef hint) {
  const auto [name, numbers] = hint.rsplit('=');
  Builder builder(module);
  SmallVector<int64_t> sizes;
  for (const StringRef number : llvm::split(numbers, 'x'))
    if (number.getAsInteger(10, sizes.emplace_back()))
      return emitError(module.getLoc(), "expected a size hint such as "
                                        "'x=4096' or 'x=8x512', found '")
             << hint << "'";
  bool isFound = false;
  for (auto func : module.getOps<func::FuncOp>()) {
    for (const unsigned index : llvm::seq(func.getNumArguments())) {
      if (getArgumentName(func, index) != name)
        continue;
      isFound = true;
      const Attribute value = builder.getI64ArrayAttr(sizes);
      if (failed(verifySizeHint(func, index, value)))
        return failure();
      func.setArgAttr(index, kSizeHintAttr, value);
    }
  }
  if (!isFound)
    return emitError(module.getLoc(), "a size hint names '")
           << name << "', which is no argument";
  return success();
}

namespace {

struct InferSizesPass : impl::InferSizesPassBase<InferSizesPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(enterPass(getOperation(), Form::Named, getArgument())))
      return signalPassFailure();
    for (const std::string &hint : hints)
      if (failed(applyHint(getOperation(), hint)))
        return signalPassFailure();
    for (auto func : getOperation().getOps<func::FuncOp>())
      if (failed(SizeInference(func).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
