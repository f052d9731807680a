#include "dialect/Interfaces/OpDefinitions.h"
#include "dialect/Kernel/KernelOps.h"
#include "dialect/Kernel/TrustedOps.h"

#define GET_OP_CLASSES
#include "dialect/Kernel/FusionOps.cpp.inc"

namespace mlir::gf {

void GfkDialect::registerFusionOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Kernel/FusionOps.cpp.inc"
      >();
}

// fusion

LogicalResult FusionOp::verifyRegions() {
  Block &body = *getBody();
  if (body.getNumArguments() != 0 || body.empty() ||
      !isa<YieldOp>(body.back()) || getYielded().getTypes() != getResultTypes())
    return emitOpError("expects its block to take nothing and to yield its "
                       "results");
  for (Operation &op : body.without_terminator())
    if (!isa<GraphOpInterface>(op) || isa<CompositeOpInterface>(op))
      return op.emitOpError("cannot stand in a fusion, which holds primitives");
  if (llvm::any_of(getYielded(), [&](Value value) {
        return value.getParentBlock() != &body;
      }))
    return emitOpError("expects to yield values of its own block");
  if (getTile().has_value() != getTileColumns().has_value() ||
      getTileColumns().value_or(1) < 1)
    return emitOpError("expects a tile to come with a positive 'tile_columns'");
  return success();
}

// materialize

Value MaterializeOp::buildScalar(ScalarBuilder &, ValueRange operands) {
  return operands[0];
}

// gemm_sum

void GemmSumOp::stateRules(Rules &rules) {
  rules.require(!getTerms().empty(), "at least one term");
  for (Value term : getTerms())
    rules.sameShape({"result", getResult()}, {"terms", term});
}

Value GemmSumOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  Value sum = operands[0];
  for (Value term : operands.drop_front())
    sum = s.create<arith::AddFOp>(sum, term);
  return sum;
}

// column_reduce

void ColumnReduceOp::stateRules(Rules &rules) {
  rules.require(!getReducer().isSoftmax(), "a reducer with one total");
  stateSegmentSumRules(rules, *this);
}

// tile_reduce and tile_max

static void stateTileRules(Rules &rules, Operation *op, int64_t width) {
  Named x{"x", op->getOperand(0)};
  rules.hasLastAxis(x);
  rules.require(x[-1].isStatic(), "a static last axis");

  if (!rules.require(width > 0, "a positive 'width'", width))
    return;
  const int64_t tiles = llvm::divideCeilSigned(x[-1].getStaticOr(0), width);
  for (Value result : op->getResults())
    rules.shape({"result", result}, x.with(-1, {tiles, "the tiles"}));
}

void TileReduceOp::stateRules(Rules &rules) {
  rules.require(getNumResults() == getReducer().getNumTotals(),
                "a result for each total");
  stateTileRules(rules, *this, getWidth());
}

void TileMaxOp::stateRules(Rules &rules) {
  stateTileRules(rules, *this, getWidth());
}

} // namespace mlir::gf
