#pragma once

#include "gradfuse/Runtime.h"

namespace gradfuse::cli {

/// Whether a step needs the caller's values for this tensor.
inline bool isRead(const TensorInfo &tensor) {
  return tensor.role == TensorRole::Input ||
         tensor.role == TensorRole::Cotangent || tensor.accumulates;
}

/// For each tensor of the signature, the one of `tensors` that a step reads for
/// it, or null.
std::vector<const Tensor *> findRead(const Plan &plan,
                                     const NamedTensors &tensors);

/// A forward call and its backward, with all their tensors on the device.
class TrainingStep {
public:
  /// The plan's signature at the sizes of `tensors`, which are as for `create`.
  /// Refuses one that is missing or does not fit.
  static Result<std::vector<TensorInfo>>
  checkTensors(const Plan &plan, const NamedTensors &tensors);

  /// `tensors` are the inputs, cotangents and accumulators, on the host. With
  /// `poison`, all other memory that the calls use starts as NaN.
  static Result<TrainingStep> create(const Device &device,
                                     const Executable &executable,
                                     const NamedTensors &tensors,
                                     bool poison = false);

  /// Waits for both calls, and reports a bad value that a kernel met.
  Result<void> run() const;
  /// Issues both calls back to back, as a trainer does, and then waits.
  Result<void> runUnchecked() const;
  /// Host copies of the results and gradients.
  Result<NamedTensors> outputs() const;
  /// A result or gradient where it lies on the device, or null.
  const Tensor *findOutput(std::string_view name) const;

  /// Each call by itself, without waiting.
  Result<Saved> forward() const;
  Result<Call> backward(const Saved &saved) const;

private:
  TrainingStep(Device device, Executable executable)
      : device(std::move(device)), executable(std::move(executable)) {}

  Result<Tensor> place(const TensorInfo &info, const NamedTensors &tensors,
                       bool poison) const;
  Result<void> poisonMemory();
  Result<void> issue(bool check) const;

  Device device;
  Executable executable;
  NamedTensors inputs, results, cotangents, gradients;
  std::vector<Tensor> ownedMemory;
  CallMemory memory;
};

} // namespace gradfuse::cli
