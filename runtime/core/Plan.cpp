#include "gradfuse/Plan.h"

#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"
#include "runtime/core/Guard.h"
#include "runtime/core/ShapeBinder.h"
#include "runtime/core/Validate.h"
#include "runtime/core/files/Files.h"
#include "runtime/core/files/PlanFile.h"
#include "runtime/cuda/jit/Headers.h"
#include "runtime/cuda/jit/Jit.h"

#include <utility>

namespace gradfuse {

struct Plan::Impl {
  explicit Impl(plan::PlanData valid) : data(std::move(valid)), binder(data) {
    for (const plan::TensorSpec &spec : data.tensors)
      signature.push_back(
          {.name = spec.name,
           .role = spec.role,
           .type = spec.type,
           .shape = plan::declaredShape(spec),
           .overwrites =
               spec.overwrites < 0 ? "" : data.tensors[spec.overwrites].name,
           .accumulates = spec.accumulates,
           .defaultsToOne = spec.defaultsToOne});
  }

  plan::PlanData data;
  plan::ShapeBinder binder; ///< With nothing bound.
  std::vector<TensorInfo> signature;
};

Plan detail::Access::wrapValid(plan::PlanData data) {
  return Plan(std::make_shared<const Plan::Impl>(std::move(data)));
}

Result<Plan> plan::makePlan(PlanData data) {
  return guarded([&]() -> Result<Plan> {
    if (const auto valid = validate(data); !valid)
      return makeError(ErrorCode::Internal, "the plan for @", data.name,
                       " is malformed: ", valid.error().message);
    if (data.headers.empty() && data.target != "cpu") {
      auto headers = jit::usedHeaders(data.kernels);
      GRADFUSE_TRY(headers);
      data.headers = *std::move(headers);
    }
    return detail::Access::wrapValid(std::move(data));
  });
}

const plan::PlanData &plan::dataOf(const Plan &plan) {
  return detail::Access::impl(plan)->data;
}

Result<Plan> Plan::fromBytes(std::string_view bytes) {
  return guarded([&]() -> Result<Plan> {
    auto data = plan::decode(bytes);
    GRADFUSE_TRY(data);
    if (const auto valid = plan::validate(*data); !valid)
      return about("the plan is malformed", valid.error());
    return detail::Access::wrapValid(*std::move(data));
  });
}

std::string Plan::toBytes() const { return plan::encode(impl->data); }

Result<Plan> Plan::load(const std::string &path) {
  return guarded([&]() -> Result<Plan> {
    const auto file = files::map(path);
    GRADFUSE_TRY(file);
    auto plan = fromBytes(file->bytes());
    if (!plan)
      return about(path, plan.error());
    return plan;
  });
}

Result<void> Plan::save(const std::string &path) const {
  return guarded([&] { return files::writeWhole(path, toBytes()); });
}

Result<Plan> Plan::withBinaries() const {
  return guarded([&]() -> Result<Plan> {
    if (target() == "cpu")
      return invalidArgument("only a plan for a GPU can carry cubins; one for "
                             "cpu never needs NVRTC");
    plan::PlanData data = impl->data;
    auto binaries = jit::compileAll(data.kernels, data.target, data.headers);
    GRADFUSE_TRY(binaries);
    for (size_t i = 0; i < data.kernels.size(); ++i)
      data.kernels[i].cubin = std::move((*binaries)[i].cubin);
    return detail::Access::wrapValid(std::move(data));
  });
}

const std::string &Plan::name() const { return impl->data.name; }
const std::string &Plan::target() const { return impl->data.target; }
const std::vector<TensorInfo> &Plan::signature() const {
  return impl->signature;
}

Result<std::vector<TensorInfo>>
Plan::signatureFor(const NamedTensors &inputs) const {
  return guarded([&]() -> Result<std::vector<TensorInfo>> {
    plan::ShapeBinder binder = impl->binder;
    GRADFUSE_TRY(binder.bindInputs(inputs));
    std::vector<TensorInfo> signature = impl->signature;
    for (size_t i = 0; i < signature.size(); ++i)
      signature[i].shape = binder.shapeOf(static_cast<int>(i));
    return signature;
  });
}

} // namespace gradfuse
