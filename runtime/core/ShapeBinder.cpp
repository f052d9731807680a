#include "runtime/core/ShapeBinder.h"

#include "runtime/core/Errors.h"

#include <algorithm>

namespace gradfuse::plan {
namespace {

std::string describe(const TensorSpec &spec) {
  return concatText(toString(spec.role), " '", spec.name, "'");
}

bool matchesStaticParts(const TensorSpec &spec, const Dims &shape) {
  return std::ranges::equal(spec.shape, shape, [](Dim dim, int64_t size) {
    return dim.symbol < 0 ? size == dim.factor : size >= 0;
  });
}

} // namespace

std::string_view toString(Role role) {
  constexpr std::string_view kNames[] = {"input", "result", "cotangent",
                                         "gradient"};
  return kNames[static_cast<int>(role)];
}

std::string typeString(DType type, const Dims &shape) {
  std::string text = "tensor<";
  for (const int64_t size : shape)
    text += size == kDynamicSize ? "?x" : concatText(size, "x");
  return concatText(text, isKnown(type) ? toString(type) : "unknown", ">");
}

Dims declaredShape(const TensorSpec &spec) {
  std::vector<int64_t> shape;
  shape.reserve(spec.shape.size());
  for (const Dim dim : spec.shape)
    shape.push_back(dim.symbol < 0 ? dim.factor : kDynamicSize);
  return shape;
}

ShapeBinder::ShapeBinder(std::span<const TensorSpec> specs, size_t symbolCount,
                         std::span<const Dim> innerDims)
    : specs(specs), values(symbolCount), boundBy(symbolCount, -1),
      largestFactor(symbolCount, 1) {
  const auto note = [&](std::span<const Dim> dims) {
    for (const auto [factor, symbol] : dims)
      if (symbol >= 0)
        largestFactor[symbol] = std::max(largestFactor[symbol], factor);
  };
  for (const TensorSpec &spec : specs)
    note(spec.shape);
  note(innerDims);
}

void ShapeBinder::reset() {
  std::ranges::fill(values, 0);
  std::ranges::fill(boundBy, -1);
}

Error ShapeBinder::mismatch(int tensor, DType type, const Dims &shape) const {
  const TensorSpec &spec = specs[tensor];
  Dims expected = declaredShape(spec);
  std::string reason;
  if (!spec.pinnedBy.empty() && !shape.empty() && !expected.empty() &&
      shape[0] != expected[0])
    reason = concatText(" (", spec.pinnedBy, " pins its '?')");
  for (size_t axis = 0; axis < expected.size(); ++axis) {
    const auto [factor, symbol] = spec.shape[axis];
    if (symbol < 0 || boundBy[symbol] < 0)
      continue;
    expected[axis] = factor * values[symbol];
    const int other = boundBy[symbol];
    if (other != tensor && axis < shape.size() && shape[axis] != expected[axis])
      reason =
          concatText(" (to agree with '", specs[other].name, "', which is ",
                     typeString(specs[other].type, shapeOf(other)), ")");
  }
  return invalidArgument(describe(spec), ": expected ",
                         typeString(spec.type, expected), reason, ", found ",
                         typeString(type, shape));
}

Result<void> ShapeBinder::bindSymbol(int tensor, size_t axis,
                                     const Dims &shape) {
  const TensorSpec &spec = specs[tensor];
  const auto [factor, symbol] = spec.shape[axis];
  const int64_t size = shape[axis];
  if (boundBy[symbol] >= 0) {
    if (size != factor * values[symbol])
      return mismatch(tensor, spec.type, shape);
    return {};
  }
  if (size % factor != 0)
    return invalidArgument(describe(spec), ": expected dimension ", axis,
                           " to be a multiple of ", factor, ", found ",
                           typeString(spec.type, shape));
  const int64_t limit = kMaxDynamicSize / largestFactor[symbol];
  if (size / factor > limit)
    return invalidArgument(describe(spec), ": expected dimension ", axis,
                           " to be at most ", limit * factor,
                           ", so that no value has 2^31 rows, found ",
                           typeString(spec.type, shape), "; split the batch");
  values[symbol] = size / factor;
  boundBy[symbol] = tensor;
  return {};
}

Result<void> ShapeBinder::bind(int tensor, DType type, const Dims &shape) {
  const TensorSpec &spec = specs[tensor];
  if (type != spec.type || !matchesStaticParts(spec, shape))
    return mismatch(tensor, type, shape);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (spec.shape[axis].symbol >= 0)
      GRADFUSE_TRY(bindSymbol(tensor, axis, shape));
  return {};
}

Result<void> ShapeBinder::bindAll(Role role, const NamedTensors &tensors) {
  std::vector<const Tensor *> given(specs.size());
  for (const NamedTensor &named : tensors) {
    const auto spec = std::ranges::find_if(specs, [&](const TensorSpec &each) {
      return each.role == role && each.name == named.name;
    });
    if (spec == specs.end())
      return unknownTensor(specs, role, named.name);
    if (given[spec - specs.begin()])
      return repeatedTensor(*spec);
    given[spec - specs.begin()] = &named.tensor;
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    if (given[i])
      GRADFUSE_TRY(bind(static_cast<int>(i), given[i]->type, given[i]->shape));
    else if (specs[i].role == role && !isOptional(specs[i]))
      return missingTensor(specs[i]);
  }
  return {};
}

Dims ShapeBinder::shapeOf(int tensor) const {
  const std::vector<Dim> &dims = specs[tensor].shape;
  std::array<int64_t, kMaxRank + 1> shape{};
  const size_t rank = std::min(dims.size(), shape.size());
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto [factor, symbol] = dims[axis];
    shape[axis] = symbol < 0 ? factor : factor * values[symbol];
  }
  return std::span<const int64_t>(shape.data(), rank);
}

bool isOptional(const TensorSpec &spec) {
  return spec.role == Role::Gradient || spec.defaultsToOne;
}

Error missingTensor(const TensorSpec &spec) {
  return invalidArgument(describe(spec), " is missing: expected ",
                         typeString(spec.type, declaredShape(spec)));
}

Error repeatedTensor(const TensorSpec &spec) {
  return invalidArgument(describe(spec), " is given twice");
}

Error unknownTensor(std::span<const TensorSpec> specs, std::optional<Role> role,
                    std::string_view name) {
  std::string known;
  for (const TensorSpec &spec : specs)
    if (!role || spec.role == role)
      known += concatText(known.empty() ? "'" : ", '", spec.name, "'");
  return invalidArgument("the program has no ",
                         role ? toString(*role) : "tensor", " named '", name,
                         "'; it has ", known.empty() ? "none" : known);
}

} // namespace gradfuse::plan
