#include "lib/Target/CUDA/Runs.h"

#include <numeric>

namespace mlir::gf {

static constexpr int64_t kAccessBytes = 16;
static constexpr int64_t kMaxLanes = 8;
static constexpr int64_t kMaxStride = 4;

int64_t Run::getStep(int64_t lanes) const {
  // The column is the last index, and a multiple of `lanes`.
  const AffineExpr first =
      getAffineDimExpr(indices.size() - 1, start.getContext());
  const int64_t alignment =
      start.replace(first, first * lanes).getLargestKnownDivisor();
  return std::gcd(std::gcd(alignment, lanes * stride),
                  kAccessBytes / getElementBytes(tensor));
}

RunAnalysis::RunAnalysis(Block &block, ValueRange perColumn)
    : column(perColumn.empty() ? Value() : perColumn.front()),
      varyingValues(perColumn.begin(), perColumn.end()) {
  for (Operation &op : block.without_terminator()) {
    if (llvm::none_of(op.getOperands(), [&](Value operand) {
          return varyingValues.contains(operand);
        }))
      continue;
    varyingOps.insert(&op);
    varyingValues.insert_range(op.getResults());
    if (auto load = dyn_cast<LoadOp>(op))
      addAccess(load, load.getTensor(), load.getMap(), load.getIndices(),
                load.getGuard());
    else if (auto store = dyn_cast<StoreOp>(op))
      addAccess(store, store.getTensor(), store.getMap(), store.getIndices(),
                {});
  }
  // A run with holes would touch elements that are not the block's to touch.
  llvm::erase_if(runs, [](const Run &run) {
    const llvm::SmallDenseSet<int64_t> places(
        llvm::from_range, llvm::make_second_range(run.accesses));
    return places.size() != run.stride;
  });
}

void RunAnalysis::addAccess(Operation *op, Value tensor, AffineMap map,
                            ValueRange indices, Value guard) {
  if (varyingValues.contains(guard) || !llvm::is_contained(indices, column))
    return;
  MLIRContext *context = op->getContext();
  const unsigned numDims = indices.size();
  const AffineExpr last = getAffineDimExpr(numDims - 1, context);
  SmallVector<Value> ordered;
  SmallVector<AffineExpr> renamed;
  for (Value index : indices) {
    if (index == column) {
      renamed.push_back(last);
      continue;
    }
    if (varyingValues.contains(index))
      return;
    renamed.push_back(getAffineDimExpr(ordered.size(), context));
    ordered.push_back(index);
  }
  ordered.push_back(column);

  const AffineExpr offset = map.getResult(0).replaceDims(renamed);
  auto step = dyn_cast<AffineConstantExpr>(
      simplifyAffineExpr(offset.replace(last, last + 1) - offset, numDims, 0));
  if (!step || step.getValue() < 1 || step.getValue() > kMaxStride)
    return;
  const SmallVector<AffineExpr> zeros(numDims,
                                      getAffineConstantExpr(0, context));
  const int64_t stride = step.getValue();
  const int64_t place = llvm::mod(
      cast<AffineConstantExpr>(offset.replaceDims(zeros)).getValue(), stride);
  const AffineExpr start = offset - place;

  const bool isStore = isa<StoreOp>(op);
  Run *run = llvm::find_if(runs, [&](const Run &other) {
    return other.tensor == tensor && other.guard == guard &&
           other.start == start && other.indices == ordered &&
           other.isStore == isStore;
  });
  if (run == runs.end())
    run = &runs.emplace_back(
        Run{tensor, guard, start, std::move(ordered), stride, isStore});
  run->accesses.emplace_back(op, place);
}

int64_t RunAnalysis::chooseLanes(int64_t extent) const {
  int64_t lanes = std::gcd(extent, kMaxLanes);
  for (const Run &run : runs)
    while (lanes > 1 &&
           lanes * run.stride * getElementBytes(run.tensor) > kAccessBytes)
      lanes /= 2;
  return lanes;
}

} // namespace mlir::gf
