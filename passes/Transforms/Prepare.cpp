#include "dialect/Graph/Indices.h"
#include "dialect/Graph/Signature.h"
#include "dialect/Kernel/KernelOps.h"
#include "dialect/Kernel/KernelRules.h"
#include "mlir/IR/IRMapping.h"
#include "passes/Limits.h"
#include "passes/Passes.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::gf {

#define GEN_PASS_DEF_PREPAREPASS
#include "passes/Passes.h.inc"

static bool isSupportedType(Type type) {
  if (!hasSupportedShape(type))
    return false;
  Type element = cast<RankedTensorType>(type).getElementType();
  return element.isF32() || element.isBF16() || element.isF16() ||
         element.isSignlessInteger(64) || element.isSignlessInteger(32) ||
         element.isSignlessInteger(1);
}

static LogicalResult checkOps(Block &block) {
  for (Operation &op : block) {
    bool isFuncOp = isa<func::CallOp, func::ReturnOp>(op) &&
                    isa<func::FuncOp>(block.getParentOp());
    if (!isFuncOp && !isa_and_present<GfDialect>(op.getDialect()))
      return emitError(op.getLoc(), "expected a gf op, found '")
             << op.getName() << "'";
    const bool endsLoop = isa<YieldOp>(op) && isa<ChunksOp>(op.getParentOp());
    if (isKernelLevel(&op) && !endsLoop && failed(checkKernelRules(&op)))
      return failure();
    if (isa<CustomVjpOp, ChunksOp>(op))
      for (Region &region : op.getRegions())
        if (failed(checkOps(region.front())))
          return failure();
  }
  return success();
}

/// Whether `func` is one block of gf ops and calls, over tensors that they
/// take.
static LogicalResult checkFunction(func::FuncOp func) {
  if (!func.getBody().hasOneBlock())
    return emitError(func.getLoc(), "expected @")
           << func.getSymName() << " to have a body of one block";
  for (auto [index, type] : llvm::enumerate(func.getArgumentTypes()))
    if (!isSupportedType(type))
      return emitError(func.getLoc(), "expected argument '")
             << getArgumentName(func, index)
             << "' to be a tensor of f32, bf16, f16, i64, i32 or i1, dynamic "
                "in its first axis at most, found "
             << type;
  return checkOps(func.front());
}

namespace {

/// Copies callees into their callers, leaving the callees as they are.
class Inliner {
public:
  explicit Inliner(ModuleOp module) : symbols(module) {}

  /// Builds what `call` stands for, and returns its results.
  FailureOr<SmallVector<Value>> expand(OpBuilder &builder, func::CallOp call) {
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    auto rule = callee->getAttrOfType<FlatSymbolRefAttr>(kVjpAttr);
    // Nothing within a rule is differentiated, so it may call its own function.
    if (!rule || isWithinRule)
      return copyBody(builder, callee, call.getOperands(), call.getLoc());

    auto custom = CustomVjpOp::create(
        builder, call.getLoc(), call.getResultTypes(), call.getOperands());
    isWithinRule = true;
    bool filled = succeeded(fill(custom.getForward(), callee, call.getLoc())) &&
                  succeeded(fill(custom.getBackward(),
                                 symbols.lookup<func::FuncOp>(rule.getValue()),
                                 call.getLoc()));
    isWithinRule = false;
    if (!filled)
      return failure();
    return SmallVector<Value>(custom.getResults());
  }

