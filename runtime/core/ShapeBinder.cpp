#include "runtime/core/ShapeBinder.h"

#include "runtime/core/Errors.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>

namespace gradfuse::plan {
namespace {

std::string describe(const TensorSpec &spec) {
  return concatText(toString(spec.role), " '", spec.name, "'");
}

/// The entry of a list by axis, which may be short.
std::string_view atAxis(const std::vector<std::string> &list, size_t axis) {
  return axis < list.size() ? std::string_view(list[axis]) : "";
}

/// The values that a symbol may take.
struct Range {
  int64_t low = 0, high = kMaxDynamicSize;
  std::string_view neededBy; ///< The op that has set `low`, if one has.

  /// Keeps those at which `size` is in [0, 2^31).
  void narrow(Dim::Linear size) {
    // Mirrored within that interval, a falling size rises.
    const int64_t step = std::abs(size.factor);
    const int64_t start =
        size.factor > 0 ? size.constant : kMaxDynamicSize - size.constant;
    if (start < 0)
      low = std::max(low,
                     std::min((step - 1 - start) / step, kMaxDynamicSize + 1));
    high = std::min(
        high, start > kMaxDynamicSize ? -1 : (kMaxDynamicSize - start) / step);
  }
};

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
  for (const Dim &dim : spec.shape)
    shape.push_back(dim.asConstant().value_or(kDynamicSize));
  return shape;
}

/// The plan's sizes, sorted so that a call does little for the usual ones.
struct ShapeBinder::Rules {
  /// A static axis has a factor of 0.
  struct Axis : Dim::Linear {
    /// Set if the size is neither static nor linear in one symbol.
    const Dim *compound = nullptr;
  };

  explicit Rules(const PlanData &plan)
      : specs(plan.tensors), ranges(plan.symbols.size()) {
    for (const Surplus &surplus : plan.surpluses)
      note(surplus);
    for (int tensor = 0; tensor < std::ssize(specs); ++tensor) {
      byRole[static_cast<int>(specs[tensor].role)].push_back(tensor);
      firstAxes.push_back(axes.size());
      for (size_t axis = 0; axis < specs[tensor].shape.size(); ++axis) {
        axes.push_back(note(specs[tensor].shape[axis]));
        if (axes.back().compound)
          compoundAxes.push_back({tensor, axis});
      }
    }
    firstAxes.push_back(axes.size());
    for (const Dim &dim : plan.innerDims)
      note(dim);
  }

  void note(const Surplus &surplus) {
    const auto linear = surplus.size.asLinear();
    if (!linear || linear->factor < 0)
      return compoundSurpluses.push_back(&surplus);
    Range own, &range = ranges[linear->symbol];
    own.narrow(*linear);
    if (own.low > range.low)
      range = {own.low, range.high, surplus.op};
  }

  Axis note(const Dim &dim) {
    if (const auto size = dim.asConstant())
      return {{.constant = *size}};
    if (const auto linear = dim.asLinear()) {
      ranges[linear->symbol].narrow(*linear);
      return {*linear};
    }
    compoundDims.push_back(&dim);
    return {{}, &dim};
  }

  std::span<const Axis> axesOf(int tensor) const {
    return {axes.data() + firstAxes[tensor],
            axes.data() + firstAxes[tensor + 1]};
  }

