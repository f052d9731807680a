// Evaluates straight-line `arith` and `math` ops on scalars.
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
  void addOrder(double a, double b) { add((a > b) - (a < b)); }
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

  /// Which side each maximum, minimum and absolute value has taken.
  Branches branches;

private:
  enum class Opcode : uint8_t;
  struct Instruction {
    Opcode opcode;
    Operation *op;
    Type resultType;
    unsigned result;
    unsigned operands[3];
  };

  static Opcode decode(Operation *op);
  Scalar evaluate(const Instruction &instruction) const;

  bool exact;
  DenseMap<Value, unsigned> slotOf;
  std::vector<Scalar> slots;
  std::vector<Instruction> instructions;
};

} // namespace mlir::gf