  /// Replaces `call` by what it stands for.
  LogicalResult replace(func::CallOp call) {
    OpBuilder builder(call);
    std::optional<SmallVector<Value>> results = expand(builder, call);
    if (!results)
      return failure();
    call.replaceAllUsesWith(*results);
    call.erase();
    return success();
  }

private:
  FailureOr<SmallVector<Value>> copyBody(OpBuilder &builder,
                                         func::FuncOp callee,
                                         ValueRange arguments, Location site) {
    if (!active.insert(callee).second)
      return emitError(site, "@")
             << callee.getSymName()
             << " calls itself, and a graph cannot be recursive";
    if (active.size() > gradfuse::kMaxNesting)
      return emitError(callee.getLoc(), "calls nest deeper than the limit of ")
             << gradfuse::kMaxNesting;
    copiedOps +=
        callee.getBody().empty() ? 0 : llvm::range_size(callee.front());
    if (copiedOps > gradfuse::kMaxOps)
      return emitError(callee.getLoc(), "calls expand past the limit of ")
             << gradfuse::kMaxOps << " ops";
    callee.walk([&](Operation *op) { copiedOperands += op->getNumOperands(); });
    if (copiedOperands > gradfuse::kMaxOperands)
      return emitError(callee.getLoc(), "calls expand past the limit of ")
             << gradfuse::kMaxOperands << " operands";
    if (failed(checkFunction(callee)))
      return failure();
    IRMapping mapping;
    mapping.map(callee.getArguments(), arguments);
    SmallVector<func::CallOp> calls;
    for (Operation &op : callee.front()) {
      Operation *copy = builder.clone(op, mapping);
      copy->setLoc(CallSiteLoc::get(op.getLoc(), site));
      if (auto call = dyn_cast<func::CallOp>(copy))
        calls.push_back(call);
    }
    Operation *terminator = mapping.lookup(callee.front().getTerminator());
    for (func::CallOp call : calls)
      if (failed(replace(call)))
        return failure();
    SmallVector<Value> results(terminator->getOperands());
    terminator->erase();
    active.erase(callee);
    return results;
  }

  LogicalResult fill(Region &region, func::FuncOp func, Location site) {
    OpBuilder builder(func.getContext());
    Block *block = builder.createBlock(
        &region, {}, func.getArgumentTypes(),
        SmallVector<Location>(func.getNumArguments(), site));
    std::optional<SmallVector<Value>> results =
        copyBody(builder, func, block->getArguments(), site);
    if (!results)
      return failure();
    CustomReturnOp::create(builder, site, *results);
    return success();
  }

  SymbolTable symbols;
  DenseSet<Operation *> active;
  size_t copiedOps = 0, copiedOperands = 0;
  bool isWithinRule = false;
};

} // namespace

static LogicalResult inlineCalls(Inliner &inliner, func::FuncOp func) {
  if (func.front().getOps<func::CallOp>().empty())
    return success();
  // The work is done on a copy, since `func` may be among its own callees.
  OwningOpRef<func::FuncOp> copy = func.clone();
  for (auto call : llvm::to_vector(copy->front().getOps<func::CallOp>()))
    if (failed(inliner.replace(call)))
      return failure();
  func.getBody().takeBody(copy->getBody());
  return success();
}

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

static LogicalResult checkPlans(func::FuncOp func) {
  const WalkResult walked = func.walk(
      [](Operation *op) -> WalkResult { return verifyPlanOperands(op); });
  return failure(walked.wasInterrupted());
}

LogicalResult prepare(ModuleOp module, StringRef entry) {
  module.getContext()->getOrLoadDialect<GfDialect>();
  SmallVector<Entry> entries = getEntries(module);
  if (!entry.empty() || entries.empty()) {
    std::optional<Entry> chosen = findEntry(module, entry);
    if (!chosen)
      return failure();
    entries = {*chosen};
  }
  SetVector<func::FuncOp> kept;
  for (const Entry &each : entries) {
    kept.insert(each.forward);
    if (each.backward)
      kept.insert(each.backward);
  }

  Inliner inliner(module);
  for (func::FuncOp func : kept) {
    if (func->hasAttr(kVjpAttr))
      return emitError(func.getLoc(), "expected @")
             << func.getSymName()
             << ", which has a gf.vjp, to be private: a rule applies to calls";
    if (failed(checkFunction(func)) || failed(inlineCalls(inliner, func)))
      return failure();
  }
  for (auto func : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (!kept.contains(func))
      func.erase();
  for (func::FuncOp func : kept)
    if (failed(nameTensors(func)) || failed(inferSizes(func)) ||
        failed(checkPlans(func)))
      return failure();
  return success();
}

namespace {

struct PreparePass : impl::PreparePassBase<PreparePass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(prepare(getOperation(), entry)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
