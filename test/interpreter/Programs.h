// Loads the small programs under Inputs/ and ../ops/.
#pragma once

#include "dialect/Graph/Signature.h"
#include "dialect/Ops.h"
#include "lib/Interpreter/Interpreter.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "passes/Pipelines.h"
#include "llvm/Support/MemoryBuffer.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <map>

namespace mlir::gf::test {

inline MLIRContext *getContext() {
  static MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<GfDialect>();
  return &context;
}

inline std::string readInput(const std::string &name) {
  auto buffer = llvm::MemoryBuffer::getFile("Inputs/" + name);
  EXPECT_TRUE(buffer) << name << " is not there; run from test/interpreter";
  return buffer ? (*buffer)->getBuffer().str() : "";
}

/// The ops that have a test file of their own, and that file's text.
inline std::map<std::string, std::string> readOpTests() {
  std::map<std::string, std::string> tests;
  for (const auto &file : std::filesystem::directory_iterator("../ops"))
    if (file.path().extension() == ".mlir")
      tests[file.path().stem()] = readInput("../" + file.path().string());
  return tests;
}

inline OwningOpRef<ModuleOp> parse(StringRef source) {
  OwningOpRef<ModuleOp> module =
      parseSourceString<ModuleOp>(source, getContext());
  if (module)
    nameArgumentsFromSource(*module, source);
  return module;
}

inline LogicalResult
differentiate(ModuleOp module, const AppendBackwardPassOptions &options = {}) {
  PassManager manager(module.getContext());
  buildDifferentiatePipeline(manager, options);
  return manager.run(module);
}

/// Zeros of `value`'s type, with `rows` in place of a `?`.
inline HostTensor makeTensor(Value value, int64_t rows) {
  HostTensor tensor{
      getDType(getElementType(value)), getTensorType(value).getShape(), {}};
  llvm::replace(tensor.shape, ShapedType::kDynamic, rows);
  tensor.elements.resize(llvm::product_of(tensor.shape));
  return tensor;
}

} // namespace mlir::gf::test
