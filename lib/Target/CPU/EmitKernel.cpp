#include "lib/Target/CPU/EmitKernel.h"

#include "lib/Target/CPU/Templates.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::gf::native {

static int findOrAddKernel(plan::PlanData &data, StringRef title,
                           std::string bitcode) {
  const auto found =
      std::ranges::find(data.kernels, bitcode, &plan::Kernel::source);
  const auto number = static_cast<int>(found - data.kernels.begin());
  if (found == data.kernels.end())
    data.kernels.push_back(
        {llvm::formatv("gf{0}_{1}", number, title), std::move(bitcode)});
  return number;
}

FailureOr<std::vector<plan::Launch>> emitKernel(KernelOp kernel,
                                                const KernelContext &context,
                                                plan::PlanData &data) {
  if (auto gemm = dyn_cast<GemmOp>(kernel.getTemplate());
      gemm && gemm.getTileColumns() * gemm.getParts() != cpu::kStripColumns)
    return gemm.emitError()
           << "tile '" << gemm.getTile() << "' cannot run this GEMM on cpu";
  KernelModule module(kernel, context);
  plan::Launch launch =
      TypeSwitch<Operation *, plan::Launch>(kernel.getTemplate())
          .Case([&](RowsOp op) { return emitRows(op, module); })
          .Case([&](SegmentsOp op) { return emitSegments(op, module); })
          .Case([&](GemmOp op) { return emitGemm(op, module); })
          .Case([&](ChainOp op) { return emitChain(op, module); })
          .Case([&](SortOp op) { return emitSort(op, module); });
  if (Operation *op = module.unsupported)
    return op->emitOpError("has no CPU form from (")
           << op->getOperandTypes() << ") to (" << op->getResultTypes() << ")";

  launch.kernel = findOrAddKernel(data, kernel.getTitle(), module.getBitcode());
  launch.threads = 1;
  launch.arguments = std::move(module.arguments);
  launch.arguments[cpu::kFirstCheckWord] =
      plan::SizeExpr(std::ssize(data.checks));
  for (Operation *report : module.reports)
    data.checks.push_back(cast<ReportOp>(report).getMessage().str());
  const plan::LaunchInfo traffic = countScalarTraffic(kernel, context);
  launch.info.bytesRead = launch.info.bytesRead + traffic.bytesRead;
  launch.info.bytesWritten = launch.info.bytesWritten + traffic.bytesWritten;
  return std::vector{std::move(launch)};
}

} // namespace mlir::gf::native
