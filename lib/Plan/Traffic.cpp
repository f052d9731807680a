#include "lib/Plan/KernelContext.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gf {

namespace {

/// What an offset depends on, through the scalar ops that compute it.
struct Dependence {
  bool onLoad = false;
  SmallPtrSet<Value, 4> onArguments;
};

} // namespace

static Dependence findDependence(LoadOp load) {
  Dependence dependence;
  llvm::SetVector<Value> seen(llvm::from_range, load.getIndices());
  for (size_t i = 0; i < seen.size(); ++i) {
    Operation *op = seen[i].getDefiningOp();
    if (!op) {
      dependence.onArguments.insert(seen[i]);
    } else if (auto inner = dyn_cast<LoadOp>(op)) {
      dependence.onLoad = true;
      seen.insert_range(inner.getIndices());
    } else {
      seen.insert_range(op->getOperands());
    }
  }
  return dependence;
}

/// How many values a kernel template's block argument takes.
static plan::SizeExpr countValues(BlockArgument argument,
                                  const KernelContext &context) {
  const auto size = [&](SizeAttr attr) {
    return context.toExpr(attr.getSize());
  };
  const auto fixed = [](uint64_t count) {
    return plan::SizeExpr(static_cast<int64_t>(count));
  };
  Region *region = argument.getParentRegion();
  const unsigned place = argument.getArgNumber();
  return TypeSwitch<Operation *, plan::SizeExpr>(region->getParentOp())
      .Case<RowsOp, SortOp>([&](auto op) { return size(op.getCount()); })
      .Case([&](SweepOp op) { return size(op.getExtent()); })
      .Case([&](SelectTopOp op) { return fixed(op.getExtent()); })
      .Case([&](ScatterAddOp op) { return fixed(op.getCount()); })
      .Case([&](SegmentsOp op) {
        if (place == 1)
          return fixed(op.getColumns());
        return region == &op.getTerm() ? size(op.getRows())
                                       : fixed(op.getCount());
      })
      .Case([&](GemmOp op) {
        const bool takesPosition =
            region == &op.getEpilogue() || region == &op.getMaximum();
        if (region == &op.getOffset() || (takesPosition && place == 0))
          return fixed(op.getGroups());
        if (takesPosition)
          return place == 1 ? size(op.getM()) : fixed(op.getN());
        return op.getLayout(0).getKContiguous()
                   ? size(op.getM())
                   : size(cast<SizeAttr>(op.getKs()[0]));
      })
      .Default(plan::SizeExpr(1));
}

plan::LaunchInfo countScalarTraffic(KernelOp kernel,
                                    const KernelContext &context) {
  plan::LaunchInfo info;
  for (BlockArgument tensor : kernel.getBody()->getArguments()) {
    const int64_t bytes = getElementBytes(tensor);
    const plan::SizeExpr whole = context.toExpr(getNumElements(tensor));
    if (tensor.getArgNumber() >= kernel.getNumOperands()) {
      if (llvm::any_of(tensor.getUsers(), llvm::IsaPred<StoreOp>))
        info.bytesWritten = info.bytesWritten + whole * bytes;
      continue;
    }
    plan::SizeExpr direct, gathered;
    for (Operation *user : tensor.getUsers()) {
      auto load = dyn_cast<LoadOp>(user);
      if (!load)
        continue;
      const Dependence dependence = findDependence(load);
      plan::SizeExpr count = 1;
      // In a fixed order, so that a program always gives the same plan.
      for (Block *block = load->getBlock(); block != kernel.getBody();
           block = block->getParentOp()->getBlock())
        for (BlockArgument argument : block->getArguments())
          if (dependence.onArguments.contains(argument))
            count = count * countValues(argument, context);
      plan::SizeExpr &total = dependence.onLoad ? gathered : direct;
      total = total + count;
    }
    info.bytesRead = info.bytesRead + (min(direct, whole) + gathered) * bytes;
  }
  return info;
}

plan::LaunchInfo countGemmCost(GemmOp op, const KernelContext &context) {
  const plan::SizeExpr m = context.toExpr(op.getM().getSize());
  const auto columns = static_cast<int64_t>(op.getN() * op.getParts());
  const auto weights =
      static_cast<int64_t>(op.getRaggedM() ? op.getGroups() : 1);
  const int64_t elementBytes = getElementBytes(op.getMatrices().front());
  plan::LaunchInfo cost;
  for (const SizeAttr length : op.getKs().getAsRange<SizeAttr>()) {
    const plan::SizeExpr k = context.toExpr(length.getSize());
    cost.bytesRead =
        cost.bytesRead + (m + columns * weights) * k * elementBytes;
    cost.matmulFlops = cost.matmulFlops + m * k * (2 * columns);
  }
  return cost;
}

} // namespace mlir::gf
