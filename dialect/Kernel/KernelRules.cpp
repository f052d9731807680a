#include "dialect/Kernel/KernelRules.h"

#include "dialect/Kernel/KernelOps.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gf {

bool isKernelLevel(Operation *op) {
  return isa<
#define GET_OP_LIST
#include "dialect/Kernel/KernelOps.cpp.inc"
      >(op);
}

static bool isScalar(Type type) {
  return type.isF32() || type.isBF16() || type.isF16() ||
         type.isSignlessInteger(1) || type.isSignlessInteger(32) ||
         type.isSignlessInteger(64);
}

static bool isSizedTensor(Type type) {
  return hasSupportedShape(type) && hasKnownSizes(type) &&
         isScalar(getElementTypeOrSelf(type));
}

/// Counts are unsigned in ODS's accessors, so a negative one is huge.
static bool isCount(uint64_t count) { return count <= INT32_MAX; }

static bool hasShape(Region &region, size_t arguments, size_t yielded) {
  return !region.empty() && region.getNumArguments() == arguments &&
         isa<YieldOp>(region.front().back()) &&
         region.front().back().getNumOperands() == yielded;
}

static bool isLookup(Region &region) { return hasShape(region, 1, 1); }

static size_t countTotals(ArrayAttr reducers) {
  size_t totals = 0;
  for (const ReducerAttr reducer : reducers.getAsRange<ReducerAttr>())
    totals += getNumTotals(reducer.getValue());
  return totals;
}

static bool isOffset(AffineMap map, ValueRange indices) {
  if (map.getNumResults() != 1 || map.getNumSymbols() != 0 ||
      map.getNumDims() != indices.size())
    return false;
  bool dividesSafely = true;
  map.getResult(0).walk([&](AffineExpr expr) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!binary || expr.getKind() == AffineExprKind::Add ||
        expr.getKind() == AffineExprKind::Mul)
      return;
    auto divisor = dyn_cast<AffineConstantExpr>(binary.getRHS());
    dividesSafely &= expr.getKind() != AffineExprKind::CeilDiv && divisor &&
                     divisor.getValue() > 0;
  });
  return dividesSafely;
}

/// The first rule that `op` breaks, or nothing.
static StringRef findBrokenRule(GemmOp op) {
  if (!isCount(op.getN()) || !isCount(op.getGroups()) ||
      !isCount(op.getTileColumns()) || op.getTileColumns() == 0)
    return "sizes under 2^31, and a tile of at least one column";
  if ((op.getRaggedM() || op.getRaggedK() || !op.getOffset().empty()) &&
      !isLookup(op.getOffset()))
    return "'offset' to yield a row for a group";
  for (auto [matrix, gather] : llvm::enumerate(op.getGathers()))
    if ((op.getLayout(matrix).getGathered() || !gather.empty()) &&
        !isLookup(gather))
      return "each gather to yield a row for a row";
  if (op.getParts() < 1 || op.getParts() > 2 ||
      !hasShape(op.getEpilogue(), 3 + op.getParts() + op.hasMaximum(),
                op.getReducers().size()))
    return "one or two parts, and 'epilogue' to yield a term for each reducer";
  if (!op.getFinish().empty() &&
      !hasShape(op.getFinish(),
                2 + countTotals(op.getReducers()) + op.hasMaximum(), 0))
    return "'finish' to take a row, a tile and the totals";
  if (op.hasMaximum() && (op.getReducers().empty() ||
                          !hasShape(op.getMaximum(), 3 + op.getParts(), 1) ||
                          !op.getMaximum().getOps<StoreOp>().empty()))
    return "a reducer beside 'maximum', which takes a position and its sums, "
           "stores nothing and yields one value";
  return {};
}

