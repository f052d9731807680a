// gradfuse._compiler: all of the package that needs MLIR or LLVM.

#include "gradfuse/Compiler.h"
#include "gradfuse/Cpu.h"
#include "gradfuse/Safetensors.h"
#include "lib/OpByOp/FindNan.h"
#include "lib/OpByOp/Flops.h"
#include "python/native/Binding.h"
#include "python/native/Graph.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;

namespace gradfuse::python {
namespace {

void bindTracing(nb::module_ &module) {
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<const std::string &, const Origin &>())
      .def("add_argument",
           [](Graph &graph, const std::string &name, const std::string &type) {
             return take(graph.addArgument(name, type));
           })
      .def("add_op",
           [](Graph &graph, const std::string &name,
              const std::vector<size_t> &operands,
              const std::map<std::string, std::string> &attributes,
              const std::vector<ResultSpec> &results, const Origin &origin) {
             return take(
                 graph.addOp(name, operands, attributes, results, origin));
           })
      .def("add_rule", &Graph::addRule)
      .def("finish", &Graph::finish);
  module.def("describe_entry",
             [](const nb::bytes &source, const std::string &name,
                const std::string &entry) {
               return take(describeEntry(toText(source), name, entry));
             });
}

void bindCompiling(nb::module_ &module) {
  nb::class_<CompileOptions>(module, "Options")
      .def(nb::init<>())
      .def_rw("target", &CompileOptions::target)
      .def_rw("entry", &CompileOptions::entry)
      .def_rw("grad", &CompileOptions::grad)
      .def_rw("wrt", &CompileOptions::wrt)
      .def_rw("of", &CompileOptions::of)
      .def_rw("accumulate", &CompileOptions::accumulate)
      .def_rw("without_cotangent", &CompileOptions::withoutCotangent)
      .def_rw("f32_gradients", &CompileOptions::f32Gradients)
      .def_rw("strict", &CompileOptions::strict)
      .def_rw("tf32", &CompileOptions::tf32)
      .def_rw("least_memory", &CompileOptions::leastMemory);
  module.def("compile", [](const nb::bytes &source, const std::string &name,
                           const CompileOptions &options) {
    const std::string text = toText(source);
    const nb::gil_scoped_release release;
    return take(compileSource(text, options, name));
  });
  module.def("open_cpu",
             [](int threads) { return take(openCpu({.threads = threads})); });
}

/// From names to DLPack capsules.
NamedTensors viewAll(const nb::dict &capsules) {
  NamedTensors tensors;
  for (const auto [name, capsule] : capsules)
    tensors.push_back({nb::cast<std::string>(name), view(capsule)});
  return tensors;
}

void bindOpByOp(nb::module_ &module) {
  module.def("count_flops",
             [](const nb::bytes &source, const std::string &name,
                const CompileOptions &options,
                const std::map<std::string, std::vector<int64_t>> &shapes) {
               NamedTensors inputs;
               for (const auto &[input, shape] : shapes)
                 inputs.push_back({input, {.shape = shape}});
               const Flops flops =
                   take(countFlops({name, toText(source)}, options, inputs));
               return std::pair(flops.forward, flops.backward);
             });
  module.def("find_nan", [](const nb::bytes &source, const std::string &name,
                            const CompileOptions &options, const Device &cpu,
                            const nb::dict &inputs, const nb::dict &outputs) {
    const Source program{name, toText(source)};
    const NanSearch search{viewAll(inputs), viewAll(outputs)};
    const NanReport report = [&] {
      const nb::gil_scoped_release release;
      return take(findNan(program, options, cpu, search));
    }();
    std::vector<std::tuple<nb::str, nb::str, unsigned>> remarks;
    remarks.reserve(report.remarks.size());
    for (const auto &[text, file, line] : report.remarks)
      remarks.emplace_back(toUnicode(text), toUnicode(file), line);
    return std::pair(remarks, report.isOurs);
  });
  module.def("save_tensors",
             [](const std::string &path, const nb::dict &tensors) {
               take(saveSafetensors(path, viewAll(tensors)));
             });
}

} // namespace
} // namespace gradfuse::python

NB_MODULE(_compiler, module) {
  using namespace gradfuse::python;
  bindTracing(module);
  bindCompiling(module);
  bindOpByOp(module);
}
