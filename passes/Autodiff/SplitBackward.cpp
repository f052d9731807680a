#include "dialect/Graph/Signature.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::gf {

#define GEN_PASS_DEF_SPLITBACKWARDPASS
#include "passes/Passes.h.inc"

static Operation *getReturn(func::FuncOp func) {
  return func.front().getTerminator();
}

/// The ops that `roots` need, in program order, without looking past those that
/// `isGiven` accepts.
static SetVector<Operation *>
findNeededOps(Block &block, ValueRange roots,
              function_ref<bool(Operation *)> isGiven) {
  DenseSet<Value> needed(roots.begin(), roots.end());
  SmallVector<Operation *> ops;
  for (Operation &op : llvm::reverse(block)) {
    if (isGiven(&op) || llvm::none_of(op.getResults(), [&](Value result) {
          return needed.contains(result);
        }))
      continue;
    ops.push_back(&op);
    needed.insert(op.operand_begin(), op.operand_end());
  }
  return {ops.rbegin(), ops.rend()};
}

namespace {

/// Tensors of the joint function, with their attributes in one of its halves.
struct Ports {
  SmallVector<Value> values;
  SmallVector<DictionaryAttr> attributes;

  void add(Value value, DictionaryAttr attribute) {
    values.push_back(value);
    attributes.push_back(attribute);
  }
};

} // namespace

static func::FuncOp buildHalf(func::FuncOp joint, StringRef suffix,
                              const Ports &arguments, ArrayRef<Operation *> ops,
                              const Ports &results) {
  OpBuilder builder(joint);
  auto half = func::FuncOp::create(
      builder, joint.getLoc(), (joint.getSymName() + suffix).str(),
      builder.getFunctionType(ValueRange(arguments.values).getTypes(),
                              ValueRange(results.values).getTypes()));
  half.setAllArgAttrs(arguments.attributes);
  half.setAllResultAttrs(results.attributes);
  builder.setInsertionPointToStart(half.addEntryBlock());
  IRMapping mapping;
  mapping.map(arguments.values, half.getArguments());
  for (Operation *op : ops)
    builder.clone(*op, mapping);
  func::ReturnOp::create(builder, getReturn(joint)->getLoc(),
                         llvm::map_to_vector(results.values, [&](Value value) {
                           return mapping.lookup(value);
                         }));
  return half;
}

static LogicalResult split(func::FuncOp joint) {
  Builder builder(joint.getContext());
  Ports forwardArguments, forwardResults, backwardArguments, backwardResults;
  for (BlockArgument argument : joint.getArguments()) {
    NamedAttrList attributes = joint.getArgAttrDict(argument.getArgNumber());
    if (!attributes.get(kCotangentAttr) && !attributes.get(kAccumulatorAttr))
      forwardArguments.add(argument,
                           attributes.getDictionary(joint.getContext()));
    attributes.erase(kGradAttr);
    attributes.erase(kTiedByAttr);
    backwardArguments.add(argument,
                          attributes.getDictionary(joint.getContext()));
  }
  for (auto [index, value] : llvm::enumerate(getReturn(joint)->getOperands())) {
    NamedAttrList attributes = joint.getResultAttrDict(index);
    Ports &half =
        attributes.erase(kGradientAttr) ? backwardResults : forwardResults;
    half.add(value, attributes.getDictionary(joint.getContext()));
  }

  SetVector<Operation *> forwardOps = findNeededOps(
      joint.front(), forwardResults.values, [](Operation *) { return false; });
  const auto isBackwardInput = [&](Value value) {
    auto argument = dyn_cast<BlockArgument>(value);
    return argument &&
           argument.getArgNumber() >= forwardArguments.values.size();
  };
  // An op with no operands is a constant, which each half makes for itself.
  auto isSaved = [&](Operation *op) {
    return forwardOps.contains(op) && op->getNumOperands() != 0;
  };
  SetVector<Operation *> backwardOps =
      findNeededOps(joint.front(), backwardResults.values, isSaved);

  for (Operation *op : forwardOps)
    if (llvm::any_of(op->getOperands(), isBackwardInput))
      return emitError(op->getLoc(), "a forward result depends on a cotangent");
  if (llvm::any_of(forwardResults.values, isBackwardInput))
    return emitError(joint.getLoc(), "a forward result is a cotangent");

  DenseSet<Value> read(llvm::from_range, backwardResults.values);
  for (Operation *op : backwardOps)
    read.insert(op->operand_begin(), op->operand_end());
  DictionaryAttr saved = builder.getDictionaryAttr(
      builder.getNamedAttr(kSavedAttr, builder.getUnitAttr()));
  for (Operation *op : llvm::make_filter_range(forwardOps, isSaved)) {
    for (Value result : op->getResults()) {
      if (read.contains(result)) {
        forwardResults.add(result, saved);
        backwardArguments.add(result, saved);
      }
    }
  }

  func::FuncOp forward = buildHalf(joint, kForwardSuffix, forwardArguments,
                                   forwardOps.getArrayRef(), forwardResults);
  func::FuncOp backward = buildHalf(joint, kBackwardSuffix, backwardArguments,
                                    backwardOps.getArrayRef(), backwardResults);
  forward->setAttr(kBackwardAttr, SymbolRefAttr::get(backward));
  joint.erase();
  return success();
}

namespace {

struct SplitBackwardPass : impl::SplitBackwardPassBase<SplitBackwardPass> {
  void runOnOperation() override {
    if (failed(enterPass(getOperation(), Form::Primitive, getArgument())))
      return signalPassFailure();
    for (const Entry &entry : getEntries(getOperation()))
      if (entry.isJoint() && failed(split(entry.forward)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
