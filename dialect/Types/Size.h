// Sizes that may be known only at run time. A size is a polynomial in symbols:
//
//   64      8 * T      B * S - B
//
// No symbol is negative, and neither is the size of an axis.
#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "llvm/ADT/STLExtras.h"

#include <optional>
#include <string>

namespace mlir::gf {

struct Symbol {
  static constexpr int64_t kDefaultHint = 16384;

  StringAttr name;
  /// A usual value. It guides choices of speed and memory, never of meaning.
  int64_t hint = kDefaultHint;

  bool operator==(const Symbol &) const = default;
  bool operator<(const Symbol &other) const {
    return std::pair(name.strref(), hint) <
           std::pair(other.name.strref(), other.hint);
  }
};

class Size {
public:
  /// `factor` times the symbols, which are sorted and may repeat.
  struct Term {
    int64_t factor;
    SmallVector<Symbol, 1> symbols;

    bool operator==(const Term &) const = default;
  };

  /// Implicit, so that a list of sizes can hold plain numbers.
  Size(int64_t constant = 1) : constant(constant) {}
  explicit Size(Symbol symbol) : terms{{1, {symbol}}}, constant(0) {}

  bool isStatic() const { return terms.empty(); }
  /// The value of a static size.
  int64_t getStatic() const;
  bool isStaticAtMost(int64_t limit) const {
    return isStatic() && constant <= limit;
  }
  /// The terms that have symbols, those with the most first.
  ArrayRef<Term> getTerms() const { return terms; }
  int64_t getConstant() const { return constant; }
  /// As often as they occur.
  SmallVector<Symbol> getSymbols() const;
  /// The symbol of `factor * symbol + constant`, which a call can solve for.
  std::optional<Symbol> getLoneSymbol() const;
  /// The largest number that divides every value of this size.
  int64_t getFactor() const;
  /// The value when each symbol has its hint.
  int64_t getHint() const;

  /// The size in another arithmetic, given each symbol's value there.
  template <class Number>
  Number evaluate(function_ref<Number(Symbol)> valueOf) const {
    std::optional<Number> sum;
    for (const Term &term : terms) {
      Number product = valueOf(term.symbols.front());
      for (const Symbol symbol : llvm::drop_begin(term.symbols))
        product = product * valueOf(symbol);
      product = product * Number(term.factor);
      sum = sum ? *sum + product : product;
    }
    return !sum ? Number(constant) : constant ? *sum + Number(constant) : *sum;
  }

  // Coefficients saturate, far above any size that a type may have.
  friend Size operator+(const Size &lhs, const Size &rhs);
  friend Size operator*(const Size &lhs, const Size &rhs);
  friend Size operator-(const Size &lhs, const Size &rhs) {
    return lhs + rhs * -1;
  }
  bool operator==(const Size &) const = default;

  /// The quotient, if `divisor` divides this whatever the symbols' values.
  std::optional<Size> divideExactly(const Size &divisor) const;
  bool divides(const Size &other) const {
    return other.divideExactly(*this).has_value();
  }
  /// `divisor` divides this.
  Size operator/(const Size &divisor) const;
  /// How many times this holds `part`, if that is a whole, static number.
  std::optional<int64_t> getStaticRatio(const Size &part) const;
  /// Whether that holds whatever the symbols' values.
  bool isAtMost(const Size &other) const;

  /// "64", "8 * T" or "B * S - B". A hint follows its symbol, as in "T(512)".
  std::string str(bool withHints = false) const;

private:
  void add(const Term &term);

  SmallVector<Term, 1> terms;
  int64_t constant;
};

/// A size that divides both, and the largest one for all but sums.
Size getCommonDivisor(const Size &lhs, const Size &rhs);

// NOLINTNEXTLINE(readability-identifier-naming): LLVM looks for this name.
llvm::hash_code hash_value(const Size &size);

} // namespace mlir::gf
