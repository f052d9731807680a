// What the interpreter and the emitters assume of kernels. Offsets are left to
// be checked as they are used.
#include "dialect/Kernel/KernelOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::gf {

static LogicalResult expect(Operation *op, bool holds, const Twine &rule) {
  return holds ? success() : op->emitOpError("expects ") << rule;
}

/// Counts are unsigned in ODS's accessors, so a negative one is huge.
static bool isCount(uint64_t count) { return count <= uint64_t{1} << 48; }

static bool hasShape(Region &region, size_t arguments, size_t yielded) {
  return !region.empty() && !region.front().empty() &&
         region.getNumArguments() == arguments &&
         isa<YieldOp>(region.front().back()) &&
         region.front().back().getNumOperands() == yielded;
}

static bool isLookup(Region &region) { return hasShape(region, 1, 1); }

static size_t countTotals(ArrayAttr reducers) {
  size_t totals = 0;
  for (const ReducerAttr reducer : reducers.getAsRange<ReducerAttr>())
    totals += reducer.getNumTotals();
  return totals;
}

static bool isScalar(Type type) {
  return type.isIndex() || findDType(type).has_value();
}

static LogicalResult verifyScalarOp(Operation *op) {
  const bool isOwn = isa_and_present<GfkDialect>(op->getDialect()) &&
                     !isa<GraphOpInterface, LaunchOpInterface, FusionOp>(op);
  if (!isOwn && !isa_and_present<arith::ArithDialect, math::MathDialect>(
                    op->getDialect()))
    return op->emitOpError("cannot stand in a kernel");
  bool areScalars = llvm::all_of(op->getResultTypes(), isScalar);
  if (!isOwn || isa<YieldOp>(op))
    areScalars &= llvm::all_of(op->getOperandTypes(), isScalar);
  for (Region &region : op->getRegions())
    areScalars &= llvm::all_of(region.getArgumentTypes(), isScalar);
  return expect(op, areScalars, "scalars in a kernel");
}

static bool isWritten(BlockArgument tensor) {
  return llvm::any_of(tensor.getUsers(),
                      llvm::IsaPred<StoreOp, ScatterAddOp, SortOp>);
}

static LogicalResult verifyPlaces(LaunchOpInterface op) {
  const ArrayAttr places = op.getPlacesAttr();
  return expect(op, !places || places.size() == op->getNumResults(),
                "one place for each result");
}

LogicalResult KernelOp::verifyRegions() {
  SmallVector<Type> expected(getOperandTypes());
  llvm::append_range(expected, getResultTypes());
  if (getBody()->getArgumentTypes() != TypeRange(expected))
    return emitOpError(
        "expects its block to take the inputs, then the results");
  if (!llvm::hasSingleElement(*getBody()) ||
      !isa<RowsOp, SegmentsOp, GemmOp, SortOp>(getTemplate()))
    return emitOpError("expects its block to hold one kernel template");
  if (llvm::any_of(getBody()->getArguments().take_front(getNumOperands()),
                   isWritten))
    return emitOpError("expects only its results to be written");
  const WalkResult walked = getTemplate()->walk<WalkOrder::PreOrder>(
      [](Operation *op) -> WalkResult { return verifyScalarOp(op); });
  return walked.wasInterrupted() ? failure() : verifyPlaces(*this);
}

LogicalResult ChunksOp::verifyRegions() {
  if (!hasShape(getRegion(), getNumOperands(), getNumResults()) ||
      getCarried().size() > getNumResults())
    return emitOpError("expects its block to take an argument for each operand "
                       "and to yield a value for each result, the carried ones "
                       "first");
  const auto isSized = [](Type type) {
    return isSupportedTensor(type) && hasKnownSizes(type);
  };
  if (!llvm::all_of(getBody()->getArgumentTypes(), isSized))
    return emitOpError("expects its block to take tensors of known sizes");
  return verifyPlaces(*this);
}

LogicalResult RowsOp::verifyRegions() {
  return expect(*this, hasShape(getRegion(), 1, 0),
                "its block to take a row and yield nothing");
}

LogicalResult SweepOp::verifyRegions() {
  return expect(*this,
                hasShape(getRegion(), 1, getReducers().size()) &&
                    getNumResults() == countTotals(getReducers()),
                "a column, and a term and the totals for each reducer");
}

LogicalResult ScanOp::verifyRegions() {
  return expect(*this,
                isLookup(getTerm()) && hasShape(getEmit(), 2, 0) &&
                    getTerm().front().back().getOperand(0).getType() ==
                        getEmit().getArgument(1).getType(),
                "a term for a column, and 'emit' to take a column and a sum");
}

