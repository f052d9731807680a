#include "runtime/core/Arguments.h"

#include "runtime/core/Errors.h"

#include <algorithm>

namespace gradfuse::runtime {
namespace {

using plan::Role;

constexpr Role kRoles[] = {Role::Input, Role::Result, Role::Cotangent,
                           Role::Gradient};

bool isOutput(Role role) {
  return role == Role::Result || role == Role::Gradient;
}

Extent extentOf(Memory memory) {
  const Address begin = addressOf(memory.data);
  return {begin, begin + (memory.data ? memory.bytes : 0)};
}

} // namespace

Arguments::Arguments(const Schedule &schedule)
    : schedule(schedule), binder(schedule.binder),
      given(schedule.plan.tensors.size()), extents(given.size()) {}

void Arguments::reset() {
  binder.reset();
  std::ranges::fill(given, nullptr);
}

void Arguments::resetFrom(const Arguments &forward) {
  binder = forward.binder;
  std::ranges::fill(given, nullptr);
}

std::string Arguments::describe(int tensor) const {
  const plan::TensorSpec &spec = schedule.plan.tensors[tensor];
  return concatText(plan::toString(spec.role), " '", spec.name, "'");
}

Result<void> Arguments::take(int tensor, const Tensor &value) {
  if (given[tensor])
    return plan::repeatedTensor(schedule.plan.tensors[tensor]);
  given[tensor] = &value;
  return {};
}

Result<void> Arguments::bind(Role role, const NamedTensors &tensors,
                             Place place) {
  for (const auto &[name, tensor] : tensors) {
    const int index = schedule.find(role, name);
    if (index < 0)
      return plan::unknownTensor(schedule.plan.tensors, role, name);
    if (const auto valid = checkTensor(tensor); !valid)
      return about(describe(index), valid.error());
    if (tensor.place != place)
      return invalidArgument(describe(index), ": expected a tensor in ",
                             toString(place), ", found one in ",
                             toString(tensor.place));
    GRADFUSE_TRY(take(index, tensor));
  }
  GRADFUSE_TRY(binder.bind(role, given));
  if (tensors.size() == schedule.names[static_cast<int>(role)].size())
    return {};
  for (int i = 0; i < std::ssize(given); ++i) {
    const plan::TensorSpec &spec = schedule.plan.tensors[i];
    if (spec.role == role && !given[i] && !plan::isOptional(spec))
      return plan::missingTensor(spec);
  }
  return {};
}

Result<void> Arguments::bindLayouts(const NamedTensors &tensors) {
  for (const auto &[name, tensor] : tensors) {
    // An input and a result may share a name; the input comes first.
    int index = -1;
    for (const Role role : kRoles)
      if (const int found = schedule.find(role, name);
          found >= 0 && (index < 0 || given[index]))
        index = found;
    if (index < 0)
      return plan::unknownTensor(schedule.plan.tensors, std::nullopt, name);
    if (const auto valid = checkLayout(tensor); !valid)
      return about(describe(index), valid.error());
    GRADFUSE_TRY(take(index, tensor));
  }
  for (const Role role : kRoles)
    GRADFUSE_TRY(binder.bind(role, given));
  return {};
}

Result<void> Arguments::bindAll(std::span<const Tensor> tensors, Place place) {
  for (int i = 0; i < std::ssize(given); ++i) {
    if (const auto valid = checkLayout(tensors[i]); !valid)
      return about(describe(i), valid.error());
    if (tensors[i].data && tensors[i].place != place)
      return invalidArgument(describe(i), ": expected a tensor in ",
                             toString(place), ", found one in ",
                             toString(tensors[i].place));
    given[i] = &tensors[i];
  }
  for (const Role role : kRoles)
    GRADFUSE_TRY(binder.bind(role, given));
  for (const Tensor *&tensor : given)
    if (!tensor->data && tensor->elementCount() > 0)
      tensor = nullptr;
  return {};
}

Result<void> Arguments::checkOutput(int output) const {
  const Tensor &tensor = *given[output];
  const int overwritten = schedule.plan.tensors[output].overwrites;
  if (overwritten >= 0 && !areSameView(tensor, *given[overwritten]))
    return invalidArgument(describe(output), " overwrites ",
                           describe(overwritten),
                           ": pass the same memory for both");
  if (mayOverlapItself(tensor))
    return invalidArgument(describe(output), ": its strides let elements share "
                                             "memory, so it cannot be written");
  for (int other = 0; other < std::ssize(given); ++other)
    if (extents[output].overlaps(extents[other]) && other != output &&
        other != overwritten && !areInterleaved(tensor, *given[other]))
      return invalidArgument(describe(output), " overlaps ", describe(other),
                             ": give it memory of its own");
  return {};
}

Result<void> Arguments::checkOverlap(Memory workspace, Memory saved) {
  if (extentOf(workspace).overlaps(extentOf(saved)))
    return invalidArgument("the workspace overlaps the saved memory");
  for (int i = 0; i < std::ssize(given); ++i) {
    extents[i] = given[i] ? runtime::extentOf(*given[i]) : Extent{};
    if (extents[i].overlaps(extentOf(workspace)))
      return invalidArgument("the workspace overlaps ", describe(i));
    if (extents[i].overlaps(extentOf(saved)))
      return invalidArgument("the saved memory overlaps ", describe(i));
  }
  for (int i = 0; i < std::ssize(given); ++i)
    if (given[i] && isOutput(schedule.plan.tensors[i].role))
      GRADFUSE_TRY(checkOutput(i));
  return {};
}

} // namespace gradfuse::runtime
