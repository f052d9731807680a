// The ops of `arith` and `math`. None carries a fast-math flag, so LLVM never
// merges a multiplication into an addition.
#include "lib/Target/CPU/BlockEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"

#include <array>

namespace mlir::gf::native {

using llvm::CmpInst;
using llvm::Instruction;
namespace Intrinsic = llvm::Intrinsic;

llvm::Type *convertType(IrBuilder &ir, Type type) {
  if (auto integer = dyn_cast<IntegerType>(type))
    return ir.getIntNTy(integer.getWidth());
  return type.isIndex() ? ir.getInt64Ty() : ir.getFloatTy();
}

/// A lane that is not live may hold a divisor of 0, which must not trap.
static llvm::Value *divide(IrBuilder &ir, llvm::Value *lhs, llvm::Value *rhs) {
  llvm::Value *one = llvm::ConstantInt::get(rhs->getType(), 1);
  return ir.CreateSDiv(lhs, ir.CreateSelect(ir.CreateIsNull(rhs), one, rhs));
}

llvm::Value *emitFloorDivide(IrBuilder &ir, llvm::Value *lhs,
                             llvm::Value *rhs) {
  if (auto *constant = llvm::dyn_cast<llvm::Constant>(rhs);
      constant &&
      (!rhs->getType()->isVectorTy() || constant->getSplatValue()) &&
      !llvm::isa<llvm::UndefValue>(constant)) {
    const APInt &divisor = constant->getUniqueInteger();
    if (divisor.isStrictlyPositive() && divisor.isPowerOf2())
      return ir.CreateAShr(lhs, divisor.logBase2());
  }
  llvm::Value *quotient = divide(ir, lhs, rhs);
  llvm::Value *isInexact = ir.CreateICmpNE(ir.CreateMul(quotient, rhs), lhs);
  llvm::Value *isTooHigh =
      ir.CreateAnd(isInexact, ir.CreateIsNeg(ir.CreateXor(lhs, rhs)));
  return ir.CreateSub(quotient, ir.CreateZExt(isTooHigh, lhs->getType()));
}

static llvm::Value *emitConstant(IrBuilder &ir, arith::ConstantOp op) {
  llvm::Type *type = convertType(ir, op.getType());
  if (auto integer = dyn_cast<IntegerAttr>(op.getValue()))
    return llvm::ConstantInt::get(type, integer.getValue());
  return llvm::ConstantFP::get(type, cast<FloatAttr>(op.getValue()).getValue());
}

/// The ops that are one instruction or intrinsic of LLVM, or else null.
static llvm::Value *emitDirect(IrBuilder &ir, StringRef name,
                               ArrayRef<llvm::Value *> operands,
                               llvm::Type *type) {
  const unsigned opcode = llvm::StringSwitch<unsigned>(name)
                              .Case("arith.addf", Instruction::FAdd)
                              .Case("arith.subf", Instruction::FSub)
                              .Case("arith.mulf", Instruction::FMul)
                              .Case("arith.divf", Instruction::FDiv)
                              .Case("arith.negf", Instruction::FNeg)
                              .Case("arith.addi", Instruction::Add)
                              .Case("arith.subi", Instruction::Sub)
                              .Case("arith.muli", Instruction::Mul)
                              .Case("arith.andi", Instruction::And)
                              .Case("arith.ori", Instruction::Or)
                              .Case("arith.xori", Instruction::Xor)
                              .Case("arith.extsi", Instruction::SExt)
                              .Case("arith.extui", Instruction::ZExt)
                              .Case("arith.trunci", Instruction::Trunc)
                              .Case("arith.sitofp", Instruction::SIToFP)
                              .Case("arith.uitofp", Instruction::UIToFP)
                              .Default(0);
  if (Instruction::isCast(opcode))
    return ir.CreateCast(static_cast<Instruction::CastOps>(opcode), operands[0],
                         type);
  if (opcode != 0)
    return ir.CreateNAryOp(opcode, operands);
  const Intrinsic::ID intrinsic =
      llvm::StringSwitch<Intrinsic::ID>(name)
          .Case("arith.maximumf", Intrinsic::maximum)
          .Case("arith.minimumf", Intrinsic::minimum)
          .Case("arith.maxsi", Intrinsic::smax)
          .Case("arith.minsi", Intrinsic::smin)
          .Case("arith.fptosi", Intrinsic::fptosi_sat)
          .Case("math.absf", Intrinsic::fabs)
          .Case("math.sqrt", Intrinsic::sqrt)
          .Default(Intrinsic::not_intrinsic);
  return intrinsic == Intrinsic::not_intrinsic
             ? nullptr
             : ir.CreateIntrinsic(type, intrinsic, operands);
}

llvm::Value *emitArithmetic(IrBuilder &ir, Operation *op,
                            ArrayRef<llvm::Value *> operands) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return emitConstant(ir, constant);
  if (operands.empty() || op->getNumResults() != 1)
    return nullptr;
  llvm::Value *x = operands.front();
  llvm::Value *y = operands.back();
  llvm::Type *type =
      x->getType()->getWithNewType(convertType(ir, op->getResult(0).getType()));
  return TypeSwitch<Operation *, llvm::Value *>(op)
      .Case([&](arith::CmpFOp compare) {
        constexpr std::array kPredicates = {
            CmpInst::FCMP_FALSE, CmpInst::FCMP_OEQ, CmpInst::FCMP_OGT,
            CmpInst::FCMP_OGE,   CmpInst::FCMP_OLT, CmpInst::FCMP_OLE,
            CmpInst::FCMP_ONE,   CmpInst::FCMP_ORD, CmpInst::FCMP_UEQ,
            CmpInst::FCMP_UGT,   CmpInst::FCMP_UGE, CmpInst::FCMP_ULT,
            CmpInst::FCMP_ULE,   CmpInst::FCMP_UNE, CmpInst::FCMP_UNO,
            CmpInst::FCMP_TRUE};
        return ir.CreateFCmp(
            kPredicates[static_cast<size_t>(compare.getPredicate())], x, y);
      })
      .Case([&](arith::CmpIOp compare) {
        constexpr std::array kPredicates = {
            CmpInst::ICMP_EQ,  CmpInst::ICMP_NE,  CmpInst::ICMP_SLT,
            CmpInst::ICMP_SLE, CmpInst::ICMP_SGT, CmpInst::ICMP_SGE,
            CmpInst::ICMP_ULT, CmpInst::ICMP_ULE, CmpInst::ICMP_UGT,
            CmpInst::ICMP_UGE};
        return ir.CreateICmp(
            kPredicates[static_cast<size_t>(compare.getPredicate())], x, y);
      })
      .Case([&](arith::SelectOp) { return ir.CreateSelect(x, operands[1], y); })
      .Case([&](arith::DivSIOp) { return divide(ir, x, y); })
      .Case([&](arith::FloorDivSIOp) { return emitFloorDivide(ir, x, y); })
      .Case([&](math::ExpOp) { return emitExp(ir, x); })
      .Case([&](math::LogOp) { return emitLog(ir, x); })
      .Case([&](math::Log1pOp) { return emitLog1p(ir, x); })
      .Case([&](math::TanhOp) { return emitTanh(ir, x); })
      .Case([&](math::ErfOp) { return emitErf(ir, x); })
      .Case([&](math::RsqrtOp) {
        return ir.CreateFDiv(llvm::ConstantFP::get(type, 1),
                             ir.CreateUnaryIntrinsic(Intrinsic::sqrt, x));
      })
      .Case([&](RoundOp round) {
        if (round.getPrecision().isBF16())
          return emitRoundToBf16(ir, x);
        return ir.CreateFPExt(
            ir.CreateFPTrunc(x, type->getWithNewType(ir.getHalfTy())), type);
      })
      .Default([&](Operation *) {
        return emitDirect(ir, op->getName().getStringRef(), operands, type);
      });
}

} // namespace mlir::gf::native
