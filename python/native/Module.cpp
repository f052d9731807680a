// gradfuse._native, which runs plans. It knows DLPack, and nothing of PyTorch
// or MLIR.

#include "python/native/Binding.h"
#include "python/native/Operator.h"
#include "runtime/core/Access.h"
#include "runtime/core/Enqueue.h"
#include "runtime/core/Layout.h"
#include "runtime/core/Schedule.h"
#include "runtime/core/files/PlanFile.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <set>

namespace nb = nanobind;

namespace gradfuse::python {
namespace {

/// Makes each launch a range of the framework's profiler. `annotate(name)`
/// gives a context manager. It is made and destroyed under the GIL.
class Annotator final : public runtime::LaunchObserver {
public:
  explicit Annotator(nb::handle annotate) : annotate(annotate) {}

  Result<void> before(std::string_view kernel, Stream) override {
    return callPython([&] {
      range = annotate(kernel);
      range.attr("__enter__")();
    });
  }

  Result<void> after(Stream) override {
    return callPython(
        [&] { range.attr("__exit__")(nb::none(), nb::none(), nb::none()); });
  }

private:
  static Result<void> callPython(const auto &call) {
    const nb::gil_scoped_acquire acquire;
    try {
      call();
      return {};
    } catch (const nb::python_error &error) {
      return makeError(ErrorCode::Internal, error.what());
    }
  }

  nb::handle annotate;
  nb::object range;
};

/// What a call takes from the framework: `allocate(type, shape)`, which gives a
/// tensor and its capsule; the stream; `Host::check`; and an `Annotator`'s
/// function, while a profiler runs.
using Framework =
    std::tuple<nb::handle, uintptr_t, bool, std::optional<nb::handle>>;

/// One call's link to the framework.
class Exchange {
public:
  Exchange(const nb::list &capsules, const Framework &framework)
      : allocate(std::get<0>(framework)) {
    const auto &[_, stream, check, annotate] = framework;
    if (annotate)
      annotator.emplace(*annotate);
    tensors.reserve(capsules.size());
    for (const nb::handle capsule : capsules)
      tensors.push_back(view(capsule));
    host = {.output =
                [this](DType type, const Dims &shape) {
                  return make(type, shape, outputs);
                },
            .scratch =
                [this](DType type, const Dims &shape) {
                  return make(type, shape, scratch);
                },
            .detached =
                [](const std::function<void()> &work) {
                  const nb::gil_scoped_release release;
                  work();
                },
            .stream = reinterpret_cast<Stream>(stream),
            .check = check};
  }

  std::vector<Tensor> tensors;
  Host host;
  nb::list outputs;

private:
  Tensor make(DType type, const Dims &shape, nb::list &owners) {
    nb::list sizes;
    for (const int64_t size : shape)
      sizes.append(size);
    const nb::object made = allocate(toString(type), sizes);
    owners.append(made[0]);
    return view(nb::object(made[1]));
  }

