#include "runtime/core/SizeExpr.h"

#include <algorithm>
#include <array>
#include <utility>

namespace gradfuse::plan {
namespace {

using Op = SizeExpr::Op;

bool isLeaf(Op op) { return op == Op::Constant || op == Op::Symbol; }

std::optional<int64_t> apply(Op op, int64_t lhs, int64_t rhs) {
  int64_t result = 0;
  switch (op) {
  case Op::Add:
    if (__builtin_add_overflow(lhs, rhs, &result))
      return std::nullopt;
    return result;
  case Op::Mul:
    if (__builtin_mul_overflow(lhs, rhs, &result))
      return std::nullopt;
    return result;
  case Op::CeilDiv:
    if (rhs == 0 || (rhs == -1 && lhs == INT64_MIN))
      return std::nullopt;
    return lhs / rhs + (lhs % rhs != 0 && (lhs < 0) == (rhs < 0) ? 1 : 0);
  case Op::Min:
    return std::min(lhs, rhs);
  case Op::Max:
    return std::max(lhs, rhs);
  default:
    return std::nullopt;
  }
}

std::optional<int64_t> run(std::span<const SizeExpr::Token> tokens,
                           std::span<const int64_t> symbols,
                           std::span<int64_t> stack) {
  size_t depth = 0;
  for (const auto &[op, value] : tokens) {
    if (op == Op::Constant) {
      stack[depth++] = value;
    } else if (op == Op::Symbol) {
      if (value < 0 || std::cmp_greater_equal(value, symbols.size()))
        return std::nullopt;
      stack[depth++] = symbols[value];
    } else {
      --depth;
      const auto result = apply(op, stack[depth - 1], stack[depth]);
      if (!result)
        return std::nullopt;
      stack[depth - 1] = *result;
    }
  }
  return stack[0];
}

} // namespace

SizeExpr SizeExpr::symbol(int number) {
  SizeExpr result;
  result.postfix = {{Op::Symbol, number}};
  return result;
}

SizeExpr SizeExpr::binary(Op op, const SizeExpr &lhs, const SizeExpr &rhs) {
  const auto left = lhs.asConstant(), right = rhs.asConstant();
  // What overflows stays unfolded, for `evaluate` to report.
  if (left && right)
    if (const auto folded = apply(op, *left, *right))
      return *folded;
  SizeExpr result = lhs;
  result.postfix.insert(result.postfix.end(), rhs.postfix.begin(),
                        rhs.postfix.end());
  result.postfix.push_back({op, 0});
  return result;
}

std::optional<SizeExpr> SizeExpr::fromPostfix(std::vector<Token> tokens) {
  int64_t depth = 0;
  for (const Token &token : tokens) {
    depth += isLeaf(token.op) ? 1 : -1;
    if (token.op > Op::Max || depth < 1)
      return std::nullopt;
  }
  if (depth != 1)
    return std::nullopt;
  SizeExpr result;
  result.postfix = std::move(tokens);
  return result;
}

std::optional<int64_t> SizeExpr::asConstant() const {
  if (postfix.size() == 1 && postfix[0].op == Op::Constant)
    return postfix[0].value;
  return std::nullopt;
}

std::optional<int64_t>
SizeExpr::evaluate(std::span<const int64_t> symbols) const {
  constexpr size_t kInlineLeaves = 64;
  const size_t leaves = (postfix.size() + 1) / 2;
  if (leaves <= kInlineLeaves) {
    std::array<int64_t, kInlineLeaves> stack;
    return run(postfix, symbols, stack);
  }
  std::vector<int64_t> stack(leaves);
  return run(postfix, symbols, stack);
}

SizeExpr operator+(const SizeExpr &lhs, const SizeExpr &rhs) {
  if (lhs.asConstant() == 0)
    return rhs;
  if (rhs.asConstant() == 0)
    return lhs;
  return SizeExpr::binary(Op::Add, lhs, rhs);
}

SizeExpr operator*(const SizeExpr &lhs, const SizeExpr &rhs) {
  if (lhs.asConstant() == 1 || rhs.asConstant() == 0)
    return rhs;
  if (rhs.asConstant() == 1 || lhs.asConstant() == 0)
    return lhs;
  return SizeExpr::binary(Op::Mul, lhs, rhs);
}

SizeExpr ceilDiv(const SizeExpr &lhs, const SizeExpr &rhs) {
  return rhs.asConstant() == 1 ? lhs : SizeExpr::binary(Op::CeilDiv, lhs, rhs);
}

SizeExpr min(const SizeExpr &lhs, const SizeExpr &rhs) {
  return lhs == rhs ? lhs : SizeExpr::binary(Op::Min, lhs, rhs);
}

SizeExpr max(const SizeExpr &lhs, const SizeExpr &rhs) {
  return lhs == rhs ? lhs : SizeExpr::binary(Op::Max, lhs, rhs);
}

} // namespace gradfuse::plan
