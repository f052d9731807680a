#pragma once

#include "gradfuse/DType.h"
#include "gradfuse/Result.h"
#include "gradfuse/Tensor.h"

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace gradfuse {
namespace detail {
struct Access;
} // namespace detail

enum class TensorRole : uint8_t { Input, Result, Cotangent, Gradient };

/// Stands for `?` in a signature's shape.
constexpr int64_t kDynamicSize = -1;

/// One tensor of a plan's signature.
struct TensorInfo {
  std::string name; ///< Cotangents and gradients start with "grad.".
  TensorRole role = TensorRole::Input;
  DType type = DType::F32;
  Dims shape;
  /// For a result: the input whose memory it takes over, if any. Pass the same
  /// tensor for both.
  std::string overwrites;
  /// For a gradient: backward adds to what the tensor holds.
  bool accumulates = false;
  /// For a cotangent: it is 1 if not given.
  bool defaultsToOne = false;
};

/// A compiled program. It never changes, needs no device and is cheap to copy.
class Plan {
public:
  static Result<Plan> load(const std::string &path);
  /// The file appears whole or not at all.
  Result<void> save(const std::string &path) const;

  /// As `load` and `save`, in memory.
  static Result<Plan> fromBytes(std::string_view bytes);
  std::string toBytes() const;

  /// A copy that carries its compiled kernels, and so loads without NVRTC.
  Result<Plan> withBinaries() const;

  /// The entry function's name.
  const std::string &name() const;
  /// "sm_80", "sm_90a", ...
  const std::string &target() const;
  const std::vector<TensorInfo> &signature() const;
  /// The signature with each `?` as these inputs set it. Only their types and
  /// shapes are read.
  Result<std::vector<TensorInfo>>
  signatureFor(const NamedTensors &inputs) const;

private:
  friend detail::Access;
  struct Impl;
  explicit Plan(std::shared_ptr<const Impl> impl) : impl(std::move(impl)) {}
  std::shared_ptr<const Impl> impl;
};

} // namespace gradfuse