  nb::handle allocate;
  nb::list scratch;
  std::optional<Annotator> annotator;
};

/// For each tensor of `role`: its name, its type and each size as a sum of
/// terms, of which each is a factor and the symbols that it multiplies.
auto describe(const Plan &plan, TensorRole role) {
  using Terms = std::vector<std::pair<int64_t, std::vector<int>>>;
  using Sizes = std::vector<Terms>;
  std::vector<std::tuple<std::string, std::string_view, Sizes>> described;
  for (const plan::TensorSpec &spec : plan::dataOf(plan).tensors) {
    if (spec.role != role)
      continue;
    Sizes sizes;
    for (const plan::Dim &dim : spec.shape) {
      Terms &terms = sizes.emplace_back();
      for (const auto &[factor, symbols] : dim.terms)
        terms.emplace_back(factor, symbols);
    }
    described.emplace_back(spec.name, toString(spec.type), sizes);
  }
  return described;
}

/// The names of each cotangent and gradient that one launch reads and feeds.
auto describeFlow(const Plan &plan) {
  const plan::PlanData &data = plan::dataOf(plan);
  const runtime::Schedule schedule(data);
  std::set<std::pair<std::string, std::string>> flow;
  for (const auto &use : schedule.backward)
    for (const int buffer : use.launch->reads)
      if (const int read = data.buffers[buffer].tensor;
          read >= 0 && data.tensors[read].role == TensorRole::Cotangent)
        for (const int fed : use.launch->feeds)
          flow.emplace(data.tensors[read].name, data.tensors[fed].name);
  return flow;
}

/// The words that forward saves, as a postfix expression of the symbols.
auto describeSavedWords(const Operator &callee) {
  using Op = plan::SizeExpr::Op;
  static const std::map<Op, std::string_view> kNames = {
      {Op::Constant, "constant"},
      {Op::Symbol, "symbol"},
      {Op::Add, "add"},
      {Op::Mul, "mul"},
      {Op::CeilDiv, "ceil_div"},
      {Op::Min, "min"},
      {Op::Max, "max"}};
  const plan::SizeExpr words =
      ceilDiv(plan::savedBytes(plan::dataOf(callee.plan())), 4);
  std::vector<std::pair<std::string_view, int64_t>> postfix;
  for (const auto [op, value] : words.tokens())
    postfix.emplace_back(kNames.at(op), value);
  return postfix;
}

/// From each element type's name in the IR to its name in PyTorch.
auto describeElementTypes() {
  std::vector<std::pair<std::string_view, std::string_view>> names;
  for (const DTypeInfo &row : allDTypes())
    names.emplace_back(row.name, row.torchName);
  return names;
}

void bindDevice(nb::module_ &module) {
  nb::class_<Device>(module, "Device")
      .def_static("cuda",
                  [](int ordinal, const std::string &driver) {
                    return take(Device::cuda({ordinal, driver}));
                  })
      .def_prop_ro("target", &Device::target)
      .def("poll", [](const Device &device) { take(device.poll()); });
}

void bindPlan(nb::module_ &module) {
  nb::enum_<TensorRole>(module, "Role")
      .value("INPUT", TensorRole::Input)
      .value("RESULT", TensorRole::Result)
      .value("COTANGENT", TensorRole::Cotangent)
      .value("GRADIENT", TensorRole::Gradient);
  nb::class_<Plan>(module, "Plan")
      .def_static("starts",
                  [](const nb::bytes &bytes) {
                    return plan::looksLikePlan(toText(bytes));
                  })
      .def_static("from_bytes",
                  [](const nb::bytes &bytes) {
                    return take(Plan::fromBytes(toText(bytes)));
                  })
      .def("to_bytes",
           [](const Plan &plan) {
             const std::string bytes = plan.toBytes();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def_prop_ro("name",
                   [](const Plan &plan) { return toUnicode(plan.name()); })
      .def("describe", describe)
      .def("describe_flow", describeFlow);
}

void bindSegments(nb::module_ &module) {
  nb::class_<Slots>(module, "Slots")
      .def_ro("first_gradient", &Slots::firstGradient)
      .def_ro("first_cotangent", &Slots::firstCotangent);
  nb::class_<Segment>(module, "Segment")
      .def_ro("takes", &Segment::takes)
      .def_ro("makes", &Segment::makes)
      .def_ro("ends", &Segment::ends)
      .def_ro("bytes", &Segment::bytes);
}

void bindOperator(nb::module_ &module) {
  nb::class_<Operator>(module, "Operator")
      .def_static("load",
                  [](const Device &device, const Plan &plan, bool staged,
                     bool mayAccumulate) {
                    const nb::gil_scoped_release release;
                    return take(
                        Operator::load(device, plan, staged, mayAccumulate));
                  })
      .def_prop_ro("saved_words", describeSavedWords)
      .def_prop_ro("kept_inputs", &Operator::keptInputs)
      .def_prop_ro("slots", &Operator::slots)
      .def("has_forward_of",
           [](const Operator &callee, const Operator &other) {
             return haveSameForward(plan::dataOf(callee.plan()),
                                    plan::dataOf(other.plan()));
           })
      .def("count_saved_words",
           [](const Operator &callee, const std::vector<int64_t> &sizes) {
             return take(callee.countSavedWords(sizes));
           })
      .def("explain",
           [](const Operator &callee, const std::vector<int64_t> &sizes) {
             return toUnicode(take(explain(plan::dataOf(callee.plan()),
                                           take(callee.findCosts(sizes)))));
           })
      .def("count_flops",
           [](const Operator &callee, const std::vector<int64_t> &sizes) {
             std::pair<int64_t, int64_t> flops;
             const Costs costs = take(callee.findCosts(sizes));
             for (const IssuedLaunch &issued : costs.launches)
               (issued.backward ? flops.second : flops.first) +=
                   issued.matmulFlops;
             return flops;
           })
      .def("cut",
           [](const Operator &callee, const std::vector<int64_t> &sizes,
              int64_t leastBytes) {
             return take(callee.cut(sizes, leastBytes));
           })
      .def("run_segment",
           [](const Operator &callee, const Segment &segment,
              const nb::list &capsules, const std::vector<int64_t> &sizes,
              const Framework &framework) {
             Exchange exchange(capsules, framework);
             take(callee.runSegment(segment, exchange.tensors, sizes,
                                    exchange.host));
             return exchange.outputs;
           })
      .def("forward",
           [](const Operator &callee, const nb::list &capsules, bool split,
              const Framework &framework) {
             Exchange exchange(capsules, framework);
             take(callee.forward(exchange.tensors, split, exchange.host));
             return exchange.outputs;
           })
      .def("backward",
           [](const Operator &callee, const nb::list &capsules,
              const std::vector<int64_t> &sizes, const Framework &framework) {
             Exchange exchange(capsules, framework);
             take(callee.backward(exchange.tensors, sizes, exchange.host));
             return exchange.outputs;
           });
}

} // namespace
} // namespace gradfuse::python

NB_MODULE(_native, module) {
  using namespace gradfuse::python;
  // PyTorch's own registries hold some of our objects until the process ends.
  nb::set_leak_warnings(false);
  const nb::exception<Failure> error(module, "Error", PyExc_RuntimeError);
  error.attr("__doc__") = "A program, an argument or its data was refused.";
  module.def("describe_element_types", describeElementTypes);
  bindDevice(module);
  bindPlan(module);
  bindSegments(module);
  bindOperator(module);
}
