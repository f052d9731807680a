// Every back end covers the ops of `arith` and `math`, and agrees with libm.
#include "dialect/Ops.h"
#include "test/scalar/BackEnds.h"
#include "test/scalar/Cases.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/StringSet.h"

#include <gtest/gtest.h>

#include <bit>
#include <cfloat>
#include <numbers>
#include <random>

using namespace mlir;

namespace gradfuse::test {
namespace {

/// Starts with every pair of special values, and goes on at random.
Samples makeSamples() {
  std::vector<float> reals = {
      0,      1,      0.5,      1.5,     2,        2.5,
      3,      88.7,   0x1p-149, FLT_MIN, 0x1p24,   0x1p31,
      0x1p32, 0x1p63, 0x1p64,   FLT_MAX, INFINITY, 0x1.fffffep-2};
  for (const float magnitude : std::vector(reals))
    reals.push_back(-magnitude);
  reals.push_back(NAN);
  const int64_t integers[] = {
      0,  1,  -1, 2,         -2,        3,          -7,        31,
      32, 63, 64, INT32_MAX, INT32_MIN, UINT32_MAX, INT64_MAX, INT64_MIN};
  std::mt19937_64 random(12);
  const auto uniform = [&](double bound) {
    return std::uniform_real_distribution(-bound, bound)(random);
  };
  const auto drawReal = [&]() -> float {
    switch (random() % 6) {
    case 0:
      return std::ldexp(uniform(2), static_cast<int>(uniform(150)));
    case 1:
      return uniform(1.2);
    case 2:
      return uniform(8);
    case 3:
      return uniform(160);
    case 4:
      return std::round(uniform(40)) / 2;
    default: // Near a zero of sin or cos.
      return std::round(std::exp2(15 + uniform(15))) * std::numbers::pi / 2;
    }
  };
  Samples samples;
  for (size_t i = 0; i < kSamples; ++i) {
    for (const int position : {0, 1, 2}) {
      const auto pick = [&](const auto &specials, auto otherwise) {
        const size_t count = std::size(specials);
        if (i >= count * count || position == 2)
          return otherwise;
        return specials[position == 0 ? i % count : i / count];
      };
      samples.reals[position][i] =
          std::bit_cast<uint32_t>(pick(reals, drawReal()));
      const auto wide = static_cast<int64_t>(random());
      samples.integers[position][i] = pick(integers, wide >> random() % 64);
    }
  }
  return samples;
}

Integer asUnsigned(Integer value, int width) {
  return value & ((Integer{1} << width) - 1);
}

double asReal(Word word) { return std::bit_cast<float>(uint32_t(word)); }

Operands readOperands(const Case &op, const Samples &samples, size_t i) {
  Integer signedly[3] = {}, unsignedly[3] = {};
  for (auto [position, type] : llvm::enumerate(op.operandTypes)) {
    const Word word = samples.integers[position][i];
    signedly[position] = llvm::SignExtend64(word, getWidth(type));
    unsignedly[position] = asUnsigned(word, getWidth(type));
  }
  return {asReal(samples.reals[0][i]),
          asReal(samples.reals[1][i]),
          asReal(samples.reals[2][i]),
          signedly[0],
          signedly[1],
          signedly[2],
          unsignedly[0],
          unsignedly[1],
          getWidth(op.operandTypes[0])};
}

bool isClose(double found, double exact, double units) {
  const auto nearest = static_cast<float>(exact);
  if (std::isnan(found) || std::isnan(nearest))
    return std::isnan(found) && std::isnan(nearest);
  if (std::signbit(found) != std::signbit(nearest))
    return false;
  if (found == nearest || std::isinf(found) || std::isinf(nearest))
    return found == nearest;
  const double unit = std::ldexp(1.0, std::max(std::ilogb(nearest), -126) - 23);
  return std::abs(found - exact) <= units * unit;
}

class ScalarOps : public testing::Test {
protected:
  ScalarOps() { context.loadDialect<mlir::gf::GfDialect>(); }