LogicalResult SelectTopOp::verifyRegions() {
  return expect(
      *this,
      isCount(getK()) &&
          !getExtent().getSize().isAtMost(static_cast<int64_t>(getK()) - 1) &&
          isLookup(getValue()) && hasShape(getEmit(), 3, 0),
      "k within the row, a value for a column, and 'emit' to take a "
      "place, a value and a column");
}

LogicalResult ScatterAddOp::verifyRegions() {
  return expect(
      *this,
      hasShape(getRegion(), 1, 2) &&
          getRegion().front().back().getOperand(0).getType().isInteger(32),
      "a column and a term for each place");
}

LogicalResult SegmentsOp::verifyRegions() {
  return expect(*this,

                !getReducer().isSoftmax() && isLookup(getOffset()) &&
                    hasShape(getTerm(), 2, 1) && hasShape(getFinish(), 3, 0),
                "one total, and blocks of 1, 2 and 3 arguments");
}

LogicalResult SortOp::verifyRegions() {
  return expect(*this, isLookup(getKey()) && !isEmpty(getOffsets()),
                "a key for a position, and at least one offset");
}

/// The first rule that `op` breaks, or nothing.
static StringRef findBrokenRule(GemmOp op) {
  if (op.getParts() < 1 || op.getParts() > 2)
    return "one or two parts";
  const size_t matrices = op.getKs().size() * op.getMatricesPerTerm();
  if (op.getMatrices().size() != matrices ||
      op.getLayouts().size() != matrices || op.getGathers().size() != matrices)
    return "a matrix, a layout and a gather for each operand of each term";
  if (!isCount(op.getTileColumns()) || op.getTileColumns() == 0)
    return "a tile of at least one column";
  if ((op.getRaggedM() || op.getRaggedK() || !op.getOffset().empty()) &&
      !isLookup(op.getOffset()))
    return "'offset' to yield a row for a group";
  for (auto [matrix, gather] : llvm::enumerate(op.getGathers()))
    if ((op.getLayout(matrix).getGathered() || !gather.empty()) &&
        !isLookup(gather))
      return "each gather to yield a row for a row";
  if (!hasShape(op.getEpilogue(), 3 + op.getParts() + op.hasMaximum(),
                op.getReducers().size()))
    return "'epilogue' to take a position, its accumulators and any maximum, "
           "and to yield a term for each reducer";
  if (!op.getFinish().empty() &&
      !hasShape(op.getFinish(),
                2 + countTotals(op.getReducers()) + op.hasMaximum(), 0))
    return "'finish' to take a row, a tile and the totals";
  if (op.hasMaximum() && (op.getReducers().empty() ||
                          !hasShape(op.getMaximum(), 3 + op.getParts(), 1) ||
                          !op.getMaximum().getOps<StoreOp>().empty()))
    return "a reducer beside 'maximum', which takes a position and its "
           "accumulators, stores nothing and yields one value";
  return {};
}

LogicalResult GemmOp::verifyRegions() {
  const StringRef broken = findBrokenRule(*this);
  return expect(*this, broken.empty(), broken);
}

static LogicalResult verifyOffset(Operation *op, AffineMap map,
                                  ValueRange indices) {
  if (!op->getParentOfType<KernelOp>())
    return op->emitOpError("cannot stand outside a kernel");
  bool holds = map.getNumResults() == 1 && map.getNumSymbols() == 0 &&
               map.getNumDims() == indices.size();
  if (!holds)
    return op->emitOpError("expects one offset, in its indices alone");
  map.getResult(0).walk([&](AffineExpr expr) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!binary || expr.getKind() == AffineExprKind::Add ||
        expr.getKind() == AffineExprKind::Mul)
      return;
    auto divisor = dyn_cast<AffineConstantExpr>(binary.getRHS());
    holds &= expr.getKind() != AffineExprKind::CeilDiv && divisor &&
             divisor.getValue() > 0;
  });
  return expect(op, holds, "its offset to divide only by positive constants");
}

LogicalResult LoadOp::verify() {
  return verifyOffset(*this, getMap(), getIndices());
}

LogicalResult StoreOp::verify() {
  return verifyOffset(*this, getMap(), getIndices());
}

LogicalResult IndexOp::verify() {
  return verifyOffset(*this, getMap(), getIndices());
}

} // namespace mlir::gf
