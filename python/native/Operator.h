// A loaded plan, called the way a framework calls an op: tensors by position,
// all memory from the framework, and no state between forward and backward.
#pragma once

#include "gradfuse/Device.h"
#include "lib/Report/Costs.h"
#include "python/native/Segments.h"
#include "runtime/core/Executor.h"

#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace gradfuse::python {

/// What one call takes from the framework.
struct Host {
  /// Each allocates a dense tensor. Outputs come in the order they are asked
  /// for.
  std::function<Tensor(DType, const Dims &)> output, scratch;
  /// Wraps the part of the call that needs nothing more from the framework.
  std::function<void(const std::function<void()> &)> detached;
  Stream stream = nullptr;
  /// Wait for the call, and report a bad label, index or offset.
  bool check = false;
};

class Operator {
public:
  /// With `staged` the caller's tensors are in host memory, which the device
  /// cannot reach. They must then be dense, and each call copies them.
  /// With `mayAccumulate` the caller runs backward by segments, and gives the
  /// gradients that it adds to.
  static Result<Operator> load(const Device &device, const Plan &plan,
                               bool staged, bool mayAccumulate);

  const Plan &plan() const { return executor->plan(); }
  /// The positions of the inputs that backward reads.
  const std::vector<size_t> &keptInputs() const { return kept; }

  const Slots &slots() const { return numbering; }

  /// Outputs the results, and then the saved values as one tensor of i32, or
  /// with `split` as one such tensor for each.
  Result<void> forward(std::span<const Tensor> inputs, bool split,
                       const Host &host) const;
  /// Outputs the gradients. `tensors` are the kept inputs, the saved values and
  /// the cotangents. `sizes` has that of each `?` of the inputs, in order.
  Result<void> backward(std::span<const Tensor> tensors,
                        std::span<const int64_t> sizes, const Host &host) const;

  /// The length of each tensor that a split forward saves.
  Result<std::vector<int64_t>>
  countSavedWords(std::span<const int64_t> sizes) const;
  /// What the plan issues for these sizes.
  Result<Costs> findCosts(std::span<const int64_t> sizes) const;
  /// As `cutBackward`.
  Result<std::vector<Segment>> cut(std::span<const int64_t> sizes,
                                   int64_t leastBytes) const;
  /// Runs one of `cut`'s segments after a split forward. `taken` are the
  /// tensors of the slots that it takes, and it outputs those that it makes.
  Result<void> runSegment(const Segment &segment, std::span<const Tensor> taken,
                          std::span<const int64_t> sizes,
                          const Host &host) const;

private:
  class Transfer;
  using Enqueue = std::function<Result<runtime::CallHandle>()>;

  Operator(Device device, std::shared_ptr<runtime::Executor> executor,
           bool staged);
  /// The inputs, with their shapes and no memory.
  Result<NamedTensors> describeInputs(std::span<const int64_t> sizes) const;
  Result<plan::ShapeBinder> bind(const NamedTensors &inputs) const;
  Result<plan::ShapeBinder> bind(std::span<const int64_t> sizes) const;
  Result<void> finish(const Enqueue &enqueue, const Transfer &transfer,
                      const Host &host) const;

  Device device;
  std::shared_ptr<runtime::Executor> executor;
  bool staged;
  Slots numbering;
  plan::ShapeBinder unbound;
  std::vector<TensorInfo> inputInfos, cotangentInfos;
  std::vector<size_t> kept;
  size_t dynamicAxes = 0; ///< Of all the inputs.
};

} // namespace gradfuse::python
