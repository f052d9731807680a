#include "dialect/Graph/Origin.h"
#include "dialect/Graph/Signature.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"

#include "llvm/ADT/StringSet.h"

namespace mlir::gf {

#define GEN_PASS_DEF_NAMEPASS
#include "passes/Passes.h.inc"

static LogicalResult nameTensors(func::FuncOp func) {
  Builder builder(func.getContext());
  llvm::StringSet<> arguments;
  for (unsigned index : llvm::seq(func.getNumArguments())) {
    if (isSavedArgument(func, index))
      continue;
    std::string name = getArgumentName(func, index);
    if (!arguments.insert(name).second)
      return emitError(func.getLoc(), "two arguments of @")
             << func.getSymName() << " are named '" << name << "'";
  }
  setArgumentAttrs(func, kNameAttr, [&](unsigned index) {
    return isSavedArgument(func, index)
               ? nullptr
               : builder.getStringAttr(getArgumentName(func, index));
  });
  llvm::StringSet<> results;
  for (unsigned index : llvm::seq(func.getNumResults())) {
    if (isSavedResult(func, index))
      continue;
    std::string name = getResultName(func, index);
    if (!results.insert(name).second)
      return emitError(func.getLoc(), "two results of @")
             << func.getSymName() << " are named '" << name << "'";
  }
  setResultAttrs(func, kNameAttr, [&](unsigned index) {
    return isSavedResult(func, index)
               ? nullptr
               : builder.getStringAttr(getResultName(func, index));
  });
  return success();
}

static void numberOps(ModuleOp module) {
  int64_t last = 0;
  module.walk([&](Operation *op) {
    if (const OriginAttr origin = getOrigin(op))
      last = std::max(last, origin.getNumber());
  });
  module.walk<WalkOrder::PreOrder>([&](GraphOpInterface op) {
    if (!getOrigin(op))
      setOrigin(op, OriginAttr::get(op.getContext(),
                                    op->getName().stripDialect(), ++last));
  });
}

namespace {

struct NamePass : impl::NamePassBase<NamePass> {
  void runOnOperation() override {
    if (failed(enterPass(getOperation(), Form::Inlined, getArgument())))
      return signalPassFailure();
    for (auto func : getOperation().getOps<func::FuncOp>())
      if (failed(nameTensors(func)))
        return signalPassFailure();
    numberOps(getOperation());
  }
};

} // namespace
} // namespace mlir::gf
