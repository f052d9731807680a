#include "dialect/Interfaces/OpDefinitions.h"
#include "mlir/IR/IRMapping.h"

#define GET_OP_CLASSES
#include "dialect/Graph/CustomOps.cpp.inc"

namespace mlir::gf {

static bool holdsFloats(Value value) { return isFloat(value); }

void GfDialect::registerCustomOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Graph/CustomOps.cpp.inc"
      >();
}

/// Calls `rule` on each pair, once there are as many of one as of the other.
static void statePairs(Rules &rules, StringRef name, ValueRange found,
                       StringRef likeName, ValueRange like,
                       function_ref<void(const Named &, const Named &)> rule) {
  if (!rules.require(found.size() == like.size(),
                     Twine(like.size()) + " " + name + "s",
                     static_cast<int64_t>(found.size())) ||
      !rules.require(llvm::all_of(found.getTypes(), isSupportedTensor),
                     "each " + name + " to be a tensor"))
    return;
  for (size_t index : llvm::seq(found.size()))
    rule({(name + " " + Twine(index)).str(), found[index]},
         {likeName.str(), like[index]});
}

static CustomReturnOp getReturn(Region &region) {
  Block &block = region.front();
  return block.empty() ? nullptr : dyn_cast<CustomReturnOp>(block.back());
}

void CustomVjpOp::stateRules(Rules &rules) {
  if (!rules.require(getReturn(getForward()) && getReturn(getBackward()),
                     "both regions to end in gf.custom_return"))
    return;
  auto sameType = [&](const Named &tensor, const Named &like) {
    rules.sameType(tensor, like);
  };
  statePairs(rules, "forward argument", getForward().getArguments(), "input",
             getInputs(), sameType);
  statePairs(rules, "forward result", getReturn(getForward()).getValues(),
             "result", getOutputs(), sameType);

  SmallVector<Value> primals(getInputs());
  llvm::append_range(primals, getOutputs());
  llvm::copy_if(getOutputs(), std::back_inserter(primals), holdsFloats);
  statePairs(rules, "backward argument", getBackward().getArguments(), "primal",
             primals, sameType);
  statePairs(rules, "gradient", getReturn(getBackward()).getValues(), "input",
             llvm::filter_to_vector(ValueRange(getInputs()), holdsFloats),
             [&](const Named &gradient, const Named &input) {
               rules.sameShape(gradient, input);
               rules.sameElementsOrF32(gradient, input);
             });
}

static SmallVector<Value> inlineRegion(GraphBuilder &g, Region &region,
                                       ValueRange arguments) {
  IRMapping mapping;
  mapping.map(region.getArguments(), arguments);
  for (Operation &op : region.front().without_terminator())
    g.getBuilder().clone(op, mapping);
  return llvm::map_to_vector(getReturn(region).getValues(), [&](Value value) {
    return mapping.lookup(value);
  });
}

SmallVector<Value> CustomVjpOp::decompose(GraphBuilder &g) {
  return inlineRegion(g, getForward(), getInputs());
}

void CustomVjpOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  SmallVector<Value> arguments(getInputs());
  llvm::append_range(arguments, getOutputs());
  for (Value output : getOutputs())
    if (isFloat(output))
      arguments.push_back(grads.ofOrZeros(output));
  SmallVector<Value> gradients = inlineRegion(g, getBackward(), arguments);
  for (auto [input, gradient] :
       llvm::zip(llvm::make_filter_range(getInputs(), holdsFloats), gradients))
    grads.add(input, gradient);
}

} // namespace mlir::gf