  std::span<const TensorSpec> specs;
  std::array<std::vector<int>, 4> byRole;
  std::vector<Axis> axes;        ///< Of every tensor in turn.
  std::vector<size_t> firstAxes; ///< By tensor.
  /// By symbol. Within them every linear size is in range.
  std::vector<Range> ranges;
  std::vector<Source> compoundAxes;
  std::vector<const Dim *> compoundDims; ///< With the inner ones.
  std::vector<const Surplus *> compoundSurpluses;
};

ShapeBinder::ShapeBinder(const PlanData &plan)
    : rules(std::make_shared<Rules>(plan)), values(plan.symbols.size()),
      sources(plan.symbols.size()) {}

void ShapeBinder::reset() {
  std::ranges::fill(values, 0);
  std::ranges::fill(sources, Source{});
}

/// With `kDynamicSize` for what the symbols that are bound do not determine.
Dims ShapeBinder::knownShape(int tensor) const {
  const auto isBound = [&](const Dim::Term &term) {
    return std::ranges::all_of(
        term.symbols, [&](int symbol) { return sources[symbol].tensor >= 0; });
  };
  std::vector<int64_t> shape;
  for (const Dim &dim : rules->specs[tensor].shape)
    shape.push_back(std::ranges::all_of(dim.terms, isBound)
                        ? std::max(dim.evaluate(values).value_or(kDynamicSize),
                                   kDynamicSize)
                        : kDynamicSize);
  return shape;
}

/// The tensors that gave `dim`'s symbols their values.
std::string ShapeBinder::describeSources(const Dim &dim, Given given) const {
  std::set<int> tensors;
  for (const Dim::Term &term : dim.terms)
    for (const int symbol : term.symbols)
      tensors.insert(sources[symbol].tensor);
  std::string text;
  for (const int tensor : tensors) {
    const TensorSpec &spec = rules->specs[tensor];
    text +=
        concatText(text.empty() ? "'" : ", and '", spec.name, "', which is ",
                   typeString(spec.type, given[tensor] ? given[tensor]->shape
                                                       : knownShape(tensor)));
  }
  return text;
}

/// Why an axis must have the size that it lacks, if its type does not say so.
std::string ShapeBinder::explainAxis(Source axis, Given given) const {
  const TensorSpec &spec = rules->specs[axis.tensor];
  const Dim &dim = spec.shape[axis.axis];
  if (dim.asConstant()) {
    const std::string_view op = atAxis(spec.pinnedBy, axis.axis);
    return op.empty() ? "" : concatText(" (", op, " pins its '?')");
  }
  std::string others = describeSources(dim, given);
  std::string_view op = atAxis(spec.tiedBy, axis.axis);
  if (const auto linear = dim.asLinear()) {
    const Source source = sources[linear->symbol];
    if (source.tensor == axis.tensor)
      others = concatText("its dimension ", source.axis);
    // Of two inputs that an op ties, the plan may note it on either.
    if (op.empty() && spec.role == Role::Input)
      op = atAxis(rules->specs[source.tensor].tiedBy, source.axis);
  }
  return concatText(" (to agree with ", others,
                    op.empty() ? "" : concatText(", as ", op, " requires"),
                    ")");
}

Error ShapeBinder::mismatch(int tensor, const Tensor &value,
                            Given given) const {
  const TensorSpec &spec = rules->specs[tensor];
  const Dims expected = knownShape(tensor);
  std::string reason;
  for (size_t axis = 0;
       axis < std::min(expected.size(), value.shape.size()) && reason.empty();
       ++axis)
    if (expected[axis] != kDynamicSize && expected[axis] != value.shape[axis])
      reason = explainAxis({tensor, axis}, given);
  return invalidArgument(describe(spec), ": expected ",
                         typeString(spec.type, expected), reason, ", found ",
                         typeString(value.type, value.shape));
}

/// Gives a value to the symbol that stands alone on `source`.
Result<void> ShapeBinder::solveAxis(Source source, const Tensor &value) {
  const Dim::Linear linear = rules->axesOf(source.tensor)[source.axis];
  const int64_t size = value.shape[source.axis];
  const auto refuse = [&](const std::string &demand,
                          std::string_view remedy = "") {
    return invalidArgument(describe(rules->specs[source.tensor]),
                           ": expected dimension ", source.axis, " to be ",
                           demand, ", found ",
                           typeString(value.type, value.shape), remedy);
  };
  const auto [low, high, neededBy] = rules->ranges[linear.symbol];
  const int64_t least = linear.at(linear.factor > 0 ? low : high);
  const int64_t most = linear.at(linear.factor > 0 ? high : low);
  constexpr std::string_view kReason =
      ", so that every size in the program is 0 or more and under 2^31";
  if (size < least && !neededBy.empty())
    return refuse(
        concatText("at least ", least, ", as ", neededBy, " requires"));
  if (size < least)
    return refuse(concatText("at least ", least, kReason));
  if (size > most)
    return refuse(concatText("at most ", most, kReason), "; split the batch");
  if ((size - linear.constant) % linear.factor != 0) {
    const int64_t step = std::abs(linear.factor);
    return refuse(
        concatText(least % step ? concatText(least % step, " more than ") : "",
                   "a multiple of ", step));
  }
  values[linear.symbol] = (size - linear.constant) / linear.factor;
  sources[linear.symbol] = source;
  return {};
}

/// Checks all of a tensor but its compound axes.
Result<void> ShapeBinder::solve(int tensor, const Tensor &value, Given given) {
  const std::span<const Rules::Axis> axes = rules->axesOf(tensor);
  const auto matchesStatic = [](const Rules::Axis &axis, int64_t size) {
    return axis.factor || axis.compound ? size >= 0 : size == axis.constant;
  };
  if (value.type != rules->specs[tensor].type ||
      !std::ranges::equal(axes, value.shape, matchesStatic))
    return mismatch(tensor, value, given);
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const Dim::Linear &linear = axes[axis];
    if (linear.factor == 0)
      continue;
    if (sources[linear.symbol].tensor < 0)
      GRADFUSE_TRY(solveAxis({tensor, axis}, value));
    else if (value.shape[axis] != linear.at(values[linear.symbol]))
      return mismatch(tensor, value, given);
  }
  return {};
}

