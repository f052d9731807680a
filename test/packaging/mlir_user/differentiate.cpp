// differentiate FILE.mlir: another MLIR project, using the dialect and a stage.
#include "dialect/Ops.h"
#include "passes/Pipelines.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"

int main(int argc, char **argv) {
  if (argc != 2)
    return 1;
  mlir::MLIRContext context;
  context.loadDialect<mlir::gf::GfDialect>();
  auto module = mlir::parseSourceFile<mlir::ModuleOp>(argv[1], &context);
  mlir::PassManager manager(&context);
  mlir::gf::buildDifferentiatePipeline(manager);
  if (!module || failed(manager.run(*module)))
    return 1;
  module->print(llvm::outs());
  return 0;
}
