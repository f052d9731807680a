#pragma once

#include "gradfuse/Runtime.h"
#include "runtime/core/PlanData.h"
#include "test/runtime/SamplePlans.h"
#include "test/runtime/Support.h"
#include "tools/sim/Control.h"

#include <cuda.h>
#include <functional>
#include <string>
#include <vector>

namespace gradfuse::test {

using Floats = std::vector<float>;

/// One step of `squarePlan`: its tensors, and what the outputs must be.
struct SquareStep {
  SquareStep(const Device &device, int64_t tokens, int seed = 0);

  NamedTensors inputs() const { return {{"x", x}, {"w", w}, {"ids", ids}}; }
  NamedTensors results() const { return {{"y", y}}; }
  NamedTensors cotangents() const { return {{"grad.y", dy}}; }
  NamedTensors gradients() const { return {{"grad.x", dx}, {"grad.w", dw}}; }

  /// Forward and backward, with both checked.
  Result<void> run(const Executable &layer, Stream stream = nullptr) const;
  void expectOutputs() const;

  Device device;
  Tensor x, w, ids, y, dy, dx, dw;
  Floats expectedY, expectedDx, expectedDw = Floats(kWidth);
};

template <typename T>
Tensor upload(const Device &device, DType type, const Dims &shape,
              std::vector<T> values) {
  return *device.upload({.data = values.data(), .type = type, .shape = shape});
}

template <typename T = float>
std::vector<T> download(const Device &device, const Tensor &tensor) {
  const Tensor host = *device.download(tensor);
  const T *values = static_cast<const T *>(host.data);
  const size_t count = host.byteSize() / sizeof(T);
  return {values, values + count};
}

/// Another view of `base`'s memory.
Tensor viewOf(Tensor base, int64_t byteOffset, const Dims &shape,
              const Dims &strides = {});

/// Gives each test a fresh simulator whose streams lag, and fails one that
/// leaves anything on it.
class OnSimulator : public testing::Test {
protected:
  void SetUp() override;
  void TearDown() override;

  static void configure(const std::function<void(sim::Config &)> &change);
  static Result<Device> open(int ordinal = 0);
  static Executable load(const Device &device, plan::PlanData data);
  static sim::Totals totals() { return *gradfuseSimTotals(); }
  /// The kernels, memsets and copies since the last call.
  static std::vector<std::string> takeLaunches();
};

/// A stream on GPU 0, made without leaving a context current.
class TestStream {
public:
  TestStream();
  TestStream(const TestStream &) = delete;
  TestStream &operator=(const TestStream &) = delete;
  ~TestStream();
  operator Stream() const { return stream; }

  /// Replaces the graph that `replay` launches.
  void capture(const std::function<void()> &work);
  void replay() const { replay(stream); }
  void replay(Stream on) const;
  void destroyGraph();

private:
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUgraphExec graph = nullptr;
};

} // namespace gradfuse::test
