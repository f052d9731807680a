#pragma once

#include "gradfuse/Tensor.h"

#include <optional>
#include <vector>

namespace gradfuse {

enum class FloatClass : uint8_t { Finite, Nan, PlusInfinity, MinusInfinity };

/// Which elements of a tensor are not finite. It holds runs of equal ones, so
/// that a mask or a tensor that is NaN throughout takes next to no memory.
class NonFinite {
public:
  NonFinite() = default;
  /// `tensor` is dense and on the host.
  explicit NonFinite(const Tensor &tensor);

  bool empty() const { return runs.empty(); }
  /// Positions are in row-major order.
  FloatClass at(int64_t position) const;
  /// The first of the class `wanted`, which is not `Finite`, in [begin, end).
  std::optional<int64_t> find(FloatClass wanted, int64_t begin = 0,
                              int64_t end = INT64_MAX) const;

private:
  struct Run {
    uint64_t begin : 62;
    uint64_t kind : 2;
  };

  template <typename Bits>
  void scan(const Tensor &tensor);
  /// How many runs begin at or before `position`.
  size_t countRunsUpTo(int64_t position) const;

  /// What comes before the first is finite.
  std::vector<Run> runs;
};

} // namespace gradfuse
