#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace gradfuse::plan {

/// An integer that the host computes from a call's symbols, such as
/// `ceilDiv(8 * T, 128) + 64`. Constants fold as the expression is built.
class SizeExpr {
public:
  enum class Op : uint8_t { Constant, Symbol, Add, Mul, CeilDiv, Min, Max };
  struct Token {
    Op op;
    int64_t value = 0; ///< The constant, or the symbol's number.
    bool operator==(const Token &) const = default;
  };

  SizeExpr(int64_t constant = 0) : postfix{{Op::Constant, constant}} {}
  static SizeExpr symbol(int number);
  static SizeExpr binary(Op op, const SizeExpr &lhs, const SizeExpr &rhs);
  /// Nothing if `tokens` is not one well-formed expression.
  static std::optional<SizeExpr> fromPostfix(std::vector<Token> tokens);

  std::span<const Token> tokens() const { return postfix; }
  std::optional<int64_t> asConstant() const;
  /// Nothing on overflow, a division by zero or an unknown symbol.
  std::optional<int64_t> evaluate(std::span<const int64_t> symbols) const;

  bool operator==(const SizeExpr &) const = default;

private:
  std::vector<Token> postfix;
};

SizeExpr operator+(const SizeExpr &lhs, const SizeExpr &rhs);
SizeExpr operator*(const SizeExpr &lhs, const SizeExpr &rhs);
SizeExpr ceilDiv(const SizeExpr &lhs, const SizeExpr &rhs);
SizeExpr min(const SizeExpr &lhs, const SizeExpr &rhs);
SizeExpr max(const SizeExpr &lhs, const SizeExpr &rhs);

} // namespace gradfuse::plan
