#include "runtime/core/Dim.h"

#include <algorithm>

namespace gradfuse::plan {
namespace {

std::optional<int64_t> evaluateTerm(const Dim::Term &term,
                                    std::span<const int64_t> symbols) {
  int64_t product = term.factor;
  bool overflows = false;
  for (const int symbol : term.symbols) {
    if (symbols[symbol] == 0)
      return 0;
    overflows |= __builtin_mul_overflow(product, symbols[symbol], &product);
  }
  return overflows ? std::nullopt : std::optional(product);
}

std::vector<Dim::Term> sorted(std::vector<Dim::Term> terms) {
  std::erase_if(terms, [](const Dim::Term &term) { return term.factor == 0; });
  for (Dim::Term &term : terms)
    std::ranges::sort(term.symbols);
  std::ranges::sort(terms);
  return terms;
}

} // namespace

Dim Dim::constant(int64_t size) { return {{Term{size, {}}}}; }

Dim Dim::symbol(int number, int64_t factor) {
  return {{Term{factor, {number}}}};
}

std::optional<int64_t> Dim::asConstant() const {
  for (const Term &term : terms)
    if (!term.symbols.empty())
      return std::nullopt;
  return evaluate({});
}

std::optional<Dim::Linear> Dim::asLinear() const {
  Linear linear;
  for (const Term &term : terms) {
    if (term.symbols.empty()) {
      linear.constant = term.factor;
      continue;
    }
    if (term.symbols.size() > 1 || linear.factor != 0)
      return std::nullopt;
    linear.symbol = term.symbols.front();
    linear.factor = term.factor;
  }
  return linear.factor == 0 ? std::nullopt : std::optional(linear);
}

std::optional<int64_t> Dim::evaluate(std::span<const int64_t> symbols) const {
  int64_t sum = 0;
  for (const Term &term : terms) {
    const std::optional<int64_t> value = evaluateTerm(term, symbols);
    if (!value || __builtin_add_overflow(sum, *value, &sum))
      return std::nullopt;
  }
  return sum;
}

bool Dim::operator==(const Dim &other) const {
  return sorted(terms) == sorted(other.terms);
}

} // namespace gradfuse::plan
