#include "passes/Transforms/SizeSolver.h"

#include <numeric>

namespace mlir::gf {

Symbol SizeSolver::addUnknown() {
  unknowns.emplace_back();
  return {unknownName, std::ssize(unknowns) - 1};
}

SizeSolver::Unknown *SizeSolver::findBound(Symbol symbol) {
  return isUnknown(symbol) && unknowns[symbol.hint].value
             ? &unknowns[symbol.hint]
             : nullptr;
}

Size SizeSolver::substitute(const Size &size) {
  return size.evaluate<Size>([&](Symbol symbol) {
    const Unknown *bound = findBound(symbol);
    return bound ? bound->value.value_or(0) : Size(symbol);
  });
}

// A chain of unknowns may be as long as the program, so this has its own stack.
Size SizeSolver::resolve(const Size &size) {
  SmallVector<Unknown *> stack;
  const auto pushStale = [&](const Size &each) {
    const size_t before = stack.size();
    for (const Symbol symbol : each.getSymbols())
      if (Unknown *bound = findBound(symbol);
          bound && bound->version != version)
        stack.push_back(bound);
    return stack.size() != before;
  };
  pushStale(size);
  while (!stack.empty()) {
    Unknown &top = *stack.back();
    const Size before = top.value.value_or(0);
    if (pushStale(before))
      continue;
    stack.pop_back();
    const Size after = substitute(before);
    if (after.isStatic() && !before.isStatic())
      if (const Unknown *pinned = findBound(before.getSymbols().front()))
        top.cause = pinned->cause;
    top.value = after;
    top.version = version;
  }
  return substitute(size);
}

Operation *SizeSolver::findCause(const Size &size) {
  resolve(size);
  for (const Symbol symbol : size.getSymbols())
    if (const Unknown *bound = findBound(symbol))
      return bound->cause;
  return nullptr;
}

void SizeSolver::bind(Symbol unknown, Size value, Operation *op) {
  unknowns[unknown.hint] = {std::move(value), op};
  ++version;
}

/// Solves `coefficient * u + rest = 0`, for the latest `u` that can be.
bool SizeSolver::solveForOne(const Size &difference, Operation *op) {
  SmallVector<Symbol> candidates = difference.getSymbols();
  llvm::sort(candidates);
  for (const Symbol u : llvm::reverse(candidates)) {
    if (!isUnknown(u))
      continue;
    const Size rest = difference.evaluate<Size>(
        [&](Symbol symbol) { return symbol == u ? Size(0) : Size(symbol); });
    const Size coefficient = (difference - rest) / Size(u);
    const std::optional<Size> value = (rest * -1).divideExactly(coefficient);
    // A product is 0 if any factor is, which settles none of them.
    if (!value || llvm::is_contained(coefficient.getSymbols(), u) ||
        (value->isAtMost(0) && (*value != 0 || !coefficient.isStatic())))
      continue;
    bind(u, *value, op);
    return true;
  }
  return false;
}

/// Solves `m * a - n * b = 0`.
bool SizeSolver::solveForRatio(const Size &difference, Operation *op) {
  const ArrayRef<Size::Term> terms = difference.getTerms();
  const SmallVector<Symbol> symbols = difference.getSymbols();
  if (terms.size() != 2 || symbols.size() != 2 ||
      difference.getConstant() != 0 ||
      (terms[0].factor < 0) == (terms[1].factor < 0) ||
      !isUnknown(symbols[0]) || !isUnknown(symbols[1]))
    return false;
  const int64_t common = std::gcd(terms[0].factor, terms[1].factor);
  const Size unit(addUnknown());
  bind(symbols[0], unit * std::abs(terms[1].factor / common), op);
  bind(symbols[1], unit * std::abs(terms[0].factor / common), op);
  return true;
}

SizeSolver::Outcome SizeSolver::equate(const Size &lhs, const Size &rhs,
                                       Operation *op) {
  // A `?` that meets a pinned one is pinned by the same op.
  for (const Size *side : {&lhs, &rhs})
    if (!side->isStatic() && resolve(*side).isStatic())
      op = findCause(*side);
  Size left = resolve(lhs), right = resolve(rhs);
  if (left == right)
    return Outcome::Solved;
  // A common factor is taken not to be 0, unless it is all of one side.
  if (const Size common = getCommonDivisor(left, right);
      left != 0 && right != 0 && !(left / common).isStatic() &&
      !(right / common).isStatic()) {
    left = left / common;
    right = right / common;
  }
  const Size difference = left - right;
  // Two multiples of one size agree only at 0, which nobody means.
  if (!left.isStatic() && !right.isStatic() && difference.getLoneSymbol() &&
      difference.getConstant() == 0)
    return Outcome::Impossible;
  if (solveForOne(difference, op) || solveForRatio(difference, op))
    return Outcome::Solved;
  const auto count = llvm::count_if(
      difference.getSymbols(), [&](Symbol each) { return isUnknown(each); });
  return count > 1 ? Outcome::Waiting : Outcome::Impossible;
}

} // namespace mlir::gf
