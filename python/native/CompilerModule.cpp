// gradfuse._compiler: all of the package that needs MLIR or LLVM.

#include "gradfuse/Compiler.h"
#include "gradfuse/Cpu.h"
#include "python/native/Binding.h"
#include "python/native/Graph.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace nb::literals;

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
  module.def(
      "compile",
      [](const std::string &target, const nb::bytes &source,
         const std::string &name, const std::vector<std::string> &wrt,
         const std::vector<std::string> &of,
         const std::vector<std::string> &withoutCotangent,
         const std::vector<std::string> &accumulate,
         const std::vector<std::string> &f32Gradients, const std::string &entry,
         bool strict, bool tf32, bool leastMemory) {
        const std::string text = toText(source);
        const nb::gil_scoped_release release;
        const CompileOptions options{.target = target,
                                     .entry = entry,
                                     .grad = !wrt.empty(),
                                     .wrt = wrt,
                                     .of = of,
                                     .accumulate = accumulate,
                                     .withoutCotangent = withoutCotangent,
                                     .strict = strict,
                                     .leastMemory = leastMemory,
                                     .tf32 = tf32,
                                     .f32Gradients = f32Gradients};
        return take(compileSource(text, options, name));
      },
      "target"_a, "source"_a, "name"_a, "wrt"_a, "of"_a, "without_cotangent"_a,
      "accumulate"_a, "f32_gradients"_a, "entry"_a, "strict"_a, "tf32"_a,
      "least_memory"_a);
  module.def("open_cpu",
             [](int threads) { return take(openCpu({.threads = threads})); });
}

} // namespace
} // namespace gradfuse::python

NB_MODULE(_compiler, module) {
  using namespace gradfuse::python;
  bindTracing(module);
  bindCompiling(module);
}
