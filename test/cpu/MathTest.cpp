#include "test/cpu/OnCpu.h"

#include <bit>
#include <cmath>

namespace gradfuse::test {
namespace {

using Functions = OnEachInstructionSet;

/// Floats of every sign and exponent, NaNs among them, and the special ones.
std::vector<float> sweep() {
  std::vector<float> values = {0.0F, -0.0F, 1, -1, INFINITY, -INFINITY};
  for (uint64_t bits = 1; bits <= UINT32_MAX; bits += 20011)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  return values;
}

double unitsInLastPlace(float found, double exact) {
  const auto nearest = static_cast<float>(exact);
  if (found == nearest || (std::isnan(found) && std::isnan(nearest)))
    return 0;
  if (!std::isfinite(found) || !std::isfinite(nearest))
    return INFINITY;
  const float size = std::abs(nearest);
  return std::abs(found - exact) / (std::nextafter(size, INFINITY) - size);
}

TEST_P(Functions, AreWithinFourUnitsInTheLastPlace) {
  const std::pair<std::string, double (*)(double)> functions[] = {
      {"exp", std::exp},
      {"log", std::log},
      {"tanh", std::tanh},
      {"erf", std::erf}};
  std::vector<float> xs = sweep();
  for (const auto &[name, exact] : functions) {
    const Plan plan = compileForCpu(
        "func.func @f(%x: tensor<?xf32>) -> tensor<?xf32> { %y = gf." + name +
            " %x : tensor<?xf32> return %y : tensor<?xf32> }",
        false);
    const NamedTensors outputs =
        runStep(device(), plan,
                {{"x", {.data = xs.data(), .shape = {std::ssize(xs)}}}});
    const auto *ys = static_cast<const float *>(outputs.front().tensor.data);
    for (size_t i = 0; i < xs.size(); ++i)
      ASSERT_LE(unitsInLastPlace(ys[i], exact(xs[i])), 4)
          << name << "(" << xs[i] << ") gave " << ys[i];
  }
}

INSTANTIATE_TEST_SUITE_P(, Functions, allInstructionSets(), nameInstructionSet);

} // namespace
} // namespace gradfuse::test
