// The arithmetic of a kernel's indices.
//
// An index is a sum of atoms, each times a size. An atom is a variable, or the
// quotient or remainder of an index that could not be divided on paper. Each
// such division is named once, so an index stays short however many views are
// composed. With `c` below 64:
//
//   split(128 r + c + 64, 128) = (r, c + 64)
//   split(c, 10) = (q, m),  and  linearize({q, m}, {_, 10}) = c
#pragma once

#include "dialect/Types/Size.h"

#include "mlir/IR/AffineMap.h"
#include "mlir/IR/Builders.h"

#include <unordered_map>

namespace mlir::gf {

struct Index {
  /// Atoms by number, with scales that are never negative.
  SmallVector<std::pair<unsigned, Size>, 2> terms;
  Size constant = 0;

  Index(int64_t constant = 0) : constant(constant) {}
  Index(Size constant) : constant(std::move(constant)) {}

  friend Index operator+(Index lhs, const Index &rhs);
  friend Index operator*(Index lhs, const Size &scale);
  bool operator==(const Index &) const = default;

  llvm::hash_code hash() const;
};

/// A position in a tensor: one index for each axis.
using Coordinates = SmallVector<Index, 3>;

class IndexSpace {
public:
  /// The variable for `index`, which is in [0, extent).
  Index addVariable(Value index, const Size &extent);

  /// The quotient and the remainder.
  std::pair<Index, Index> split(const Index &index, const Size &divisor);
  /// Whether `index` is in [begin, end) always, never, or only sometimes.
  std::optional<bool> isWithin(const Index &index, const Size &begin,
                               const Size &end) const;

  /// The coordinates of a row-major offset. The leading size is not used.
  Coordinates delinearize(Index offset, ArrayRef<Size> sizes);
  Index linearize(ArrayRef<Index> coordinates, ArrayRef<Size> sizes) const;

  /// `index` as a map with static coefficients. Builds the values that it
  /// takes.
  std::pair<AffineMap, SmallVector<Value>>
  bind(OpBuilder &builder, Location loc, const Index &index);
  /// `index` as one value.
  Value build(OpBuilder &builder, Location loc, const Index &index);
  /// Call this when the values that were built go out of scope.
  void forgetValues() { values.clear(); }

private:
  struct Atom {
    enum class Kind : uint8_t { Variable, Quotient, Remainder };
    /// A remainder comes right after its quotient.
    Kind kind;
    Value variable;
    Index dividend;
    Size divisor;
    std::optional<Size> highest;
  };
  using Division = std::pair<Index, Size>;
  struct HashDivision {
    size_t operator()(const Division &division) const {
      return llvm::hash_combine(division.first.hash(), division.second);
    }
  };

  std::optional<Size> getHighest(const Index &index) const;
  Index recombine(Index index) const;
  Value buildAtom(OpBuilder &builder, Location loc, unsigned number);

  std::vector<Atom> atoms;
  /// The atom that is each division's quotient.
  std::unordered_map<Division, unsigned, HashDivision> quotients;
  DenseMap<unsigned, Value> values;
};

} // namespace mlir::gf
