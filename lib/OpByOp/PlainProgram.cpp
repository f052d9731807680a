#include "lib/OpByOp/PlainProgram.h"

#include "passes/Pipelines.h"
#include "runtime/core/Errors.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace gradfuse {

int64_t BoundSizes::evaluate(const gf::Size &size) const {
  return size.evaluate<int64_t>(
      [&](gf::Symbol symbol) { return values.lookup(symbol.name); });
}

std::vector<int64_t> BoundSizes::getShape(Value tensor) const {
  std::vector<int64_t> shape;
  for (const gf::Size &size : gf::getSizes(tensor))
    shape.push_back(evaluate(size));
  return shape;
}

const Tensor *findTensor(const NamedTensors &tensors, std::string_view name) {
  const auto named = std::ranges::find(tensors, name, &NamedTensor::name);
  return named == tensors.end() ? nullptr : &named->tensor;
}

static LogicalResult differentiate(ModuleOp module,
                                   const CompileOptions &options) {
  gf::AppendBackwardPassOptions chosen;
  chosen.entry = options.entry;
  llvm::append_range(chosen.wrt, options.wrt);
  llvm::append_range(chosen.of, options.of);
  llvm::append_range(chosen.accumulate, options.accumulate);
  return gf::runPasses(module, [&](OpPassManager &manager) {
    gf::buildDifferentiatePipeline(manager, chosen);
  });
}

Result<PlainProgram> PlainProgram::load(const Source &source,
                                        const CompileOptions &options) {
  GRADFUSE_TRY(checkOptions(options));
  auto parsed = ParsedModule::parse(source.contents, source.name);
  GRADFUSE_TRY(parsed);
  PlainProgram program{*std::move(parsed)};

  ModuleOp module = program.parsed->module();
  if (failed(gf::prepare(module, options.entry)))
    return program.parsed->error();
  program.sources.emplace(module);
  FailureOr<gf::Entry> entry = gf::findEntry(module, options.entry);
  if (succeeded(entry) && options.grad && !entry->isDifferentiated()) {
    program.forward = module.clone();
    if (failed(program.parsed->markF32Gradients(options.f32Gradients)) ||
        failed(differentiate(module, options)))
      return program.parsed->error();
    entry = gf::findEntry(module, options.entry);
  }
  if (failed(entry) || failed(gf::decompose(module, options.entry)))
    return program.parsed->error();
  program.entry = *entry;
  return program;
}

Result<BoundSizes> PlainProgram::bind(const NamedTensors &inputs) const {
  BoundSizes bound;
  func::FuncOp func = entry.forward;
  for (const BlockArgument argument : func.getArguments()) {
    const std::string name = gf::getArgumentName(func, argument.getArgNumber());
    const Tensor *input = findTensor(inputs, name);
    if (!input)
      return invalidArgument("input '", name, "' is missing");
    for (auto [size, found] : llvm::zip(gf::getSizes(argument), input->shape))
      if (const std::optional<gf::Symbol> lone = size.getLoneSymbol();
          lone && !bound.values.contains(lone->name)) {
        bound.values[lone->name] =
            (found - size.getConstant()) / size.getTerms().front().factor;
        bound.symbols.push_back(*lone);
      }
  }
  return bound;
}

} // namespace gradfuse
