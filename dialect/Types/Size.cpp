#include "dialect/Types/Size.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

namespace mlir::gf {

using Term = Size::Term;

static constexpr int64_t kLargest = (int64_t{1} << 62) - 1;

static int64_t saturatingAdd(int64_t lhs, int64_t rhs) {
  return std::clamp(std::clamp(lhs, -kLargest, kLargest) +
                        std::clamp(rhs, -kLargest, kLargest),
                    -kLargest, kLargest);
}

static int64_t saturatingMultiply(int64_t lhs, int64_t rhs) {
  int64_t product = 0;
  if (llvm::MulOverflow(lhs, rhs, product))
    return (lhs < 0) == (rhs < 0) ? kLargest : -kLargest;
  return std::clamp(product, -kLargest, kLargest);
}

/// By degree and then by name, an order that multiplication keeps.
static bool comesFirst(const Term &lhs, const Term &rhs) {
  if (lhs.symbols.size() != rhs.symbols.size())
    return lhs.symbols.size() > rhs.symbols.size();
  return lhs.symbols < rhs.symbols;
}

/// The constant too, as a term with no symbol.
static SmallVector<Term, 2> getAllTerms(const Size &size) {
  SmallVector<Term, 2> terms(size.getTerms());
  if (size.getConstant() != 0)
    terms.push_back({size.getConstant(), {}});
  return terms;
}

static Size toSize(const Term &term) {
  Size size = term.factor;
  for (const Symbol symbol : term.symbols)
    size = size * Size(symbol);
  return size;
}

void Size::add(const Term &term) {
  if (term.symbols.empty() || term.factor == 0) {
    constant = saturatingAdd(constant, term.factor);
    return;
  }
  Term *place = llvm::lower_bound(terms, term, comesFirst);
  if (place == terms.end() || place->symbols != term.symbols)
    terms.insert(place, term);
  else if ((place->factor = saturatingAdd(place->factor, term.factor)) == 0)
    terms.erase(place);
}

Size operator+(const Size &lhs, const Size &rhs) {
  Size sum = lhs;
  for (const Term &term : getAllTerms(rhs))
    sum.add(term);
  return sum;
}

Size operator*(const Size &lhs, const Size &rhs) {
  if (lhs.isStatic() && rhs.isStatic())
    return saturatingMultiply(lhs.constant, rhs.constant);
  Size product = 0;
  for (const Term &left : getAllTerms(lhs)) {
    for (const Term &right : getAllTerms(rhs)) {
      Term term{saturatingMultiply(left.factor, right.factor), {}};
      std::merge(left.symbols.begin(), left.symbols.end(),
                 right.symbols.begin(), right.symbols.end(),
                 std::back_inserter(term.symbols));
      product.add(term);
    }
  }
  return product;
}

int64_t Size::getStatic() const {
  // Taking a dynamic size for a number would give wrong code without a word.
  if (!isStatic())
    llvm::reportFatalInternalError(Twine("gradfuse took the size ") + str() +
                                   " for a static one");
  return constant;
}

SmallVector<Symbol> Size::getSymbols() const {
  SmallVector<Symbol> symbols;
  for (const Term &term : terms)
    llvm::append_range(symbols, term.symbols);
  return symbols;
}

std::optional<Symbol> Size::getLoneSymbol() const {
  if (terms.size() != 1 || terms[0].symbols.size() != 1 || terms[0].factor < 0)
    return std::nullopt;
  return terms[0].symbols[0];
}

int64_t Size::getFactor() const {
  int64_t factor = std::abs(constant);
  for (const Term &term : terms)
    factor = std::gcd(factor, term.factor);
  return factor;
}

int64_t Size::getHint() const {
  // Small enough for counts of bytes and FLOPs to be made from it.
  constexpr int64_t kMaxHint = int64_t{1} << 52;
  const Size value = evaluate<Size>([](Symbol symbol) { return symbol.hint; });
  return std::clamp<int64_t>(value.constant, isStatic() ? 0 : 1, kMaxHint);
}

// Long division, by the leading terms.
std::optional<Size> Size::divideExactly(const Size &divisor) const {
  if (divisor == 0)
    return std::nullopt;
  if (isStatic() && divisor.isStatic())
    return constant % divisor.constant == 0
               ? std::optional<Size>(constant / divisor.constant)
               : std::nullopt;
  const Term lead = getAllTerms(divisor).front();
  Size quotient = 0;
  for (Size rest = *this; rest != 0;) {
    const Term top = getAllTerms(rest).front();
    if (top.factor % lead.factor != 0 ||
        !std::includes(top.symbols.begin(), top.symbols.end(),
                       lead.symbols.begin(), lead.symbols.end()))
      return std::nullopt;
    Term step{top.factor / lead.factor, {}};
    std::set_difference(top.symbols.begin(), top.symbols.end(),
                        lead.symbols.begin(), lead.symbols.end(),
                        std::back_inserter(step.symbols));
    quotient.add(step);
    rest = rest - toSize(step) * divisor;
  }
  return quotient;
}

Size Size::operator/(const Size &divisor) const {
  std::optional<Size> quotient = divideExactly(divisor);
  if (!quotient)
    llvm::reportFatalInternalError(Twine("gradfuse took the size ") + str() +
                                   " for a multiple of " + divisor.str());
  return *quotient;
}

std::optional<int64_t> Size::getStaticRatio(const Size &part) const {
  const std::optional<Size> ratio = divideExactly(part);
  if (!ratio || !ratio->isStatic())
    return std::nullopt;
  return ratio->constant;
}

bool Size::isAtMost(const Size &other) const {
  return llvm::all_of(getAllTerms(other - *this),
                      [](const Term &term) { return term.factor > 0; });
}

std::string Size::str(bool withHints) const {
  if (isStatic())
    return std::to_string(constant);
  std::string text;
  for (const Term &term : getAllTerms(*this)) {
    if (term.factor < 0)
      text += text.empty() ? "-" : " - ";
    else if (!text.empty())
      text += " + ";
    SmallVector<std::string> factors;
    if (std::abs(term.factor) != 1 || term.symbols.empty())
      factors.push_back(std::to_string(std::abs(term.factor)));
    for (const Symbol symbol : term.symbols)
      factors.push_back(withHints && symbol.hint != Symbol::kDefaultHint
                            ? symbol.name.str() + "(" +
                                  std::to_string(symbol.hint) + ")"
                            : symbol.name.str());
    text += llvm::join(factors, " * ");
  }
  return text;
}

Size getCommonDivisor(const Size &lhs, const Size &rhs) {
  if (lhs == rhs || lhs.divides(rhs))
    return lhs;
  if (rhs.divides(lhs))
    return rhs;
  Term common = getAllTerms(lhs).front();
  for (const Size *size : {&lhs, &rhs}) {
    for (const Term &term : getAllTerms(*size)) {
      Term next{std::gcd(common.factor, term.factor), {}};
      std::set_intersection(common.symbols.begin(), common.symbols.end(),
                            term.symbols.begin(), term.symbols.end(),
                            std::back_inserter(next.symbols));
      common = std::move(next);
    }
  }
  return toSize(common);
}

llvm::hash_code hash_value(const Size &size) {
  llvm::hash_code hash = llvm::hash_value(size.getConstant());
  for (const Term &term : size.getTerms())
    for (const Symbol symbol : term.symbols)
      hash = llvm::hash_combine(hash, term.factor, symbol.name, symbol.hint);
  return hash;
}

} // namespace mlir::gf
