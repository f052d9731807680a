#include "lib/Target/CUDA/EmitKernel.h"

#include "lib/Target/CUDA/Reducers.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gf {

using gradfuse::cuda::KernelTemplate;
using gradfuse::cuda::Parameter;

static FailureOr<std::vector<KernelStage>>
emitStages(Operation *kernelTemplate, BlockPrinter &printer,
           const CudaContext &context, bool lean) {
  using Stages = std::vector<KernelStage>;
  const auto alone = [](FailureOr<KernelStage> stage) -> FailureOr<Stages> {
    if (failed(stage))
      return failure();
    return Stages{std::move(*stage)};
  };
  return TypeSwitch<Operation *, FailureOr<Stages>>(kernelTemplate)
      .Case([&](RowsOp op) { return Stages{emitRows(op, printer, context)}; })
      .Case([&](SegmentsOp op) {
        return Stages{emitSegments(op, printer, context)};
      })
      .Case([&](SortOp op) { return emitSort(op, printer, context); })
      .Case([&](GemmOp op) {
        return alone(emitGemm(op, printer, context, lean));
      })
      .Case([&](ChainOp op) {
        return alone(emitChain(op, printer, context, lean));
      });
}

/// Names the tensors that the `Body` loads or stores, and lists them.
static std::vector<Parameter> nameTensors(KernelOp kernel,
                                          const CudaContext &context,
                                          BlockPrinter &printer) {
  const auto outputs =
      ArrayRef(context.views).drop_front(kernel.getNumOperands());
  std::vector<Parameter> fields;
  for (BlockArgument tensor : kernel.getBody()->getArguments()) {
    if (llvm::none_of(tensor.getUsers(), llvm::IsaPred<LoadOp, StoreOp>))
      continue;
    const plan::View &view = context.getView(tensor);
    const bool isInput = tensor.getArgNumber() < kernel.getNumOperands();
    const bool isWritten = llvm::any_of(outputs, [&](const plan::View &output) {
      return output.buffer == view.buffer;
    });
    const std::string name =
        (isInput ? "in" : "out") + std::to_string(fields.size());
    printer.setName(tensor, name);
    fields.push_back(
        {((isWritten ? "" : "const ") + getStoredTypeName(tensor) + " *").str(),
         name, view});
  }
  return fields;
}

static std::string declare(const Parameter &parameter) {
  const bool isPointer = parameter.type.ends_with('*');
  return parameter.type + (isPointer ? "" : " ") + parameter.name;
}

/// The source up to the entry's name, and the rest.
static std::pair<std::string, std::string>
printSource(KernelOp kernel, const KernelTemplate &kernelTemplate,
            ArrayRef<Parameter> fields, StringRef methods) {
  std::string head;
  llvm::raw_string_ostream out(head);
  for (const StringRef header :
       {StringRef("common/access.cuh"), StringRef("common/reducers.cuh"),
        StringRef("common/status.cuh"), StringRef(kernelTemplate.header)})
    out << "#include \"" << header << "\"\n";
  out << "\n"
      << printCombiners(kernel) << kernelTemplate.declarations
      << "\nstruct Body {\n";
  for (const Parameter &field : fields)
    out << "  " << declare(field) << ";\n";
  out << "\n";
  for (const StringRef line : llvm::split(methods.rtrim(), '\n'))
    out << "  " << line << "\n";
  out << "};\n\nextern \"C\" __global__ void __launch_bounds__("
      << kernelTemplate.threads << ", " << kernelTemplate.blocksPerSm << ")\n";

  SmallVector<std::string> parameters, names;
  for (const Parameter &parameter : kernelTemplate.parameters)
    parameters.push_back(declare(parameter));
  for (const Parameter &field : fields) {
    parameters.push_back(declare(field));
    names.push_back(field.name);
  }
  return {head, "(\n    " + llvm::join(parameters, ",\n    ") +
                    ") {\n  const Body body{" + llvm::join(names, ", ") +
                    "};\n  " + kernelTemplate.call + "\n}\n"};
}

