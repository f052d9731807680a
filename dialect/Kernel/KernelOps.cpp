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

void GfkDialect::registerKernelOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Kernel/KernelOps.cpp.inc"
      >();
}

std::pair<Size, Size> GemmOp::getStoredShape(unsigned matrix) {
  const Size k =
      cast<SizeAttr>(getKs()[matrix / getMatricesPerTerm()]).getSize();
  const Size width =
      matrix % getMatricesPerTerm() == 0
          ? getM().getSize()
          : getN().getSize() *
                static_cast<int64_t>(getInterleaved() ? getParts() : 1);
  return getLayout(matrix).getKContiguous() ? std::pair(width, k)
                                            : std::pair(k, width);
}

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

static void getLaunchEffects(LaunchOpInterface op, Effects &effects) {
  if (!op.getPlacesAttr())
    return;
  effects.emplace_back(MemoryEffects::Read::get());
  effects.emplace_back(MemoryEffects::Write::get());
}

void KernelOp::getEffects(Effects &effects) {
  getLaunchEffects(*this, effects);
}

void ChunksOp::getEffects(Effects &effects) {
  getLaunchEffects(*this, effects);
}

} // namespace mlir::gf
