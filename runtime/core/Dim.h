#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace gradfuse::plan {

/// The size of one axis: a polynomial in the plan's symbols, such as `64`,
/// `8 * T`, `B * S` or `S - 1`.
struct Dim {
  /// `factor` times each of `symbols`.
  struct Term {
    int64_t factor = 1;
    std::vector<int> symbols;
    auto operator<=>(const Term &) const = default;
  };
  /// `factor * symbol + constant`. Such a size gives its symbol's value.
  struct Linear {
    int symbol = -1;
    int64_t factor = 0, constant = 0;

    int64_t at(int64_t value) const { return factor * value + constant; }
  };

  /// Their sum. At most one has no symbols.
  std::vector<Term> terms;

  static Dim constant(int64_t size);
  static Dim symbol(int number, int64_t factor = 1);

  std::optional<int64_t> asConstant() const;
  /// Nothing unless one symbol stands alone.
  std::optional<Linear> asLinear() const;
  /// Nothing on overflow. `symbols` must have a value for each that it uses.
  std::optional<int64_t> evaluate(std::span<const int64_t> symbols) const;

  /// The order of the terms, and of their symbols, does not matter.
  bool operator==(const Dim &other) const;
};

} // namespace gradfuse::plan
