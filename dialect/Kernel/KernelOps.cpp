#include "dialect/Kernel/KernelOps.h"

#include "mlir/IR/OpImplementation.h"

namespace mlir::gf {

static ParseResult
parseOffset(OpAsmParser &parser, AffineMapAttr &map,
            SmallVectorImpl<OpAsmParser::UnresolvedOperand> &indices) {
  SmallVector<OpAsmParser::UnresolvedOperand> symbols;
  AffineExpr offset;
  if (parser.parseAffineExprOfSSAIds(indices, symbols, offset))
    return failure();
  if (!symbols.empty())
    return parser.emitError(symbols[0].location, "an offset has no symbols");
  map = AffineMapAttr::get(AffineMap::get(indices.size(), 0, offset));
  return success();
}

static void printOffset(OpAsmPrinter &printer, Operation *, AffineMapAttr map,
                        ValueRange indices) {
  printer.printAffineExprOfSSAIds(map.getValue().getResult(0), indices, {});
}

} // namespace mlir::gf

#define GET_OP_CLASSES
#include "dialect/Kernel/KernelOps.cpp.inc"

namespace mlir::gf {

void GfDialect::registerKernelOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Kernel/KernelOps.cpp.inc"
      >();
}

int64_t getElementBytes(Value tensor) {
  return llvm::divideCeil(getTensorType(tensor).getElementTypeBitWidth(), 8);
}

Type getScalarType(Type elementType) {
  return isa<FloatType>(elementType)
             ? Float32Type::get(elementType.getContext())
             : elementType;
}

LogicalResult KernelOp::verify() {
  SmallVector<Type> expected(getOperandTypes());
  llvm::append_range(expected, getResultTypes());
  if (getBody()->getArgumentTypes() != TypeRange(expected))
    return emitOpError(
        "expects its block to take the inputs, then the results");
  if (!llvm::hasSingleElement(*getBody()) ||
      !isa<RowsOp, SegmentsOp, GemmOp, SortOp>(getTemplate()))
    return emitOpError("expects its block to hold one skeleton");
  if (getPlaces() && getPlaces()->size() != getNumResults())
    return emitOpError("expects one place for each result");
  return success();
}

LogicalResult ChunksOp::verify() {
  if (getBody()->getNumArguments() != getNumOperands())
    return emitOpError("expects its block to take one argument an operand");
  if (getBody()->empty() || !isa<YieldOp>(getBody()->back()) ||
      getBody()->back().getNumOperands() != getNumResults())
    return emitOpError("expects its block to yield one value a result");
  if (getCarried().size() > getNumResults())
    return emitOpError("expects a result for each carried tensor");
  return success();
}

LogicalResult GemmOp::verify() {
  const size_t expected = getKs().size() * getMatricesPerTerm();
  if (getMatrices().size() != expected || getLayouts().size() != expected ||
      getGathers().size() != expected)
    return emitOpError() << "expects " << expected
                         << " matrices, each with a layout and a gather";
  if (getEpilogue().getNumArguments() != 3 + getParts() + hasMaximum())
    return emitOpError("expects its epilogue to take a group, a row, a column "
                       "and a sum for each part")
           << (hasMaximum() ? ", and then the maximum" : "");
  return success();
}

} // namespace mlir::gf
