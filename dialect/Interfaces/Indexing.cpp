#include "dialect/Interfaces/Indexing.h"

#include "dialect/Ops.h"

#include "dialect/Interfaces/Interfaces.cpp.inc"

namespace mlir::gf {

IndexingMap getIdentityMap(Value operand) {
  IndexingMap map;
  for (const int64_t axis : llvm::seq(getRank(operand)))
    map.push_back(AxisMap::read(axis));
  return map;
}

IndexingMap getIdentityMapExcept(Value operand, int64_t axis, AxisMap entry) {
  IndexingMap map = getIdentityMap(operand);
  map[axis < 0 ? axis + map.size() : axis] = std::move(entry);
  return map;
}

IndexingMap getBroadcastMap(OpOperand &operand) {
  const ArrayRef<int64_t> own = getTensorType(operand.get()).getShape();
  const ArrayRef<int64_t> result =
      getTensorType(operand.getOwner()->getResult(0)).getShape();
  IndexingMap map;
  int64_t axis = std::ssize(result) - std::ssize(own);
  for (const int64_t size : own) {
    map.push_back(size == 1 && result[axis] != 1
                      ? AxisMap{AxisMap::Kind::Broadcast}
                      : AxisMap::read(axis));
    ++axis;
  }
  return map;
}

IndexingMap getReductionMap(Value operand, ArrayRef<int64_t> axes,
                            bool keepDims) {
  IndexingMap map;
  int64_t next = 0;
  for (const int64_t axis : llvm::seq(getRank(operand))) {
    const bool isReduced = llvm::is_contained(axes, axis);
    map.push_back(isReduced ? AxisMap::whole() : AxisMap::read(next));
    next += !isReduced || keepDims;
  }
  return map;
}

IndexingMap getIndexingMap(OpOperand &operand) {
  if (auto op = dyn_cast<IndexingOpInterface>(operand.getOwner()))
    return op.getIndexingMap(operand);
  return IndexingMap(getRank(operand.get()), AxisMap::whole());
}

} // namespace mlir::gf