static int findOrAddKernel(plan::PlanData &data, const std::string &title,
                           const std::string &head, const std::string &tail) {
  for (auto [number, kernel] : llvm::enumerate(data.kernels))
    if (kernel.source.size() ==
            head.size() + kernel.name.size() + tail.size() &&
        kernel.source.starts_with(head) && kernel.source.ends_with(tail))
      return static_cast<int>(number);
  const int number = static_cast<int>(data.kernels.size());
  const std::string name = llvm::formatv("gf{0}_{1}", number, title);
  data.kernels.push_back({name, head + name + tail});
  return number;
}

/// Prints the kernel again, with the fields and checks that `first` has found.
static std::string printLeanSource(KernelOp kernel, const CudaContext &context,
                                   const BlockPrinter &first,
                                   ArrayRef<Parameter> fields,
                                   const std::string &name) {
  std::string methods;
  llvm::raw_string_ostream stream(methods);
  BlockPrinter printer(stream);
  printer.sizes = first.sizes;
  printer.checks = first.checks;
  nameTensors(kernel, context, printer);
  const FailureOr<std::vector<KernelStage>> stages =
      emitStages(kernel.getTemplate(), printer, context, /*lean=*/true);
  auto [head, tail] =
      printSource(kernel, stages->front().kernelTemplate, fields, methods);
  return head + name + tail;
}

FailureOr<std::vector<plan::Launch>>
emitKernel(KernelOp kernel, const CudaContext &context, plan::PlanData &data) {
  std::string methods;
  llvm::raw_string_ostream stream(methods);
  BlockPrinter printer(stream);
  std::vector<Parameter> fields = nameTensors(kernel, context, printer);
  FailureOr<std::vector<KernelStage>> stages =
      emitStages(kernel.getTemplate(), printer, context, /*lean=*/false);
  if (failed(stages))
    return failure();
  if (Operation *op = printer.unsupported)
    return op->emitOpError("has no CUDA form from (")
           << op->getOperandTypes() << ") to (" << op->getResultTypes() << ")";

  for (const SizeAttr size : printer.sizes.getArrayRef())
    fields.push_back(
        {"long long", printer.printSize(size), context.toExpr(size.getSize())});
  if (!printer.checks.empty()) {
    fields.push_back({"gf::Status", "status", plan::StatusArgument{}});
    fields.push_back(
        {"long long", "firstCheck",
         plan::SizeExpr(static_cast<int64_t>(data.checks.size()))});
    for (ReportOp check : printer.checks)
      data.checks.emplace_back(check.getMessage());
  }

  const plan::LaunchInfo traffic = countScalarTraffic(kernel, context);
  std::vector<plan::Launch> launches;
  for (const KernelStage &stage : *stages) {
    const KernelTemplate &kernelTemplate = stage.kernelTemplate;
    auto [head, tail] = printSource(kernel, kernelTemplate, fields, methods);
    plan::Launch &launch = launches.emplace_back(plan::Launch{
        .kernel = findOrAddKernel(data, kernel.getTitle().str() + stage.suffix,
                                  head, tail),
        .blocks = kernelTemplate.blocks,
        .threads = kernelTemplate.threads,
        .sharedBytes = kernelTemplate.sharedBytes,
        .persistentBlocksPerSm =
            kernelTemplate.persistent ? kernelTemplate.blocksPerSm : 0,
        .clusterBlocks = kernelTemplate.clusterBlocks,
        .dependent = kernelTemplate.dependent,
        .info = stage.cost});
    if (plan::Kernel &code = data.kernels[launch.kernel]; stage.hasLeanForm)
      code.leanSource =
          printLeanSource(kernel, context, printer, fields, code.name);
    for (const Parameter &parameter :
         llvm::concat<const Parameter>(kernelTemplate.parameters, fields))
      launch.arguments.push_back(parameter.argument);
    plan::LaunchInfo &info = launch.info;
    if (stage.runsBody) {
      info.bytesRead = info.bytesRead + traffic.bytesRead;
      info.bytesWritten = info.bytesWritten + traffic.bytesWritten;
    }
  }
  return launches;
}

} // namespace mlir::gf
