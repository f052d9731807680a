// The ops of `arith` and `math`. None carries a fast-math flag, so LLVM never
// merges a multiplication into an addition.
#include "lib/Target/CPU/BlockEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringMap.h"

#include <array>
#include <variant>

namespace mlir::gf::native {

using llvm::CmpInst;
using llvm::Instruction;
namespace Intrinsic = llvm::Intrinsic;

llvm::Type *convertType(IrBuilder &ir, Type type) {
  if (auto integer = dyn_cast<IntegerType>(type))
    return ir.getIntNTy(integer.getWidth());
  return type.isIndex() ? ir.getInt64Ty() : ir.getFloatTy();
}

/// `rhs`, or 1 where the division would trap. A lane that is not live may hold
/// anything.
static llvm::Value *getSafeDivisor(IrBuilder &ir, llvm::Value *lhs,
                                   llvm::Value *rhs, bool isSigned) {
  llvm::Type *type = rhs->getType();
  llvm::Value *traps = ir.CreateIsNull(rhs);
  if (isSigned) {
    llvm::Value *least = llvm::ConstantInt::get(
        type, APInt::getSignMask(type->getScalarSizeInBits()));
    traps =
        ir.CreateOr(traps, ir.CreateAnd(ir.CreateICmpEQ(lhs, least),
                                        ir.CreateIsNull(ir.CreateNot(rhs))));
  }
  return ir.CreateSelect(traps, llvm::ConstantInt::get(type, 1), rhs);
}

/// Rounds toward zero, and then steps away from it if that is `rounding`'s way.
static llvm::Value *emitDivide(IrBuilder &ir, llvm::Value *lhs,
                               llvm::Value *rhs, bool isSigned,
                               APInt::Rounding rounding) {
  // With one bit, every divisor is 0 or its own inverse.
  if (lhs->getType()->isIntOrIntVectorTy(1))
    return lhs;
  llvm::Value *divisor = getSafeDivisor(ir, lhs, rhs, isSigned);
  llvm::Value *quotient =
      isSigned ? ir.CreateSDiv(lhs, divisor) : ir.CreateUDiv(lhs, divisor);
  if (rounding == APInt::Rounding::TOWARD_ZERO)
    return quotient;
  llvm::Value *steps = ir.CreateICmpNE(ir.CreateMul(quotient, divisor), lhs);
  const bool isDown = rounding == APInt::Rounding::DOWN;
  if (isSigned) {
    llvm::Value *isNegative = ir.CreateIsNeg(ir.CreateXor(lhs, rhs));
    steps = ir.CreateAnd(steps, isDown ? isNegative : ir.CreateNot(isNegative));
  }
  return ir.CreateBinOp(isDown ? Instruction::Sub : Instruction::Add, quotient,
                        ir.CreateZExt(steps, lhs->getType()));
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
  return emitDivide(ir, lhs, rhs, /*isSigned=*/true, APInt::Rounding::DOWN);
}

static llvm::Value *emitConstant(IrBuilder &ir, arith::ConstantOp op) {
  llvm::Type *type = convertType(ir, op.getType());
  if (auto integer = dyn_cast<IntegerAttr>(op.getValue()))
    return llvm::ConstantInt::get(type, integer.getValue());
  return llvm::ConstantFP::get(type, cast<FloatAttr>(op.getValue()).getValue());
}

static llvm::Value *emitRound(IrBuilder &ir, llvm::Value *x, Type precision) {
  if (precision.isBF16())
    return emitRoundToBf16(ir, x);
  return ir.CreateFPExt(
      ir.CreateFPTrunc(x, x->getType()->getWithNewType(ir.getHalfTy())),
      x->getType());
}

namespace {

/// An op, with its operands' values and the type of the result to emit.
struct Call {
  IrBuilder &ir;
  Operation *op;
  ArrayRef<llvm::Value *> operands;
  llvm::Type *type;

