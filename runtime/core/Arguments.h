#pragma once

#include "gradfuse/Executable.h"
#include "gradfuse/Result.h"
#include "gradfuse/Tensor.h"
#include "runtime/core/Schedule.h"
#include "runtime/core/ShapeBinder.h"
#include "runtime/core/Strides.h"

#include <span>
#include <string>
#include <vector>

namespace gradfuse::runtime {

/// The tensors of one call, checked against the signature and one another. It
/// points at the caller's tensors, and is reused so that calls do not allocate.
class Arguments {
public:
  explicit Arguments(const Schedule &schedule);

  /// Starts a forward call.
  void reset();
  /// Starts a backward call, at the shapes of `forward`.
  void resetFrom(const Arguments &forward);

  /// Takes all the tensors of `role`, which must be in `place`.
  Result<void> bind(plan::Role role, const NamedTensors &tensors, Place place);
  /// Takes tensors of any role for their shapes and alignment alone.
  Result<void> bindLayouts(const NamedTensors &tensors);
  /// Takes every tensor of the signature, in order. One with no memory gives
  /// only its shape, and then counts as left out.
  Result<void> bindAll(std::span<const Tensor> tensors, Place place);
  /// Takes a tensor that has been checked already.
  void set(int tensor, const Tensor &value) { given[tensor] = &value; }

  /// Refuses memory that the call writes and that something else shares.
  Result<void> checkOverlap(Memory workspace, Memory saved);

  /// Null for one that was left out.
  const Tensor *operator[](int tensor) const { return given[tensor]; }
  const plan::ShapeBinder &shapes() const { return binder; }
  /// "input 'x'".
  std::string describe(int tensor) const;

private:
  Result<void> take(int tensor, const Tensor &value);
  Result<void> checkOutput(int output) const;

  const Schedule &schedule;
  plan::ShapeBinder binder;
  std::vector<const Tensor *> given;
  std::vector<Extent> extents;
};

} // namespace gradfuse::runtime
