#pragma once

#include "gradfuse/Result.h"
#include "gradfuse/Tensor.h"
#include "runtime/core/PlanData.h"

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gradfuse::plan {

/// Kernels index rows with 32 bits.
constexpr int64_t kMaxDynamicSize = INT32_MAX;

/// "input", "result", "cotangent" or "gradient".
std::string_view toString(Role role);
/// As the IR spells it: "tensor<?x64xbf16>". `kDynamicSize` prints as `?`.
std::string typeString(DType type, const Dims &shape);
/// `spec`'s shape, with `kDynamicSize` for each dimension that has a symbol.
Dims declaredShape(const TensorSpec &spec);

/// Checks tensors' types and shapes against a signature, and learns the values
/// of its symbols from them. The signature must outlive it.
class ShapeBinder {
public:
  /// Every symbol in `specs` and `innerDims` is below `symbolCount`.
  ShapeBinder(std::span<const TensorSpec> specs, size_t symbolCount,
              std::span<const Dim> innerDims = {});
  explicit ShapeBinder(const PlanData &plan)
      : ShapeBinder(plan.tensors, plan.symbols.size(), plan.innerDims) {}

  /// Forgets every symbol's value.
  void reset();
  Result<void> bind(int tensor, DType type, const Dims &shape);
  /// Binds `tensors`, which must be exactly the signature's tensors of `role`.
  /// Gradients, and a cotangent with a default, may be left out.
  Result<void> bindAll(Role role, const NamedTensors &tensors);

  /// By number. One that nothing has bound is 0.
  std::span<const int64_t> symbols() const { return values; }
  Dims shapeOf(int tensor) const;

private:
  Result<void> bindSymbol(int tensor, size_t axis, const Dims &shape);
  Error mismatch(int tensor, DType type, const Dims &shape) const;

  std::span<const TensorSpec> specs;
  std::vector<int64_t> values;
  std::vector<int> boundBy;           ///< A tensor, or -1.
  std::vector<int64_t> largestFactor; ///< By symbol.
};

/// Whether a call may leave the tensor out.
bool isOptional(const TensorSpec &spec);
Error missingTensor(const TensorSpec &spec);
Error repeatedTensor(const TensorSpec &spec);
/// Lists the names that `role` does have, or all names if there is no role.
Error unknownTensor(std::span<const TensorSpec> specs, std::optional<Role> role,
                    std::string_view name);

} // namespace gradfuse::plan
