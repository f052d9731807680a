// gradfuse._native. It knows DLPack and nothing of PyTorch.

#include "gradfuse/Compiler.h"
#include "gradfuse/Cpu.h"
#include "gradfuse/DLPack.h"
#include "python/native/Graph.h"
#include "python/native/Step.h"
#include "runtime/Access.h"
#include "runtime/Layout.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

namespace nb = nanobind;
using namespace nb::literals;

namespace gradfuse::python {
namespace {

struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename T>
T take(Result<T> &&result) {
  if (!result)
    throw Failure(result.error().message);
  if constexpr (!std::is_void_v<T>)
    return *std::move(result);
}

/// A view of a capsule's tensor. The capsule stays unconsumed, and its owner.
Tensor view(nb::handle capsule) {
  // A DLManagedTensor starts with its DLTensor.
  const auto *tensor = static_cast<const nb::dlpack::dltensor *>(
      PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (!tensor)
    throw nb::python_error();
  return take(fromDLPack(*tensor));
}

/// One call's link to the framework. `allocate(type, shape)` gives a tensor and
/// its capsule.
class Exchange {
public:
  Exchange(const nb::list &capsules, nb::handle allocate, uintptr_t stream,
           bool check)
      : allocate(allocate) {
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
};

/// For each tensor of `role`: its name, its type and each size as a factor and
/// a symbol, or -1.
auto describe(const Step &step, TensorRole role) {
  using Sizes = std::vector<std::pair<int64_t, int>>;
  std::vector<std::tuple<std::string, std::string_view, Sizes>> described;
  for (const plan::TensorSpec &spec : plan::dataOf(step.plan()).tensors) {
    if (spec.role != role)
      continue;
    Sizes sizes;
    for (const auto [factor, symbol] : spec.shape)
      sizes.emplace_back(factor, symbol);
    described.emplace_back(spec.name, toString(spec.type), sizes);
  }
  return described;
}

/// The words that forward saves, as a postfix expression of the symbols.
auto describeSavedWords(const Step &step) {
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
      ceilDiv(plan::savedBytes(plan::dataOf(step.plan())), 4);
  std::vector<std::pair<std::string_view, int64_t>> postfix;
  for (const auto [op, value] : words.tokens())
    postfix.emplace_back(kNames.at(op), value);
  return postfix;
}

std::string toText(const nb::bytes &bytes) {
  return {bytes.c_str(), bytes.size()};
}

void bindTracing(nb::module_ &module) {
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<const std::string &, const Origin &>())
      .def("add_argument",
           [](Graph &graph, const std::string &name, const std::string &type,
              const Shape &shape) {
             return take(graph.addArgument(name, type, shape));
           })
      .def("add_op",
           [](Graph &graph, const std::string &name,
              const std::vector<size_t> &operands,
              const std::map<std::string, std::string> &attributes,
              const std::vector<ResultSpec> &results, const Origin &origin) {
             return take(
                 graph.addOp(name, operands, attributes, results, origin));
           })
      .def("finish", &Graph::finish);
  module.def("describe_entry",
             [](const nb::bytes &source, const std::string &name,
                const std::string &entry) {
               return take(describeEntry(toText(source), name, entry));
             });
}

void bindDevice(nb::module_ &module) {
  nb::class_<Device>(module, "Device")
      .def_static("cuda",
                  [](int ordinal, const std::string &driver) {
                    return take(Device::cuda({ordinal, driver}));
                  })
      .def_static(
          "cpu",
          [](int threads) { return take(openCpu({.threads = threads})); })
      .def_prop_ro("target", &Device::target);
}

void bindStep(nb::module_ &module) {
  nb::enum_<TensorRole>(module, "Role")
      .value("INPUT", TensorRole::Input)
      .value("RESULT", TensorRole::Result)
      .value("COTANGENT", TensorRole::Cotangent)
      .value("GRADIENT", TensorRole::Gradient);
  nb::class_<Step>(module, "Step")
      .def_static(
          "compile",
          [](const Device &device, bool staged, const nb::bytes &source,
             const std::string &name, const std::vector<std::string> &wrt,
             const std::string &entry, bool strict, bool tf32,
             bool leastMemory) {
            const std::string text = toText(source);
            const nb::gil_scoped_release release;
            const CompileOptions options{.target = device.target(),
                                         .entry = entry,
                                         .grad = !wrt.empty(),
                                         .wrt = wrt,
                                         .strict = strict,
                                         .leastMemory = leastMemory,
                                         .tf32 = tf32};
            return take(Step::load(
                device, take(compileSource(text, options, name)), staged));
          },
          "device"_a, "staged"_a, "source"_a, "name"_a, "wrt"_a, "entry"_a,
          "strict"_a, "tf32"_a, "least_memory"_a)
      .def("describe", describe)
      .def_prop_ro("saved_words", describeSavedWords)
      .def_prop_ro("kept_inputs", &Step::keptInputs)
      .def("forward",
           [](const Step &step, const nb::list &capsules, nb::handle allocate,
              uintptr_t stream, bool check) {
             Exchange exchange(capsules, allocate, stream, check);
             take(step.forward(exchange.tensors, exchange.host));
             return exchange.outputs;
           })
      .def("backward", [](const Step &step, const nb::list &capsules,
                          const std::vector<int64_t> &rows, nb::handle allocate,
                          uintptr_t stream, bool check) {
        Exchange exchange(capsules, allocate, stream, check);
        take(step.backward(exchange.tensors, rows, exchange.host));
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
  bindTracing(module);
  bindDevice(module);
  bindStep(module);
}
