// Runs single scalar ops on each back end, with no kernel template around them.
#pragma once

#include "gradfuse/Cpu.h"

#include "mlir/IR/Value.h"

#include <array>
#include <vector>

namespace gradfuse::test {

constexpr int kSamples = 8192;

/// An integer in its low bits, or the bits of an f32.
using Word = uint64_t;
using Column = std::array<Word, kSamples>;

/// A column for each position of a float operand, and of an integer one.
struct Samples {
  Column reals[3], integers[3];

  const Column &get(unsigned position, mlir::Type type) const {
    return (type.isFloat() ? reals : integers)[position];
  }
};

/// The operands of each result's op are the arguments of its block.
using Results = llvm::ArrayRef<mlir::OpResult>;

// Each gives a column for each result, and throws if it does not cover an op.
std::vector<Column> runOnInterpreter(Results results, const Samples &samples);
/// With 1 for `lanes`, the values are scalars.
std::vector<Column> runOnCpu(Results results, const Samples &samples,
                             InstructionSet instructions, unsigned lanes);
std::vector<Column> runOnSimulator(Results results, const Samples &samples);

} // namespace gradfuse::test
