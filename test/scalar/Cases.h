// Each op of `arith` and `math` on each type, with its answer from libm or
// from C++'s own 128-bit arithmetic.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace gradfuse::test {

__extension__ using Integer = __int128;

/// An op's operands. Each is in the member of its position and its kind.
struct Operands {
  double x, y, z;
  Integer a, b, c; ///< Read as signed.
  Integer ua, ub;  ///< Read as unsigned.
  int width;       ///< Of the first operand.
};

struct Case {
  std::string name;
  std::vector<std::string> operandTypes;
  std::string resultType;
  /// One of these two is set. An integer counts modulo the result's width.
  std::function<double(const Operands &)> real;
  std::function<Integer(const Operands &)> integer;
  /// With 0, the result must be the nearest f32.
  double unitsInLastPlace = 0;
  int predicate = -1;
  int numResults = 1, checkedResult = 0;

  /// The op in MLIR's generic form, on `%0`, `%1` and `%2`.
  std::string print() const;
};

std::vector<Case> listCases();
int getWidth(const std::string &type);

} // namespace gradfuse::test
