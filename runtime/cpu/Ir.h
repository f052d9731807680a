// Structured control flow and stored types, for those who build LLVM IR.
#pragma once

#include "gradfuse/DType.h"

#include "llvm/IR/IRBuilder.h"

namespace gradfuse::cpu {

using IrBuilder = llvm::IRBuilder<>;

inline llvm::BasicBlock *addBlock(IrBuilder &ir) {
  return llvm::BasicBlock::Create(ir.getContext(), "",
                                  ir.GetInsertBlock()->getParent());
}

inline void emitLoop(IrBuilder &ir, llvm::Value *begin, llvm::Value *end,
                     int64_t step,
                     llvm::function_ref<void(llvm::Value *)> body) {
  llvm::BasicBlock *before = ir.GetInsertBlock();
  llvm::BasicBlock *inside = addBlock(ir);
  llvm::BasicBlock *after = addBlock(ir);
  ir.CreateCondBr(ir.CreateICmpSLT(begin, end), inside, after);
  ir.SetInsertPoint(inside);
  llvm::PHINode *index = ir.CreatePHI(ir.getInt64Ty(), 2);
  index->addIncoming(begin, before);
  body(index);
  llvm::Value *next = ir.CreateNSWAdd(index, ir.getInt64(step));
  index->addIncoming(next, ir.GetInsertBlock());
  ir.CreateCondBr(ir.CreateICmpSLT(next, end), inside, after);
  ir.SetInsertPoint(after);
}

inline void emitIf(IrBuilder &ir, llvm::Value *condition,
                   llvm::function_ref<void()> body) {
  llvm::BasicBlock *inside = addBlock(ir);
  llvm::BasicBlock *after = addBlock(ir);
  ir.CreateCondBr(condition, inside, after);
  ir.SetInsertPoint(inside);
  body();
  ir.CreateBr(after);
  ir.SetInsertPoint(after);
}

/// Memory for `count` of `type`, which lasts as long as the function.
inline llvm::Value *createLocal(IrBuilder &ir, llvm::Type *type,
                                int64_t count = 1) {
  llvm::BasicBlock &entry = ir.GetInsertBlock()->getParent()->getEntryBlock();
  return IrBuilder(&entry, entry.begin())
      .CreateAlloca(llvm::ArrayType::get(type, count));
}

/// From the bits of a bf16 or an f16, or a vector of them, to f32.
inline llvm::Value *emitWiden(IrBuilder &ir, llvm::Value *bits, DType type) {
  const auto like = [&](llvm::Type *element) {
    return bits->getType()->getWithNewType(element);
  };
  if (type == DType::F16)
    return ir.CreateFPExt(ir.CreateBitCast(bits, like(ir.getHalfTy())),
                          like(ir.getFloatTy()));
  return ir.CreateBitCast(
      ir.CreateShl(ir.CreateZExt(bits, like(ir.getInt32Ty())), 16),
      like(ir.getFloatTy()));
}

} // namespace gradfuse::cpu
