#include "passes/Fusion/Fusion.h"

#include "mlir/Transforms/RegionUtils.h"

namespace mlir::gf {

LogicalResult forEachGraph(ModuleOp module, GraphVisitor run) {
  const std::unique_ptr<TargetInfo> target = getTargetInfo(module);
  if (!target)
    return failure();
  const FusionOptions options{*target, getOptions(module).getAcrossOps()};
  SmallVector<Block *> blocks;
  module.walk([&](Operation *op) {
    if (isa<ChunksOp, func::FuncOp>(op))
      blocks.push_back(&op->getRegion(0).front());
  });
  return success(llvm::all_of(
      blocks, [&](Block *block) { return succeeded(run(*block, options)); }));
}

llvm::SetVector<Value> getInputs(Operation *op) {
  llvm::SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  if (isa<FusionOp>(op))
    getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

/// Appends to `sorted` what `root` needs, and then `root`. A chain may be as
/// long as the program, so this has its own stack.
static void appendWithInputs(Operation *root,
                             llvm::SetVector<Operation *> &sorted) {
  SmallVector<std::pair<Operation *, bool>> stack{{root, false}};
  while (!stack.empty()) {
    const auto [op, isReady] = stack.pop_back_val();
    if (isReady)
      sorted.insert(op);
    if (sorted.contains(op))
      continue;
    stack.emplace_back(op, true);
    const llvm::SetVector<Value> inputs = getInputs(op);
    for (const Value input : llvm::reverse(inputs))
      if (Operation *source = input.getDefiningOp())
        stack.emplace_back(source, false);
  }
}

void reorder(Block &block, ArrayRef<Operation *> ops) {
  llvm::SetVector<Operation *> live, sorted;
  appendWithInputs(block.getTerminator(), live);
  for (Operation *op : ops)
    if (live.contains(op))
      appendWithInputs(op, sorted);
  appendWithInputs(block.getTerminator(), sorted);
  for (Operation *op : sorted)
    op->moveBefore(&block, block.end());
  for (Operation &op : block)
    if (!live.contains(&op))
      op.dropAllReferences();
  while (!live.contains(&block.front()))
    block.front().erase();
}

FusionOp createFusion(OpBuilder &builder, Location loc) {
  auto fusion = FusionOp::create(builder, loc, TypeRange(), ValueRange(),
                                 FusionOp::Properties());
  fusion.getRegion().emplaceBlock();
  return fusion;
}

FusionOp finishFusion(FusionOp fusion, ValueRange values) {
  OpBuilder builder(fusion);
  auto finished = FusionOp::create(builder, fusion.getLoc(), values.getTypes(),
                                   ValueRange(), fusion.getProperties());
  finished.getRegion().takeBody(fusion.getRegion());
  builder.setInsertionPointToEnd(finished.getBody());
  YieldOp::create(builder, fusion.getLoc(), values);

  return finished;
}

} // namespace mlir::gf
