// What the interpreter and the emitters assume of kernels. Offsets are left to
// be checked as they are used.
#include "dialect/Kernel/ChainOps.h"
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

static bool yieldsOnly(Region &region, Type type) {
  return llvm::all_of(region.front().back().getOperandTypes(),
                      [&](Type each) { return each == type; }) &&
         region.getOps<StoreOp>().empty();
}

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
  return llvm::any_of(tensor.getUses(), [](OpOperand &use) {
    if (auto chain = dyn_cast<ChainOp>(use.getOwner()))
      return use.getOperandNumber() >= chain.getMatrices().size();
    return isa<StoreOp, ScatterAddOp, SortOp>(use.getOwner());
  });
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
      !isa<RowsOp, SegmentsOp, GemmOp, ChainOp, SortOp>(getTemplate()))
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
  for (auto [matrix, gather] : llvm::enumerate(op.getGathers())) {
    const LayoutAttr layout = op.getLayout(matrix);
    if (!layout.getDecoded() && (layout.getGathered() || !gather.empty()) &&
        !isLookup(gather))
      return "each gather to yield a row for a row";
    if (layout.getDecoded() &&
        (layout.getGathered() || op.getRaggedK() ||
         matrix % op.getMatricesPerTerm() == 0 || !hasShape(gather, 3, 1) ||
         !yieldsOnly(gather, Float32Type::get(op.getContext()))))
      return "a decoded matrix to be a right operand that is not gathered, "
             "with "
             "an f32 for a group, a row and a column";
  }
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

/// The first rule that the tensors of `op` break, or nothing.
static StringRef findBrokenTensorRule(ChainOp op) {
  const size_t matrices = op.getMatrices().size();
  const size_t outputs = op.getOutputs().size();
  if (outputs < 1 || outputs > 3 ||
      (matrices != outputs + 2 && matrices != outputs + 4))
    return "one to three outputs with their values, and one or two scores";
  if (op.hasSoftmax() && (op.getStats().size() != 2 || matrices != 3))
    return "a maximum and a sum as 'stats', with one score and one output";
  const ArrayRef<int64_t> widths = op.getWidths();
  if (widths.size() != matrices || !llvm::all_of(widths, isChainWidth) ||
      op.getRowStrides().size() != matrices ||
      llvm::any_of(op.getRowStrides(), [](int64_t stride) {
        return stride <= 0 || stride % kChainWidthStep != 0;
      }))
    return "a width up to 256 and a row stride for each matrix, in steps of 8";
  for (const size_t score : llvm::seq(op.getNumScores()))
    if (widths[2 * score] != widths[2 * score + 1])
      return "the two matrices of a score to have one width";
  const Type type = getElementType(op.getMatrices().front());
  if (!isa<FloatType>(type) || llvm::any_of(op.getMatrices(), [&](Value each) {
        return getElementType(each) != type;
      }))
    return "matrices of one float type";
  const Size rows = op.getBatches().getSize() * op.getM().getSize();
  const Size columns = op.getBatches().getSize() * op.getRepeats().getSize() *
                       op.getN().getSize();
  for (auto [number, output, width] :
       llvm::enumerate(op.getOutputs(), widths.take_back(outputs)))
    if (getNumElements(output) != (number == 2 ? columns : rows) * width ||
        (getElementType(output) != type && !getElementType(output).isF32()))
      return "each output to hold its value's width for each row, in f32 or "
             "the matrices' type";
  for (const Value stat : op.getStats())
    if (getNumElements(stat) != rows || !getElementType(stat).isF32())
      return "'stats' to hold an f32 for each row";
  return {};
}

static StringRef findBrokenRule(ChainOp op) {
  if (const StringRef broken = findBrokenTensorRule(op); !broken.empty())
    return broken;
  Builder builder(op.getContext());
  if (!hasShape(op.getStart(), 2,
                op.getMatrices().size() + 2 * op.getOutputs().size()) ||
      !yieldsOnly(op.getStart(), builder.getI64Type()))
    return "'start' to take a batch and a repeat, and to yield an i64 for each "
           "matrix and two for each output";
  if (!hasShape(op.getWeights(), 4 + op.getNumScores(),
                op.getOutputs().size() + op.hasSoftmax() - op.hasCrosswise()) ||
      !yieldsOnly(op.getWeights(), builder.getF32Type()))
    return "'weights' to take a position and its scores, to store nothing, and "
           "to yield each weight or a logit and a factor";
  if (!op.getLive().empty() && (!hasShape(op.getLive(), 4, 1) ||
                                !yieldsOnly(op.getLive(), builder.getI1Type())))
    return "'live' to take a position, to store nothing and to yield an i1";
  return {};
}

LogicalResult ChainOp::verifyRegions() {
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