  llvm::Value *operator[](size_t number) const { return operands[number]; }
  llvm::Value *intrinsic(Intrinsic::ID id,
                         ArrayRef<llvm::Value *> arguments) const {
    return ir.CreateIntrinsic(type, id, arguments);
  }
};

using In = const Call &;
using Out = llvm::Value *;
using Unary = Out (*)(IrBuilder &, llvm::Value *);
using General = Out (*)(In);
/// A string names a function of the C library, which is called lane by lane.
using Form = std::variant<Instruction::BinaryOps, Instruction::CastOps,
                          Intrinsic::IndependentIntrinsics, const char *, Unary,
                          General>;

template <bool isSigned, APInt::Rounding rounding>
Out divide(In in) {
  return emitDivide(in.ir, in[0], in[1], isSigned, rounding);
}

template <bool isSigned>
Out remainder(In in) {
  Out quotient = divide<isSigned, APInt::Rounding::TOWARD_ZERO>(in);
  Out rest = in.ir.CreateSub(in[0], in.ir.CreateMul(quotient, in[1]));
  return in.ir.CreateSelect(in.ir.CreateIsNull(in[1]), in[1], rest);
}

template <bool isSigned>
Out highProduct(In in) {
  llvm::Type *wide = in.type->getExtendedType();
  Out product = in.ir.CreateMul(in.ir.CreateIntCast(in[0], wide, isSigned),
                                in.ir.CreateIntCast(in[1], wide, isSigned));
  return in.ir.CreateTrunc(
      in.ir.CreateLShr(product, in.type->getScalarSizeInBits()), in.type);
}

/// LLVM makes poison of a shift by the width or more.
template <Instruction::BinaryOps opcode>
Out shift(In in) {
  const unsigned last = in.type->getScalarSizeInBits() - 1;
  Out beyond = opcode == Instruction::AShr
                   ? in.ir.CreateAShr(in[0], last)
                   : llvm::Constant::getNullValue(in.type);
  return in.ir.CreateSelect(
      in.ir.CreateICmpULE(in[1], llvm::ConstantInt::get(in.type, last)),
      in.ir.CreateBinOp(opcode, in[0], in[1]), beyond);
}

template <bool isSigned>
Out resize(In in) {
  return in.ir.CreateIntCast(in[0], in.type, isSigned);
}

/// For the intrinsics whose second operand would allow poison.
template <Intrinsic::ID id>
Out neverPoison(In in) {
  return in.intrinsic(id, {in[0], in.ir.getFalse()});
}

template <llvm::FPClassTest classes>
Out isInClass(In in) {
  return in.ir.createIsFPClass(in[0], classes);
}

Out compareReals(In in) {
  constexpr std::array kPredicates = {
      CmpInst::FCMP_FALSE, CmpInst::FCMP_OEQ, CmpInst::FCMP_OGT,
      CmpInst::FCMP_OGE,   CmpInst::FCMP_OLT, CmpInst::FCMP_OLE,
      CmpInst::FCMP_ONE,   CmpInst::FCMP_ORD, CmpInst::FCMP_UEQ,
      CmpInst::FCMP_UGT,   CmpInst::FCMP_UGE, CmpInst::FCMP_ULT,
      CmpInst::FCMP_ULE,   CmpInst::FCMP_UNE, CmpInst::FCMP_UNO,
      CmpInst::FCMP_TRUE};
  const auto predicate = cast<arith::CmpFOp>(in.op).getPredicate();
  return in.ir.CreateFCmp(kPredicates[static_cast<size_t>(predicate)], in[0],
                          in[1]);
}

Out compareIntegers(In in) {
  constexpr std::array kPredicates = {CmpInst::ICMP_EQ,  CmpInst::ICMP_NE,
                                      CmpInst::ICMP_SLT, CmpInst::ICMP_SLE,
                                      CmpInst::ICMP_SGT, CmpInst::ICMP_SGE,
                                      CmpInst::ICMP_ULT, CmpInst::ICMP_ULE,
                                      CmpInst::ICMP_UGT, CmpInst::ICMP_UGE};
  const auto predicate = cast<arith::CmpIOp>(in.op).getPredicate();
  return in.ir.CreateICmp(kPredicates[static_cast<size_t>(predicate)], in[0],
                          in[1]);
}

Out powerOfReal(In in) { return emitPow(in.ir, in[0], in[1]); }

Out powerOfInteger(In in) {
  IrBuilder &ir = in.ir;
  Out one = llvm::ConstantInt::get(in.type, 1);
  Out power = cpu::createLocal(ir, in.type);
  ir.CreateStore(one, power);
  // Squares and multiplies, from the exponent's top bit down.
  const int64_t width = in.type->getScalarSizeInBits();
  cpu::emitLoop(ir, ir.getInt64(0), ir.getInt64(width), 1, [&](Out step) {
    Out count = ir.CreateTrunc(step, in.type->getScalarType());
    if (auto *vector = llvm::dyn_cast<llvm::VectorType>(in.type))
      count = ir.CreateVectorSplat(vector->getElementCount(), count);
    Out factor =
        ir.CreateSelect(ir.CreateIsNeg(ir.CreateShl(in[1], count)), in[0], one);
    Out last = ir.CreateLoad(in.type, power);
    ir.CreateStore(ir.CreateMul(ir.CreateMul(last, last), factor), power);
  });
  Out vanishes =
      ir.CreateAnd(ir.CreateIsNeg(in[1]),
                   ir.CreateICmpNE(neverPoison<Intrinsic::abs>(in), one));
  return ir.CreateSelect(vanishes, llvm::Constant::getNullValue(in.type),
                         ir.CreateLoad(in.type, power));
}

Out reciprocalRoot(In in) {
  return in.ir.CreateFDiv(llvm::ConstantFP::get(in.type, 1),
                          in.intrinsic(Intrinsic::sqrt, in[0]));
}

Out clamp(In in) {
  return in.ir.CreateMaximum(in.ir.CreateMinimum(in[0], in[2]), in[1]);
}

} // namespace

static const Form *findForm(OpResult result) {
  using enum APInt::Rounding;
  // `#1` marks the form of an op's second result.
  // clang-format off
  static const llvm::StringMap<Form> forms = {
    {"arith.addf", Instruction::FAdd},        {"arith.subf", Instruction::FSub},
    {"arith.mulf", Instruction::FMul},        {"arith.divf", Instruction::FDiv},
    {"arith.maximumf", Intrinsic::maximum},   {"arith.minimumf", Intrinsic::minimum},
    {"arith.maxnumf", Intrinsic::maximumnum}, {"arith.minnumf", Intrinsic::minimumnum},
    {"arith.remf", "fmodf"},                  {"arith.cmpf", compareReals},
    {"arith.negf", +[](In in) { return in.ir.CreateFNeg(in[0]); }},

    {"arith.addi", Instruction::Add},           {"arith.subi", Instruction::Sub},
    {"arith.muli", Instruction::Mul},           {"arith.cmpi", compareIntegers},
    {"arith.mulsi_extended", Instruction::Mul}, {"arith.mulsi_extended#1", highProduct<true>},
    {"arith.mului_extended", Instruction::Mul}, {"arith.mului_extended#1", highProduct<false>},
    {"arith.divsi", divide<true, TOWARD_ZERO>}, {"arith.divui", divide<false, TOWARD_ZERO>},
    {"arith.ceildivsi", divide<true, UP>},      {"arith.ceildivui", divide<false, UP>},
    {"arith.remsi", remainder<true>},           {"arith.remui", remainder<false>},
    {"arith.maxsi", Intrinsic::smax},           {"arith.maxui", Intrinsic::umax},
    {"arith.minsi", Intrinsic::smin},           {"arith.minui", Intrinsic::umin},
    {"arith.andi", Instruction::And},           {"arith.ori", Instruction::Or},
    {"arith.xori", Instruction::Xor},           {"arith.shli", shift<Instruction::Shl>},
    {"arith.shrsi", shift<Instruction::AShr>},  {"arith.shrui", shift<Instruction::LShr>},
    {"arith.floordivsi", +[](In in) { return emitFloorDivide(in.ir, in[0], in[1]); }},
    {"arith.select", +[](In in) { return in.ir.CreateSelect(in[0], in[1], in[2]); }},

    {"arith.extsi", Instruction::SExt},      {"arith.extui", Instruction::ZExt},
    {"arith.index_cast", resize<true>},      {"arith.index_castui", resize<false>},
    {"arith.sitofp", Instruction::SIToFP},   {"arith.uitofp", Instruction::UIToFP},
    {"arith.fptosi", Intrinsic::fptosi_sat}, {"arith.fptoui", Intrinsic::fptoui_sat},
    {"arith.trunci", Instruction::Trunc},    {"arith.bitcast", Instruction::BitCast},

    {"math.exp", emitExp},    {"math.exp2", emitExp2},    {"math.expm1", emitExpm1},
    {"math.log", emitLog},    {"math.log1p", emitLog1p},  {"math.tanh", emitTanh},
    {"math.sin", emitSin},    {"math.cos", emitCos},      {"math.erf", emitErf},
    {"math.sincos", emitSin}, {"math.sincos#1", emitCos}, {"math.rsqrt", reciprocalRoot},
    {"math.log2", "log2f"},   {"math.log10", "log10f"},   {"math.cbrt", "cbrtf"},
    {"math.asin", "asinf"},   {"math.acos", "acosf"},     {"math.atan", "atanf"},
    {"math.asinh", "asinhf"}, {"math.acosh", "acoshf"},   {"math.atanh", "atanhf"},
    {"math.sinh", "sinhf"},   {"math.cosh", "coshf"},     {"math.tan", "tanf"},
    {"math.atan2", "atan2f"}, {"math.erfc", "erfcf"},     {"math.clampf", clamp},
    {"math.powf", powerOfReal},                   {"math.fpowi", powerOfReal},
    {"math.sqrt", Intrinsic::sqrt},               {"math.fma", Intrinsic::fma},
    {"math.absf", Intrinsic::fabs},               {"math.copysign", Intrinsic::copysign},
    {"math.floor", Intrinsic::floor},             {"math.ceil", Intrinsic::ceil},
    {"math.round", Intrinsic::round},             {"math.roundeven", Intrinsic::roundeven},
    {"math.trunc", Intrinsic::trunc},             {"math.ipowi", powerOfInteger},
    {"math.isnan", isInClass<llvm::fcNan>},       {"math.isinf", isInClass<llvm::fcInf>},
    {"math.isfinite", isInClass<llvm::fcFinite>}, {"math.isnormal", isInClass<llvm::fcNormal>},
    {"math.absi", neverPoison<Intrinsic::abs>},   {"math.ctpop", Intrinsic::ctpop},
    {"math.ctlz", neverPoison<Intrinsic::ctlz>},  {"math.cttz", neverPoison<Intrinsic::cttz>},
  };
  // clang-format on
  const auto found =
      forms.find(result.getOwner()->getName().getStringRef().str() +
                 (result.getResultNumber() == 0 ? "" : "#1"));
  return found == forms.end() ? nullptr : &found->second;
}

static bool isSupported(Type type) {
  return type.isF32() || type.isIndex() || type.isSignlessInteger(1) ||
         type.isSignlessInteger(32) || type.isSignlessInteger(64);
}

llvm::Value *emitArithmetic(IrBuilder &ir, OpResult result,
                            ArrayRef<llvm::Value *> operands) {
  Operation *op = result.getOwner();
  if (!isSupported(result.getType()) ||
      !llvm::all_of(op->getOperandTypes(), isSupported))
    return nullptr;
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return emitConstant(ir, constant);
  if (auto round = dyn_cast<RoundOp>(op))
    return emitRound(ir, operands[0], round.getPrecision());
  const Form *form = findForm(result);
  if (!form)
    return nullptr;
  llvm::Type *type =
      operands[0]->getType()->getWithNewType(convertType(ir, result.getType()));
  if (const auto *opcode = std::get_if<Instruction::BinaryOps>(form))
    return ir.CreateBinOp(*opcode, operands[0], operands[1]);
  if (const auto *opcode = std::get_if<Instruction::CastOps>(form))
    return ir.CreateCast(*opcode, operands[0], type);
  if (const auto *id = std::get_if<Intrinsic::IndependentIntrinsics>(form))
    return ir.CreateIntrinsic(type, *id, operands);
  if (const auto *name = std::get_if<const char *>(form))
    return emitLibraryCall(ir, *name, operands);
  if (const auto *unary = std::get_if<Unary>(form))
    return (*unary)(ir, operands[0]);
  return std::get<General>(*form)({ir, op, operands, type});
}

} // namespace mlir::gf::native
