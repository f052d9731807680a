// Checks every registered op's derivative against finite differences.

#include "test/interpreter/Programs.h"

#include <random>
#include <set>

namespace mlir::gf::test {
namespace {

OwningOpRef<ModuleOp> readCases(const std::string &mnemonic) {
  static const auto ownFiles = readOpTests();
  const auto own = ownFiles.find(mnemonic);
  return parse(own == ownFiles.end() ? readInput("derivatives.mlir")
                                     : own->second);
}

/// Those that users write, and those that decompositions and rules make.
std::set<std::string> getGraphOps() {
  std::set<std::string> mnemonics;
  for (RegisteredOperationName name : getContext()->getRegisteredOperations())
    if (isa<GfDialect>(name.getDialect())
            ? name.hasInterface<GraphOpInterface>()
            : name.hasInterface<VjpOpInterface>())
      mnemonics.insert(name.stripDialect().str());
  return mnemonics;
}

HostTensors runExactly(ModuleOp module, const HostTensors &inputs) {
  auto outputs = interpret(module, inputs, {.f64 = true});
  if (outputs)
    return *outputs;
  ADD_FAILURE() << toString(outputs.takeError());
  return {};
}

/// Random arguments and cotangents: floats in (-2, 2), or with the attribute
/// test.unit in (0.1, 0.9); integers in [0, 3), or masks.
HostTensors makeInputs(func::FuncOp backward, int64_t symbolValue) {
  std::mt19937 random(1);
  HostTensors inputs;
  for (auto [index, argument] : llvm::enumerate(backward.getArguments())) {
    if (isSavedArgument(backward, index))
      continue;
    HostTensor tensor = makeTensor(argument, 0);
    for (auto [length, size] :
         llvm::zip_equal(tensor.shape, getSizes(argument)))
      length = size.evaluate<int64_t>([&](Symbol) { return symbolValue; });
    tensor.elements.resize(llvm::product_of(tensor.shape));
    bool isUnit = backward.getArgAttr(index, "test.unit") != nullptr;
    for (Scalar &element : tensor.elements) {
      double fraction = std::ldexp(static_cast<double>(random()), -32);
      if (isFloat(argument))
        element.real = isUnit ? 0.1 + 0.8 * fraction : 4 * fraction - 2;
      else
        element.integer = static_cast<int64_t>(
            fraction * (tensor.dtype == gradfuse::DType::I1 ? 2 : 3));
    }
    inputs[getArgumentName(backward, index)] = tensor;
  }
  return inputs;
}

/// The sum of the results times their cotangents, whose gradient backward
/// gives.
double getObjective(ModuleOp plain, const HostTensors &inputs) {
  double total = 0;
  for (const auto &[name, result] : runExactly(plain, inputs))
    if (auto weights = inputs.find(getGradientName(name));
        weights != inputs.end())
      for (auto [a, b] : llvm::zip(result.elements, weights->second.elements))
        total += a.real * b.real;
  return total;
}

void expectFiniteDifferences(ModuleOp plain, HostTensors &inputs,
                             const std::string &name,
                             const HostTensor &gradient) {
  constexpr double kStep = 1e-6;
  ASSERT_EQ(gradient.shape, inputs.at(name).shape) << name;
  bool isAllZero = true;
  for (auto [position, element] : llvm::enumerate(inputs.at(name).elements)) {
    double original = element.real;
    element.real = original + kStep;
    double above = getObjective(plain, inputs);
    element.real = original - kStep;
    double below = getObjective(plain, inputs);
    element.real = original;
    double expected = (above - below) / (2 * kStep);
    // Constants are f32 even here, which sets the tolerance.
    EXPECT_NEAR(gradient.elements[position].real, expected,
                1e-6 * (1 + std::abs(expected)))
        << name << "[" << position << "]";
    isAllZero &= expected == 0;
  }
  EXPECT_TRUE(!isAllZero || gradient.elements.empty())
      << "the case does not depend on " << name;
}

/// Differentiates with respect to every float argument.
void checkCase(ModuleOp cases, StringRef entry, StringRef mnemonic) {
  OwningOpRef<ModuleOp> plain = cases.clone();
  ASSERT_TRUE(succeeded(prepare(*plain, entry)));
  auto func = plain->lookupSymbol<func::FuncOp>(entry);
  EXPECT_TRUE(llvm::any_of(func.front(), [&](Operation &op) {
    return op.getName().stripDialect() == mnemonic;
  })) << "the case does not use the op";
  AppendBackwardPassOptions options;
  for (BlockArgument argument : func.getArguments())
    if (isFloat(argument))
      options.wrt.push_back(getArgumentName(func, argument.getArgNumber()));
  OwningOpRef<ModuleOp> derived = plain->clone();
  ASSERT_TRUE(succeeded(differentiate(*derived, options)));
  ASSERT_TRUE(succeeded(decompose(*plain)));

  // It must also run with no rows.
  func::FuncOp backward = getEntries(*derived).front().backward;
  EXPECT_FALSE(runExactly(*derived, makeInputs(backward, 0)).empty());
  HostTensors inputs = makeInputs(backward, 3);
  HostTensors outputs = runExactly(*derived, inputs);
  for (const std::string &name : options.wrt)
    expectFiniteDifferences(*plain, inputs, name,
                            outputs[getGradientName(name)]);
}

using Derivative = testing::TestWithParam<std::string>;

TEST_P(Derivative, MatchesFiniteDifferences) {
  OwningOpRef<ModuleOp> cases = readCases(GetParam());
  ASSERT_TRUE(cases);
  int count = 0;
  for (const Entry &entry : getEntries(*cases)) {
    if (entry.getName().split('.').first != GetParam())
      continue;
    SCOPED_TRACE(entry.getName().str());
    checkCase(*cases, entry.getName(), GetParam());
    ++count;
  }
  EXPECT_GT(count, 0) << "write test/ops/" << GetParam()
                      << ".mlir, with a function @" << GetParam();
}

INSTANTIATE_TEST_SUITE_P(EveryOp, Derivative, testing::ValuesIn(getGraphOps()),
                         [](const auto &info) { return info.param; });

} // namespace
} // namespace mlir::gf::test
