// Evaluates straight-line `arith` and `math` ops on scalars.
//
// Every back end gives the same meaning to what `arith` leaves undefined. An
// integer divisor of 0 counts as 1, the least integer over -1 wraps, a shift by
// the width or more shifts everything out, and a conversion to an integer
// saturates and takes NaN to 0.
#pragma once

#include "mlir/IR/Block.h"
#include "mlir/IR/Types.h"
#include "llvm/ADT/DenseMap.h"

#include <cstdint>
#include <vector>

namespace mlir::gf {

/// One element. Its type says which member holds it; an i1 is 0 or 1.
union Scalar {
  double real;
  int64_t integer = 0;
};

/// Rounds to f32, as a kernel's arithmetic does, and then to `floatType`.
double roundTo(double value, Type floatType);

/// A digest of the choices that a run has made. Between two nearby inputs that
/// give the same digest, a program is smooth.
struct Branches {
  uint64_t digest = 0;

  void add(int64_t choice) {
    digest = (digest ^ static_cast<uint64_t>(choice)) * 0x9e3779b97f4a7c15 + 1;
    digest ^= digest >> 32;
  }

  bool operator==(const Branches &) const = default;
};

/// A block, decoded once so that running it allocates nothing.
class ScalarProgram {
public:
  /// With `exact`, floats are never rounded.
  ScalarProgram(Block &block, bool exact);

  /// Where a value lives. Set the block's arguments, and whatever it uses from
  /// outside, before `run`. The reference is valid as long as the program.
  Scalar &operator[](Value value) { return slots[slotOf.at(value)]; }

  /// Runs the ops in order. Those that it does not know, a terminator too, go
  /// to `other`, which reads their operands and sets their results.
  void run(function_ref<void(Operation *)> other);

  /// Which side of each kink or step the ops have taken.
  Branches branches;

private:
  struct Rule;
  /// Computes one result, or with no rule hands a whole op to the caller.
  struct Instruction {
    Operation *op;
    const Rule *rule;
    Type roundedTo; ///< Null if the result is not rounded.
    unsigned result;
    unsigned operands[3];
  };

  static const Rule *findRule(OpResult result);

  DenseMap<Value, unsigned> slotOf;
  std::vector<Scalar> slots;
  std::vector<Instruction> instructions;
};

} // namespace mlir::gf
