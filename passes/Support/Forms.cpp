#include "passes/Support/Forms.h"

#include "dialect/Graph/Signature.h"
#include "passes/Support/OpProperties.h"

namespace mlir::gf {

void markForwardOnly(Entry entry, function_ref<bool(Operation &)> isErased) {
  if (!entry.isDifferentiated() &&
      llvm::any_of(entry.forward.front(), isErased))
    entry.forward->setAttr(kForwardOnlyAttr,
                           UnitAttr::get(entry.forward.getContext()));
}

bool isVacuous(Operation *op) {
  if (!isa<GraphOpInterface>(op) || isa<ConstantOp>(op))
    return false;
  // A storage type has no constants.
  if (llvm::any_of(op->getResults(), [](Value result) {
        return isStorage(getElementType(result));
      }))
    return false;
  if (auto zeros = dyn_cast<BroadcastOp>(op);
      zeros && zeros.getX().getDefiningOp<ConstantOp>())
    return false;
  return llvm::all_of(op->getResults(), isEmpty) ||
         (isContraction(op) && isEmpty(op->getOperand(0)));
}

static bool hasUnknownSizes(Type type) {
  return !isSupportedTensor(type) || !hasKnownSizes(type);
}

static bool hasNames(func::FuncOp func) {
  const auto isNamed = [](DictionaryAttr attributes) {
    return attributes &&
           (attributes.contains(kNameAttr) || attributes.contains(kSavedAttr));
  };
  return llvm::all_of(
             llvm::seq(func.getNumArguments()),
             [&](unsigned i) { return isNamed(func.getArgAttrDict(i)); }) &&
         llvm::all_of(llvm::seq(func.getNumResults()), [&](unsigned i) {
           return isNamed(func.getResultAttrDict(i));
         });
}

/// The first form that `func` itself lacks.
static std::optional<Form> findMissingForm(func::FuncOp func) {
  if (!func.isPublic() || !func.getBody().hasOneBlock())
    return Form::Inlined;
  if (!hasNames(func))
    return Form::Named;
  if (llvm::any_of(func.getArgumentTypes(), hasUnknownSizes))
    return Form::Sized;
  return std::nullopt;
}

static bool isOutlined(Operation *op) {
  return isa<LaunchOpInterface, ReshapeOp, ConstantOp>(op) ||
         op->hasTrait<OpTrait::IsTerminator>();
}

/// The first form that `op` keeps its function from, up to `wanted`.
static std::optional<Form> findMissingForm(Operation *op, Form wanted) {
  if (auto func = dyn_cast<func::FuncOp>(op))
    return findMissingForm(func);
  if (!canStandInGraph(op))
    return Form::Inlined;
  if (llvm::any_of(op->getResultTypes(), hasUnknownSizes))
    return Form::Sized;
  if (wanted <= Form::Sized)
    return std::nullopt;
  if (wanted == Form::Outlined && !isOutlined(op))
    return wanted;
  if (isa<CompositeOpInterface>(op) ||
      (wanted == Form::Primitive && isVacuous(op)))
    return Form::Primitive;
  if (isa<SegmentSumOp>(op) ||
      (isa<ReductionOpInterface>(op) && !isElemental(op) &&
       !isReducedAlongColumns(op->getOpOperand(0))))
    return Form::Legal;
  if (isa<FusionOp>(op->getParentOp()))
    return std::nullopt;
  if (isa<ScoresOp, WeighOp, SoftmaxWeighOp>(op))
    return Form::ChainsGrouped;
  if (op->hasTrait<HasEpilogue>())
    return Form::GemmsGrouped;
  if (auto fusion = dyn_cast<FusionOp>(op);
      fusion && !fusion.getTile() && !fusion.getOps<MatmulOp>().empty())
    return Form::Configured;
  if (needsOperandsInMemory(op) &&
      !llvm::all_of(op->getOperands(), [](Value operand) {
        return isInMemory(stripReshapes(operand));
      }))
    return Form::Materialized;
  if (isRowMember(op))
    return Form::RowsGrouped;
  return std::nullopt;
}

/// The first form in which `op` may stand.
static Form getEarliestForm(Operation *op) {
  if (isa<KernelOp>(op))
    return Form::Outlined;
  if (auto fusion = dyn_cast<FusionOp>(op))
    return fusion.getRows() ? Form::RowsGrouped
           : isChain(op)    ? Form::ChainsGrouped
                            : Form::GemmsGrouped;
  if (isa<TileReduceOp, TileMaxOp>(op))
    return isa<FusionOp>(op->getParentOp()) ? Form::GemmsGrouped
                                            : Form::Outlined;
  return op->hasTrait<Stored>() || isa<ColumnReduceOp>(op) ? Form::Legal
                                                           : Form::Inlined;
}

static StringRef getRemedy(Form form) {
  // In the order of Form.
  constexpr StringLiteral kRemedies[] = {
      "a function with no calls; run --gf-prepare",
      "named tensors; run --gf-prepare",
      "known sizes; run --gf-prepare",
      "primitives; run --gf-lower",
      "reductions that a kernel can do; run --gf-legalize",
      "each chain in a fusion; run --gf-group-chains",
      "each GEMM in a fusion; run --gf-group-gemms",
      "a tile for each GEMM; run --gf-configure-gemms",
      "results in memory; run --gf-materialize",
      "each row reduction in a fusion; run --gf-group-rows",
      "each op in a kernel; run --gf-fuse"};
  return kRemedies[static_cast<size_t>(form)];
}

void resetUseOrder(Operation *root) {
  root->walk<WalkOrder::PreOrder>([](Operation *op) {
    for (OpOperand &use : op->getOpOperands())
      use.set(use.get());
  });
}

LogicalResult enterPass(ModuleOp module, Form form, StringRef pass) {
  resetUseOrder(module);
  const auto visit = [&](Operation *op) -> WalkResult {
    if (const std::optional<Form> missing = findMissingForm(op, form);
        missing && *missing <= form)
      return emitError(op->getLoc())
             << pass << " needs " << getRemedy(*missing) << " first";
    if (form >= Form::Primitive && getEarliestForm(op) > form)
      return emitError(op->getLoc())
             << pass << " must run before the pass that makes "
             << op->getName();
    return isa<KernelOp>(op) ? WalkResult::skip() : WalkResult::advance();
  };
  for (auto func : module.getOps<func::FuncOp>())
    if (func->walk<WalkOrder::PreOrder>(visit).wasInterrupted())
      return failure();
  return success();
}

LogicalResult rewriteForwards(ModuleOp module, StringRef pass,
                              function_ref<void(Block &)> rewrite) {
  if (failed(enterPass(module, Form::Sized, pass)))
    return failure();
  for (Entry entry : getEntries(module))
    if (!entry.isDifferentiated())
      rewrite(entry.forward.front());
  return success();
}

} // namespace mlir::gf
