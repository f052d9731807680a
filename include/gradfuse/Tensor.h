// Tensors as callers have them.
#pragma once

#include "gradfuse/DType.h"
#include "gradfuse/Result.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace gradfuse {

constexpr size_t kMaxRank = 16;

/// A shape or strides, held without touching the heap. A list longer than
/// `kMaxRank` is remembered as such, and every call refuses it.
class Dims {
public:
  Dims() = default;
  Dims(std::span<const int64_t> list)
      : count(std::min(list.size(), kMaxRank + 1)) {
    std::copy_n(list.begin(), count, values.begin());
  }
  Dims(std::initializer_list<int64_t> list)
      : Dims(std::span(list.begin(), list.size())) {}
  Dims(const std::vector<int64_t> &list) : Dims(std::span(list)) {}

  size_t size() const { return count; }
  bool empty() const { return count == 0; }
  const int64_t *begin() const { return values.data(); }
  const int64_t *end() const { return values.data() + count; }
  int64_t operator[](size_t axis) const { return values[axis]; }
  int64_t &operator[](size_t axis) { return values[axis]; }
  bool operator==(const Dims &) const = default;

private:
  std::array<int64_t, kMaxRank + 1> values{};
  size_t count = 0;
};

/// Where memory lives.
struct Place {
  enum class Kind : uint8_t { Host, Cuda };
  Kind kind = Kind::Host;
  int ordinal = 0;

  static constexpr Place cuda(int ordinal) { return {Kind::Cuda, ordinal}; }
  bool operator==(const Place &) const = default;
};

/// Counts the changes to some memory. Copies share one count. gradfuse bumps it
/// whenever it writes the tensor; do the same when you do.
class Version {
public:
  /// Counts nothing, so that changes go unnoticed.
  Version() = default;
  static Version create() {
    Version version;
    version.count = std::make_shared<std::atomic<uint64_t>>(0);
    return version;
  }

  uint64_t value() const { return count ? count->load() : 0; }
  void bump() const {
    if (count)
      ++*count;
  }

private:
  std::shared_ptr<std::atomic<uint64_t>> count;
};

/// A view of memory, which may also keep that memory alive. Copies share it.
///
///     Tensor x{.data = pointer, .type = DType::BF16, .shape = {tokens, 2048},
///              .place = device.place()};
struct Tensor {
  void *data = nullptr; ///< The element at index 0, with any alignment.
  DType type = DType::F32;
  Dims shape = {};
  /// In elements, and may be 0 or negative. None means dense and row-major.
  Dims strides = {};
  Place place = {};
  Version version = {};
  /// Held for as long as gradfuse needs the tensor. May be null.
  std::shared_ptr<void> owner = {};

  int64_t elementCount() const;
  /// The size of a dense copy.
  int64_t byteSize() const { return elementCount() * byteWidth(type); }
  bool isDense() const;
};

/// The strides of a dense, row-major tensor.
Dims denseStrides(const Dims &shape);

/// A dense tensor of zeros in host memory, which it owns.
Result<Tensor> hostTensor(DType type, const Dims &shape);

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// In any order: `{{"x", x}, {"router", r}}`.
using NamedTensors = std::vector<NamedTensor>;

} // namespace gradfuse
