#include "tools/cli/Reference.h"

#include "dialect/Signature.h"
#include "passes/Passes.h"
#include "runtime/Errors.h"

#include "mlir/IR/TypeUtilities.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace gradfuse::cli {
namespace {

LogicalResult differentiate(ModuleOp module, const CompileOptions &options) {
  gf::DifferentiatePassOptions chosen;
  chosen.entry = options.entry;
  llvm::append_range(chosen.wrt, options.wrt);
  llvm::append_range(chosen.of, options.of);
  llvm::append_range(chosen.accumulate, options.accumulate);
  PassManager manager(module.getContext());
  manager.addPass(gf::createDifferentiatePass(chosen));
  return manager.run(module);
}

} // namespace

Result<Reference> Reference::load(const Source &source,
                                  const CompileOptions &options) {
  GRADFUSE_TRY(checkOptions(options));
  auto parsed = Program::parse(source.contents, source.name);
  GRADFUSE_TRY(parsed);
  Reference reference;
  reference.program = std::move(*parsed);
  reference.entry = options.entry;

  ModuleOp module = reference.program->module();
  FailureOr<gf::Entry> entry = gf::findEntry(module, options.entry);
  if (succeeded(entry) && options.grad && !entry->backward) {
    if (failed(differentiate(module, options)))
      return reference.program->error();
    entry = gf::findEntry(module, options.entry);
  }
  if (failed(entry))
    return reference.program->error();

  for (func::FuncOp func : {entry->forward, entry->backward})
    for (unsigned i = 0; func && i < func.getNumArguments(); ++i) {
      std::string name = gf::getArgumentName(func, i);
      if (!gf::isSavedArgument(func, i) &&
          !llvm::is_contained(reference.names, name))
        reference.names.push_back(name);
    }
  return reference;
}

DType Reference::coarsestType() const {
  DType coarsest = DType::F32;
  program->module().walk([&](Operation *op) {
    for (Type type : op->getOperandTypes()) {
      Type element = getElementTypeOrSelf(type);
      if (element.isBF16() || (element.isF16() && coarsest == DType::F32))
        coarsest = gf::getDType(element);
    }
  });
  return coarsest;
}

Result<gf::HostTensors> Reference::run(const gf::HostTensors &inputs,
                                       bool f64) const {
  auto outputs =
      gf::interpret(program->module(), inputs, {.entry = entry, .f64 = f64});
  if (outputs)
    return std::move(*outputs);
  std::string message = llvm::toString(outputs.takeError());
  Error diagnosed = program->error();
  return diagnosed.message.empty() ? invalidArgument(message) : diagnosed;
}

gf::HostTensors unpack(const NamedTensors &tensors) {
  gf::HostTensors unpacked;
  for (const auto &[name, tensor] : tensors)
    unpacked[name] = gf::HostTensor::fromBytes(
        tensor.type, {tensor.shape.begin(), tensor.shape.end()}, tensor.data);
  return unpacked;
}

Result<NamedTensors> pack(const gf::HostTensors &tensors) {
  NamedTensors packed;
  for (const auto &[name, values] : tensors) {
    auto tensor = hostTensor(values.dtype, values.shape);
    GRADFUSE_TRY(tensor);
    llvm::copy(values.toBytes(), static_cast<std::byte *>(tensor->data));
    packed.push_back({name, *tensor});
  }
  return packed;
}

} // namespace gradfuse::cli
