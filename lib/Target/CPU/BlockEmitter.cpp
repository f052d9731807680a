#include "lib/Target/CPU/BlockEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gf::native {

llvm::Value *BlockEmitter::toVector(Lanes lanes) {
  if (lanes.isVector())
    return lanes.value;
  llvm::Value *first = ir.CreateVectorSplat(kLanes, lanes.value);
  if (lanes.step == 0)
    return first;
  SmallVector<llvm::Constant *> steps;
  for (const int64_t lane : llvm::seq(kLanes))
    steps.push_back(llvm::ConstantInt::getSigned(lanes.value->getType(),
                                                 lane * lanes.step));
  return ir.CreateAdd(first, llvm::ConstantVector::get(steps));
}

llvm::Value *BlockEmitter::materialize(Lanes lanes) {
  return lanes.isUniform() ? lanes.value : toVector(lanes);
}

void BlockEmitter::bind(ValueRange scalars, ArrayRef<Lanes> lanes) {
  for (auto [scalar, each] : llvm::zip_equal(scalars, lanes))
    values[scalar] = each;
}

void BlockEmitter::forLanes(llvm::Value *begin, llvm::Value *end,
                            const std::optional<Size> &extent,
                            function_ref<void(Lanes)> body) {
  llvm::Value *fullEnd = ir.CreateAnd(end, -kLanes);
  if (!extent || !extent->isStaticAtMost(kLanes - 1))
    cpu::emitLoop(ir, begin, fullEnd, kLanes,
                  [&](llvm::Value *first) { body({first, 1}); });
  if (extent && extent->getFactor() % kLanes == 0)
    return;
  llvm::Value *isRagged = ir.CreateICmpSLT(fullEnd, end);
  cpu::emitIf(
      ir, ir.CreateAnd(isRagged, ir.CreateICmpSLE(begin, fullEnd)), [&] {
        llvm::Value *live =
            ir.CreateAnd(extent ? module.getSize(*extent) : end, kLanes - 1);
        llvm::Value *bound = toVector({ir.CreateTrunc(live, ir.getInt32Ty())});
        mask = ir.CreateICmpSLT(toVector({ir.getInt32(0), 1}), bound);
        body({fullEnd, 1});
        mask = nullptr;
      });
}

Lanes BlockEmitter::emitOffset(AffineExpr expr, ValueRange indices) {
  return emitOffset(expr, llvm::map_to_vector(indices, [&](Value index) {
                      return values.at(index);
                    }));
}

Lanes BlockEmitter::emitOffset(AffineExpr expr, ArrayRef<Lanes> indices) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return {ir.getInt64(constant.getValue())};
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return indices[dim.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  const Lanes lhs = emitOffset(binary.getLHS(), indices);
  const Lanes rhs = emitOffset(binary.getRHS(), indices);
  const AffineExprKind kind = expr.getKind();
  if (!lhs.isVector() && !rhs.isVector()) {
    if (kind == AffineExprKind::Add)
      return {ir.CreateAdd(lhs.value, rhs.value), lhs.step + rhs.step};
    if (auto factor = dyn_cast<AffineConstantExpr>(binary.getRHS());
        factor && kind == AffineExprKind::Mul)
      return {ir.CreateMul(lhs.value, rhs.value), lhs.step * factor.getValue()};
  }
  const bool isUniform = lhs.isUniform() && rhs.isUniform();
  llvm::Value *left = isUniform ? lhs.value : toVector(lhs);
  llvm::Value *right = isUniform ? rhs.value : toVector(rhs);
  if (kind == AffineExprKind::Add)
    return {ir.CreateAdd(left, right)};
  if (kind == AffineExprKind::Mul)
    return {ir.CreateMul(left, right)};
  llvm::Value *quotient = emitFloorDivide(ir, left, right);
  if (kind == AffineExprKind::Mod)
    return {ir.CreateSub(left, ir.CreateMul(quotient, right))};
  return {quotient};
}

void BlockEmitter::emitReport(ReportOp op) {
  if (footprint)
    return;
  const Lanes ok = values.at(op.getOk());
  const Lanes value = values.at(op.getValue());
  if (ok.isUniform() && value.isUniform())
    return cpu::emitIf(ir, ir.CreateNot(ok.value),
                       [&] { module.report(op, value.value); });
  llvm::Value *bad = ir.CreateNot(toVector(ok));
  if (mask)
    bad = ir.CreateAnd(bad, mask);
  cpu::emitIf(ir, ir.CreateOrReduce(bad), [&] {
    llvm::Value *lane = ir.CreateCountTrailingZeroElems(ir.getInt32Ty(), bad);
    module.report(op, ir.CreateExtractElement(toVector(value), lane));
  });
}

