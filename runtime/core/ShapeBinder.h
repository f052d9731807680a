#pragma once

#include "gradfuse/Result.h"
#include "gradfuse/Tensor.h"
#include "runtime/core/PlanData.h"

#include <memory>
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

/// Checks tensors' types and shapes against a valid plan, which must outlive
/// it, and learns the values of the plan's symbols from them.
///
/// It first solves each axis on which a symbol stands alone, such as `2 * T` or
/// `S - 1`. With every symbol known it then checks the other axes, such as
/// `B * S`, so the order of the tensors does not matter.
///
/// The constructor studies the plan, and copies share what it found. Binding,
/// and assigning a binder of the same plan, do not allocate.
class ShapeBinder {
public:
  /// A call's tensors, by their places in the plan. Null if left out.
  using Given = std::span<const Tensor *const>;

  explicit ShapeBinder(const PlanData &plan);

  /// Forgets every symbol's value.
  void reset();
  /// Checks those of `given` that have `role`. The inputs come first, and
  /// `given` must have them all.
  Result<void> bind(Role role, Given given);
  /// As `bind`, for exactly the plan's inputs, by name.
  Result<void> bindInputs(const NamedTensors &inputs);
  /// Checks all of `given`, which may lack inputs. A symbol that it leaves open
  /// takes its value from `assumed`, which has one for each symbol.
  Result<void> bindOrAssume(Given given, std::span<const int64_t> assumed);

  /// By number. One that nothing has bound is 0.
  std::span<const int64_t> symbols() const { return values; }
  /// Valid once the inputs are bound.
  Dims shapeOf(int tensor) const;

private:
  struct Rules;
  /// The axis that gave a symbol its value.
  struct Source {
    int tensor = -1;
    size_t axis = 0;
  };

  Result<void> solve(int tensor, const Tensor &value, Given given);
  Result<void> solveAxis(Source source, const Tensor &value);
  Result<void> checkRanges(Given given) const;
  Result<void> checkCompoundAxes(std::optional<Role> role, Given given) const;

  Error mismatch(int tensor, const Tensor &value, Given given) const;
  std::string explainAxis(Source axis, Given given) const;
  std::string describeSources(const Dim &dim, Given given) const;
  Dims knownShape(int tensor) const;

  std::shared_ptr<const Rules> rules;
  std::vector<int64_t> values;
  std::vector<Source> sources;
};

/// Whether a call may leave the tensor out.
bool isOptional(const TensorSpec &spec);
Error missingTensor(const TensorSpec &spec);
Error repeatedTensor(const TensorSpec &spec);
/// Lists the names that `role` does have, or all names if there is no role.
Error unknownTensor(std::span<const TensorSpec> specs, std::optional<Role> role,
                    std::string_view name);

} // namespace gradfuse::plan
