#include "dialect/Graph/Indices.h"
#include "dialect/Graph/Signature.h"
#include "passes/Limits.h"
#include "passes/Passes.h"
#include "passes/Support/OpProperties.h"

#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Transforms/Inliner.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::gf {

#define GEN_PASS_DEF_INLINEPASS
#include "passes/Passes.h.inc"

/// Whether `func` is one block of our ops and calls, over tensors that they
/// take.
static LogicalResult checkFunction(func::FuncOp func) {
  if (!func.getBody().hasOneBlock())
    return emitError(func.getLoc(), "expected @")
           << func.getSymName() << " to have a body of one block";
  for (auto [index, type] : llvm::enumerate(func.getArgumentTypes()))
    if (!isSupportedTensor(type))
      return emitError(func.getLoc(), "expected argument '")
             << getArgumentName(func, index) << "' to be a tensor of "
             << listElementTypes() << ", found " << type;
  const WalkResult walked = func.getBody().walk<WalkOrder::PreOrder>(
      [&](Operation *op) -> WalkResult {
        const bool isCall = isa<func::CallOp>(op) && op->getParentOp() == func;
        if (!isCall && !canStandInGraph(op))
          return emitError(op->getLoc(), "expected a gf op, found '")
                 << op->getName() << "'";
        return isa<KernelOp>(op) ? WalkResult::skip() : WalkResult::advance();
      });
  return failure(walked.wasInterrupted());
}

namespace {

/// Drives MLIR's inlining, with limits, and with a gf.custom_vjp for each call
/// of a function that has a rule.
class CallExpander {
public:
  explicit CallExpander(ModuleOp module);

  LogicalResult expandAll(func::FuncOp func) {
    active = {func};
    return expandAll(func.front());
  }

private:
  LogicalResult expandAll(Block &block);
  LogicalResult inlineBody(func::CallOp call, func::FuncOp callee);
  LogicalResult wrapWithRule(func::CallOp call, func::FuncOp callee);
  LogicalResult checkLimits(func::FuncOp callee);

  SymbolTable symbols;
  InlinerInterface interface;
  DenseMap<Operation *, func::FuncOp> rules;
  SmallPtrSet<Operation *, 8> active;
  size_t copiedOps = 0, copiedOperands = 0;
  bool isWithinRule = false;
};

} // namespace

CallExpander::CallExpander(ModuleOp module)
    : symbols(module), interface(module.getContext()) {
  // The dialect lets no inliner touch a function that still has its rule.
  for (auto func : module.getOps<func::FuncOp>())
    if (auto rule =
            cast_if_present<FlatSymbolRefAttr>(func->removeAttr(kVjpAttr)))
      rules[func] = symbols.lookup<func::FuncOp>(rule.getValue());
}

LogicalResult CallExpander::expandAll(Block &block) {
  for (auto call : llvm::to_vector(block.getOps<func::CallOp>())) {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    // Nothing within a rule is differentiated, so it may call its own function.
    if (failed(rules.contains(callee) && !isWithinRule
                   ? wrapWithRule(call, callee)
                   : inlineBody(call, callee)))
      return failure();
  }
  return success();
}

LogicalResult CallExpander::checkLimits(func::FuncOp callee) {
  if (active.size() > gradfuse::kMaxNesting)
    return emitError(callee.getLoc(), "calls nest deeper than the limit of ")
           << gradfuse::kMaxNesting;
  callee.getBody().walk([&](Operation *op) {
    ++copiedOps;
    copiedOperands += op->getNumOperands();
  });
  if (copiedOps > gradfuse::kMaxOps)
    return emitError(callee.getLoc(), "calls expand past the limit of ")
           << gradfuse::kMaxOps << " ops";
  if (copiedOperands > gradfuse::kMaxOperands)
    return emitError(callee.getLoc(), "calls expand past the limit of ")
           << gradfuse::kMaxOperands << " operands";
  return success();
}

LogicalResult CallExpander::inlineBody(func::CallOp call, func::FuncOp callee) {
  const Location site = call.getLoc();
  if (active.contains(callee))
    return emitError(site, "@")
           << callee.getSymName()
           << " calls itself, and a graph cannot be recursive";
  if (failed(checkLimits(callee)) || failed(checkFunction(callee)))
    return failure();

  // MLIR splits the block that it inlines into, which takes time for each op
  // there. So it gets an empty one.
  OwningOpRef<func::FuncOp> scratch = func::FuncOp::create(
      site, "scratch", FunctionType::get(call.getContext(), {}, {}));
  Block *copy = scratch->addEntryBlock();
  if (failed(inlineRegion(interface, InlinerConfig().getCloneCallback(),
                          &callee.getBody(), copy, copy->end(),
                          call.getOperands(), call.getResults(), site)))
    return emitError(site, "cannot inline @") << callee.getSymName();
  active.insert(callee);
  const LogicalResult expanded = expandAll(*copy);
  active.erase(callee);
  call->getBlock()->getOperations().splice(call->getIterator(),
                                           copy->getOperations());
  call.erase();
  return expanded;
}

LogicalResult CallExpander::wrapWithRule(func::CallOp call,
                                         func::FuncOp callee) {
  const Location site = call.getLoc();
  OpBuilder builder(call);
  auto custom = CustomVjpOp::create(builder, site, call.getResultTypes(),
                                    call.getOperands());
  call.replaceAllUsesWith(custom);
  call.erase();
  const llvm::SaveAndRestore within(isWithinRule, true);
  for (auto [region, func] :
       {std::pair(&custom.getForward(), callee),
        std::pair(&custom.getBackward(), rules.at(callee))}) {
    Block *block = builder.createBlock(
        region, {}, func.getArgumentTypes(),
        SmallVector<Location>(func.getNumArguments(), site));
    CustomReturnOp::create(
        builder, site,
        func::CallOp::create(builder, site, func, block->getArguments())
            .getResults());
    if (failed(expandAll(*block)))
      return failure();
  }
  return success();
}

static LogicalResult inlineEntries(ModuleOp module, StringRef entry) {
  SmallVector<Entry> entries = getEntries(module);
  if (!entry.empty() || entries.empty()) {
    std::optional<Entry> chosen = findEntry(module, entry);
    if (!chosen)
      return failure();
    entries = {*chosen};
  }
  SetVector<func::FuncOp> roots;
  for (const Entry &each : entries) {
    roots.insert(each.forward);
    if (each.backward)
      roots.insert(each.backward);
  }
  for (func::FuncOp func : roots)
    if (func->hasAttr(kVjpAttr))
      return emitError(func.getLoc(), "expected @")
             << func.getSymName()
             << ", which has a gf.vjp, to be private: a rule applies to calls";

  CallExpander expander(module);
  for (func::FuncOp func : roots)
    if (failed(checkFunction(func)) || failed(expander.expandAll(func)))
      return failure();
  for (auto func : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (!roots.contains(func))
      func.erase();
  const WalkResult walked = module.walk(
      [](Operation *op) -> WalkResult { return verifyPlanOperands(op); });
  return failure(walked.wasInterrupted());
}

namespace {

struct InlinePass : impl::InlinePassBase<InlinePass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    func::registerInlinerExtension(registry);
  }

  void runOnOperation() override {
    if (failed(inlineEntries(getOperation(), entry)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
