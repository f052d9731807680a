// data/frozen holds what each release wrote, and is never regenerated. The
// expected values are the reference interpreter's.
#include "test/runtime/OnSimulator.h"

#include <bit>
#include <cmath>
#include <map>

namespace gradfuse::test {
namespace {

using FrozenPlans = OnSimulator;

double widen(uint16_t bf16) {
  return std::bit_cast<float>(uint32_t{bf16} << 16);
}

double relativeError(const std::vector<uint16_t> &found,
                     const std::vector<uint16_t> &expected) {
  double error = 0, norm = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(widen(found.at(i)) - widen(expected[i]), 2);
    norm += std::pow(widen(expected[i]), 2);
  }
  return std::sqrt(error / norm);
}

TEST_F(FrozenPlans, TheFirstReleasesMoeLayerStillTrains) {
  const std::string stem = GRADFUSE_TEST_DATA "/frozen/0.1/moe";
  const Plan plan = *Plan::load(stem + ".plan");
  const Safetensors files = *Safetensors::open(
      {stem + "-inputs.safetensors", stem + "-expected.safetensors"});
  const Device device = *open();
  std::map<TensorRole, NamedTensors> tensors;
  using enum TensorRole;
  for (const TensorInfo &info : plan.signature()) {
    const Tensor stored = *files.get(info.name);
    const bool isGiven = info.role == Input || info.role == Cotangent;
    tensors[info.role].push_back(
        {info.name, isGiven ? *device.upload(stored)
                            : *device.allocate(stored.type, stored.shape)});
  }

  const Executable layer = *device.load(plan);
  const auto saved = layer.forward(tensors[Input], tensors[Result]);
  ASSERT_OK(saved->check());
  ASSERT_OK(
      layer.backward(*saved, tensors[Cotangent], tensors[Gradient])->check());
  ASSERT_EQ(tensors[Gradient].size(), 4U);
  for (const TensorRole role : {Result, Gradient})
    for (const auto &[name, tensor] : tensors[role])
      EXPECT_LT(relativeError(download<uint16_t>(device, tensor),
                              download<uint16_t>(device, *files.get(name))),
                0.015)
          << name;
}

} // namespace
} // namespace gradfuse::test