  OpResult build(const Case &op) {
    std::string arguments;
    for (auto [position, type] : llvm::enumerate(op.operandTypes))
      arguments +=
          (position ? ", %" : "%") + std::to_string(position) + ": " + type;
    modules.push_back(parseSourceString<ModuleOp>(
        "func.func @f(" + arguments + ") { " + op.print() + " return }",
        &context));
    if (!modules.back())
      throw std::runtime_error("cannot parse " + op.print());
    auto function = cast<func::FuncOp>(modules.back()->getBody()->front());
    return function.front().front().getOpResult(op.checkedResult);
  }

  void check(function_ref<std::vector<Column>(Results, const Samples &)> run) {
    const std::vector<Case> cases = listCases();
    const std::vector<Column> columns = run(
        llvm::map_to_vector(cases, [&](const Case &op) { return build(op); }),
        samples);
    for (auto [op, column] : llvm::zip_equal(cases, columns)) {
      for (size_t i = 0; i < kSamples; ++i) {
        const Operands in = readOperands(op, samples, i);
        const int width = getWidth(op.resultType);
        if (op.real
                ? isClose(asReal(column[i]), op.real(in), op.unitsInLastPlace)
                : asUnsigned(column[i], width) ==
                      asUnsigned(op.integer(in), width))
          continue;
        ADD_FAILURE() << op.print() << " on the floats " << in.x << ", " << in.y
                      << " or the integers " << int64_t(in.a) << ", "
                      << int64_t(in.b) << " gave the float "
                      << asReal(column[i]) << " or the integer " << column[i];
        break;
      }
    }
  }

  void checkCpu(InstructionSet instructions, unsigned lanes) {
    check([&](Results results, const Samples &samples) {
      return runOnCpu(results, samples, instructions, lanes);
    });
  }

  const Samples samples = makeSamples();
  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::vector<OwningOpRef<ModuleOp>> modules;
};

TEST_F(ScalarOps, AreRightOnTheInterpreter) { check(runOnInterpreter); }
TEST_F(ScalarOps, AreRightOnTheSimulator) { check(runOnSimulator); }
TEST_F(ScalarOps, AreRightOnCpuVectors) { checkCpu(InstructionSet::Host, 16); }
TEST_F(ScalarOps, AreRightOnCpuScalars) { checkCpu(InstructionSet::Host, 1); }
TEST_F(ScalarOps, AreRightOnTheOldestCpu) {
  checkCpu(InstructionSet::Baseline, 16);
}

TEST_F(ScalarOps, AreAllCoveredOrExcluded) {
  llvm::StringSet<> known = {// It has no operands, and every kernel uses it.
                             "arith.constant",
                             // A scalar body holds one float type, f32.
                             "arith.extf", "arith.truncf", "arith.scaling_extf",
                             "arith.scaling_truncf",
                             // It is meant for integers of several words.
                             "arith.addui_extended"};
  for (const Case &op : listCases())
    known.insert(op.name);
  size_t found = 0;
  for (const RegisteredOperationName op : context.getRegisteredOperations()) {
    if (!llvm::is_contained({"arith", "math"}, op.getDialectNamespace()))
      continue;
    ++found;
    EXPECT_TRUE(known.contains(op.getStringRef()))
        << op.getStringRef().str() << " has no case, and is not excluded";
  }
  EXPECT_EQ(found, known.size());
}

TEST_F(ScalarOps, OtherOpsAndTypesAreRefused) {
  for (const Case &op : {Case{"math.sin", {"f64"}, "f64"},
                         Case{"arith.addi", {"i128", "i128"}, "i128"},
                         Case{.name = "arith.addui_extended",
                              .operandTypes = {"i1", "i1"},
                              .resultType = "i1",
                              .numResults = 2}}) {
    const OpResult result = build(op);
    EXPECT_THROW(runOnInterpreter(result, samples), std::invalid_argument);
    EXPECT_THROW(runOnSimulator(result, samples), std::invalid_argument);
    EXPECT_THROW(runOnCpu(result, samples, InstructionSet::Host, 1),
                 std::invalid_argument);
  }
}

} // namespace
} // namespace gradfuse::test
