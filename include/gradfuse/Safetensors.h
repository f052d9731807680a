#pragma once

#include "gradfuse/Result.h"
#include "gradfuse/Tensor.h"

#include <memory>
#include <string>
#include <vector>

namespace gradfuse {

/// The tensors of one or more safetensors files, mapped and not copied.
class Safetensors {
public:
  static Result<Safetensors> open(const std::vector<std::string> &paths);

  /// Sorted, and with those of types that gradfuse does not use.
  std::vector<std::string> names() const;
  bool contains(const std::string &name) const;
  /// A host tensor that keeps its file mapped; writes to it do not reach the
  /// file. It may be misaligned. A name that is in two files is refused.
  Result<Tensor> get(const std::string &name) const;

private:
  struct Impl;
  explicit Safetensors(std::shared_ptr<const Impl> impl)
      : impl(std::move(impl)) {}
  std::shared_ptr<const Impl> impl;
};

/// Writes dense host tensors. The file appears whole or not at all.
Result<void> saveSafetensors(const std::string &path,
                             const NamedTensors &tensors);

} // namespace gradfuse