static StringRef findBrokenRule(Operation *op) {
  const auto rule = [](bool holds, StringRef text) {
    return holds ? StringRef() : text;
  };
  for (const Type type : op->getResultTypes())
    if (!isScalar(type) && !type.isIndex())
      return "scalar results";
  for (const Type type : op->getOperandTypes())
    if (!isScalar(type) && !type.isIndex() && !isKernelLevel(op))
      return "scalar operands";
  for (Region &region : op->getRegions())
    for (const Value argument : region.getArguments())
      if (!isScalar(argument.getType()) && !argument.getType().isIndex())
        return "its blocks to take scalars";

  constexpr StringLiteral kOffset =
      "one offset, which divides only by positive constants";
  return TypeSwitch<Operation *, StringRef>(op)
      .Case([&](RowsOp rows) {
        return rule(hasShape(rows.getRegion(), 1, 0),
                    "its block to take a row and yield nothing");
      })
      .Case([&](SweepOp sweep) {
        return rule(
            hasShape(sweep.getRegion(), 1, sweep.getReducers().size()) &&
                sweep.getNumResults() == countTotals(sweep.getReducers()),
            "a column, and a term and the totals for each reducer");
      })
      .Case([&](SelectTopOp select) {
        return rule(isCount(select.getExtent()) &&
                        select.getK() <= select.getExtent() &&
                        isLookup(select.getValue()) &&
                        hasShape(select.getEmit(), 3, 0),
                    "k within the row, a value for a column, and 'emit' to "
                    "take a place, a value and a column");
      })
      .Case([&](ScatterAddOp scatter) {
        Region &region = scatter.getRegion();
        return rule(
            isCount(scatter.getCount()) && hasShape(region, 1, 2) &&
                region.front().back().getOperand(0).getType().isInteger(32),
            "a count under 2^31, and a column and a term for each");
      })
      .Case([&](SegmentsOp segments) {
        return rule(isCount(segments.getCount()) &&
                        isCount(segments.getColumns()) &&
                        isLookup(segments.getOffset()) &&
                        hasShape(segments.getTerm(), 2, 1) &&
                        hasShape(segments.getFinish(), 3, 0),
                    "sizes under 2^31, and blocks of 1, 2 and 3 arguments");
      })
      .Case([&](SortOp sort) {
        return rule(isLookup(sort.getKey()) && isCount(sort.getNumKeys()) &&
                        getNumElements(sort.getOffsets()) ==
                            Size(static_cast<int64_t>(sort.getNumKeys()) + 1),
                    "a key for a position, and an offset for each key");
      })
      .Case([](GemmOp product) { return findBrokenRule(product); })
      .Case<LoadOp, IndexOp>([&](auto access) {
        return rule(isOffset(access.getMap(), access.getIndices()), kOffset);
      })
      .Case([&](StoreOp store) {
        return rule(isOffset(store.getMap(), store.getIndices()), kOffset);
      })
      .Case([&](YieldOp yield) {
        return rule(
            llvm::none_of(yield.getOperandTypes(), llvm::IsaPred<TensorType>),
            "scalar operands");
      })
      .Default([&](Operation *) {
        return rule(op->getNumRegions() == 0, "no region");
      });
}

static bool isWritten(BlockArgument tensor) {
  return llvm::any_of(tensor.getUsers(),
                      llvm::IsaPred<StoreOp, ScatterAddOp, SortOp>);
}

LogicalResult checkKernelRules(Operation *op) {
  if (!isa<KernelOp, ChunksOp>(op))
    return op->emitOpError("cannot stand outside a kernel");
  SmallVector<Type> types(op->getResultTypes());
  llvm::append_range(types, op->getOperandTypes());
  llvm::append_range(types, op->getRegion(0).getArgumentTypes());
  for (const Type type : types)
    if (!isSizedTensor(type))
      return op->emitOpError("expects tensors of known sizes, found ") << type;
  auto kernel = dyn_cast<KernelOp>(op);
  if (!kernel)
    return success();

  if (llvm::any_of(
          kernel.getBody()->getArguments().take_front(kernel.getNumOperands()),
          isWritten))
    return kernel.emitOpError("expects only its results to be written");
  const WalkResult walked = kernel.getTemplate()->walk<WalkOrder::PreOrder>(
      [&](Operation *inner) -> WalkResult {
        const StringRef broken = findBrokenRule(inner);
        if (broken.empty())
          return WalkResult::advance();
        return inner->emitOpError("in a kernel expects ") << broken;
      });
  return failure(walked.wasInterrupted());
}

} // namespace mlir::gf