std::optional<Lanes> BlockEmitter::emitLinear(Operation *op) {
  if (!isa<arith::IndexCastOp, arith::AddIOp, arith::SubIOp>(op))
    return std::nullopt;
  const Type type = op->getResult(0).getType();
  const Lanes lhs = values.at(op->getOperands().front());
  const Lanes rhs = values.at(op->getOperands().back());
  if (lhs.isVector() || rhs.isVector() || type.isInteger(1))
    return std::nullopt;
  if (isa<arith::IndexCastOp>(op))
    return Lanes{ir.CreateSExtOrTrunc(lhs.value, convertType(ir, type)),
                 lhs.step};
  // A narrower sum might wrap between two lanes.
  if (!type.isIndex())
    return std::nullopt;
  if (isa<arith::AddIOp>(op))
    return Lanes{ir.CreateAdd(lhs.value, rhs.value), lhs.step + rhs.step};
  return Lanes{ir.CreateSub(lhs.value, rhs.value), lhs.step - rhs.step};
}

void BlockEmitter::emitElementwise(Operation *op) {
  const bool isUniform = llvm::all_of(op->getOperands(), [&](Value operand) {
    return values.at(operand).isUniform();
  });
  SmallVector<llvm::Value *> operands;
  for (const Value operand : op->getOperands())
    operands.push_back(isUniform ? values.at(operand).value
                                 : toVector(values.at(operand)));
  bool isCovered = op->getNumResults() != 0;
  for (const OpResult result : op->getResults()) {
    llvm::Value *value = emitArithmetic(ir, result, operands);
    isCovered &= value != nullptr;
    values[result] = {
        value ? value
              : llvm::PoisonValue::get(convertType(ir, result.getType()))};
  }
  if (!isCovered && !module.unsupported)
    module.unsupported = op;
}

void BlockEmitter::emitOp(Operation *op) {
  const auto define = [&](Lanes lanes) { values[op->getResult(0)] = lanes; };
  TypeSwitch<Operation *>(op)
      .Case([&](LoadOp load) { define({emitLoad(load)}); })
      .Case([&](StoreOp store) { emitStore(store); })
      .Case([&](ReportOp report) { emitReport(report); })
      .Case([&](IndexOp index) {
        define(emitOffset(index.getMap().getResult(0), index.getIndices()));
      })
      .Case([&](SymbolOp symbol) {
        define({module.getSize(symbol.getSize().getSize())});
      })
      .Default([&](Operation *) {
        if (const std::optional<Lanes> linear = emitLinear(op))
          return define(*linear);
        emitElementwise(op);
      });
}

SmallVector<Lanes> BlockEmitter::emitBlock(Block &block,
                                           ArrayRef<Lanes> arguments) {
  bind(block.getArguments(), arguments);
  for (Operation &op : block.without_terminator())
    emitOp(&op);
  SmallVector<Lanes> yielded;
  for (const Value value : block.getTerminator()->getOperands())
    yielded.push_back(values.at(value));
  return yielded;
}

SmallVector<Lanes> BlockEmitter::emitAlignedBlock(Block &block,
                                                  ArrayRef<Lanes> arguments) {
  if (mask)
    return emitBlock(block, arguments);
  const LaneOffsetMap shared = findLaneOffsets(block, kLanes);
  SmallVector<Lanes> position(arguments);
  position.back() = {
      ir.CreateExactUDiv(arguments.back().value, ir.getInt64(kLanes))};
  bind(block.getArguments(), arguments);
  for (Operation &op : block.without_terminator()) {
    const auto *found = shared.find(&op);
    if (found == shared.end() || found->second.countSpanned() > kLanes) {
      emitOp(&op);
      continue;
    }
    const LaneOffsets &offsets = found->second;
    llvm::Value *value = emitOffset(offsets.base, position).value;
    if (auto load = dyn_cast<LoadOp>(op)) {
      value = emitSharedLoad(load, value, offsets);
    } else if (offsets.countSpanned() > 1) {
      const SmallVector<uint64_t> lanes(offsets.lanes.begin(),
                                        offsets.lanes.end());
      value =
          ir.CreateAdd(toVector({value}),
                       llvm::ConstantDataVector::get(ir.getContext(), lanes));
    }
    values[op.getResult(0)] = {value};
  }
  return llvm::map_to_vector(block.getTerminator()->getOperands(),
                             [&](Value value) { return values.at(value); });
}

} // namespace mlir::gf::native
