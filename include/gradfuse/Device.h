#pragma once

#include "gradfuse/Executable.h"
#include "gradfuse/Plan.h"
#include "gradfuse/Result.h"
#include "gradfuse/Tensor.h"

#include <memory>
#include <string>

namespace gradfuse {
namespace runtime {
class Backend;
} // namespace runtime

struct CudaOptions {
  int ordinal = 0;
  /// The driver library. The simulator's path runs everything on the simulator.
  std::string driver = "libcuda.so.1";
};

/// Somewhere to run plans. Copies share it, and it stays open while anything
/// made from it is alive. Any thread may use it, with any context or none
/// current, and finds its context unchanged.
class Device {
public:
  /// Opens a GPU's primary context, the one that the CUDA runtime uses.
  static Result<Device> cuda(const CudaOptions &options = {});

  const std::string &name() const;
  /// The target to compile for: "sm_80", "sm_90a", ..., or "cpu".
  const std::string &target() const;
  Place place() const;

  /// Compiles the plan's kernels, unless it or the cache holds them already.
  Result<Executable> load(const Plan &plan) const;

  /// A dense, uninitialised tensor that owns its memory and has a version.
  Result<Tensor> allocate(DType type, const Dims &shape) const;
  /// Copies between dense tensors of one type and shape, each on this device
  /// or the host. Waits for `stream` if either is on the host.
  Result<void> copy(const Tensor &from, const Tensor &to,
                    Stream stream = nullptr) const;
  /// Sets each element of a dense tensor on this device, in stream order and
  /// without waiting. A float type rounds `value`; any other must hold it.
  Result<void> fill(const Tensor &tensor, double value,
                    Stream stream = nullptr) const;
  /// A copy on this device.
  Result<Tensor> upload(const Tensor &tensor, Stream stream = nullptr) const;
  /// A copy on the host.
  Result<Tensor> download(const Tensor &tensor, Stream stream = nullptr) const;
  Result<void> synchronize(Stream stream = nullptr) const;

  /// Reports a bad offset, label or index that a call on this device has met
  /// and that nobody has heard of yet. It does not wait. `forward` and
  /// `backward` do this first; `synchronize` and a copy to the host do it last.
  Result<void> poll() const;

private:
  friend detail::Access;
  explicit Device(std::shared_ptr<runtime::Backend> backend)
      : backend(std::move(backend)) {}
  std::shared_ptr<runtime::Backend> backend;
};

} // namespace gradfuse