Result<void> ShapeBinder::checkRanges(Given given) const {
  for (const Surplus *surplus : rules->compoundSurpluses)
    if (const int64_t size = surplus->size.evaluate(values).value_or(0);
        size < 0)
      return invalidArgument(surplus->op, " needs an axis that is ", -size,
                             " longer than what follows from ",
                             describeSources(surplus->size, given));
  for (const Dim *dim : rules->compoundDims) {
    const std::optional<int64_t> size = dim->evaluate(values);
    if (!size || *size < 0 || *size > kMaxDynamicSize)
      return invalidArgument(
          "expected every size in the program to be 0 or more and under 2^31, "
          "found ",
          size ? concatText("one of ", *size) : "one past 64 bits",
          " that follows from ", describeSources(*dim, given));
  }
  return {};
}

Result<void> ShapeBinder::checkCompoundAxes(std::optional<Role> role,
                                            Given given) const {
  for (const auto [tensor, axis] : rules->compoundAxes) {
    const TensorSpec &spec = rules->specs[tensor];
    if (given[tensor] && (!role || spec.role == role) &&
        given[tensor]->shape[axis] != spec.shape[axis].evaluate(values))
      return mismatch(tensor, *given[tensor], given);
  }
  return {};
}

Result<void> ShapeBinder::bind(Role role, Given given) {
  for (const int tensor : rules->byRole[static_cast<int>(role)]) {
    if (given[tensor])
      GRADFUSE_TRY(solve(tensor, *given[tensor], given));
    else if (role == Role::Input)
      return missingTensor(rules->specs[tensor]);
  }
  if (rules->compoundDims.empty() && rules->compoundSurpluses.empty())
    return {};
  if (role == Role::Input)
    GRADFUSE_TRY(checkRanges(given));
  return checkCompoundAxes(role, given);
}

Result<void> ShapeBinder::bindInputs(const NamedTensors &inputs) {
  const std::span<const TensorSpec> specs = rules->specs;
  std::vector<const Tensor *> given(specs.size());
  for (const NamedTensor &named : inputs) {
    const auto spec = std::ranges::find_if(specs, [&](const TensorSpec &each) {
      return each.role == Role::Input && each.name == named.name;
    });
    if (spec == specs.end())
      return unknownTensor(specs, Role::Input, named.name);
    if (given[spec - specs.begin()])
      return repeatedTensor(*spec);
    given[spec - specs.begin()] = &named.tensor;
  }
  return bind(Role::Input, given);
}

Result<void> ShapeBinder::bindOrAssume(Given given,
                                       std::span<const int64_t> assumed) {
  for (int tensor = 0; tensor < std::ssize(given); ++tensor)
    if (given[tensor])
      GRADFUSE_TRY(solve(tensor, *given[tensor], given));
  for (int tensor = 0; tensor < std::ssize(given); ++tensor) {
    const std::span<const Rules::Axis> axes = rules->axesOf(tensor);
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const int symbol = axes[axis].symbol;
      if (symbol < 0 || sources[symbol].tensor >= 0)
        continue;
      const auto [low, high, neededBy] = rules->ranges[symbol];
      if (assumed[symbol] < low || assumed[symbol] > high)
        return invalidArgument(describe(rules->specs[tensor]),
                               ": expected the '?' of dimension ", axis,
                               " to stand for ", low, " to ", high, ", found ",
                               assumed[symbol]);
      values[symbol] = assumed[symbol];
      sources[symbol] = {tensor, axis};
    }
  }
  GRADFUSE_TRY(checkRanges(given));
  return checkCompoundAxes(std::nullopt, given);
}

Dims ShapeBinder::shapeOf(int tensor) const {
  std::array<int64_t, kMaxRank> shape{};
  size_t rank = 0;
  for (const Rules::Axis &axis : rules->axesOf(tensor))
    shape[rank++] = axis.compound
                        ? axis.compound->evaluate(values).value_or(0)
                        : axis.at(axis.factor ? values[axis.symbol] : 0);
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
