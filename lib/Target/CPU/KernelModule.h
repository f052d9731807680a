#pragma once

#include "lib/Plan/KernelContext.h"
#include "lib/Target/CPU/Math.h"
#include "runtime/cpu/Abi.h"

#include "llvm/IR/Module.h"

namespace mlir::gf::native {

namespace cpu = gradfuse::cpu;

/// One kernel's LLVM module while it is built, and the arguments that it takes.
/// The module names no target.
class KernelModule {
public:
  KernelModule(KernelOp kernel, const KernelContext &context);

  /// Comes before any function.
  void setTemplate(cpu::KernelTemplate kernelTemplate,
                   ArrayRef<plan::Argument> words = {});
  /// Defines a function of `cpu::Body`. It takes the arguments, `integers` i64
  /// and `pointers` pointers; `body` gets all but the first, and returns the
  /// `result`, if there is one.
  void define(StringRef name, unsigned integers, unsigned pointers,
              function_ref<void(ArrayRef<llvm::Value *>)> body,
              llvm::Type *result = nullptr);

  llvm::Value *getAddress(Value tensor);
  llvm::Value *getSize(const Size &size);
  /// Memory that a load reads in place of a tensor when its guard is false.
  llvm::Value *getZeros();
  /// Whether nothing that the kernel stores can land in `tensor`.
  bool isReadOnly(Value tensor) const;
  llvm::Value *min(llvm::Value *lhs, llvm::Value *rhs) {
    return ir.CreateBinaryIntrinsic(llvm::Intrinsic::smin, lhs, rhs);
  }
  /// Records `value` as `op`'s, unless the call has a record already.
  void report(ReportOp op, llvm::Value *value);

  std::string getBitcode() const;

  const KernelContext &context;
  llvm::LLVMContext llvmContext;
  IrBuilder ir{llvmContext};
  std::vector<plan::Argument> arguments;
  llvm::SetVector<Operation *> reports;
  /// The first op that has no form on the CPU.
  Operation *unsupported = nullptr;

private:
  llvm::Value *loadWord(size_t place, llvm::Type *type);

  KernelOp kernel;
  llvm::Module module{"kernel", llvmContext};
  llvm::Function *function = nullptr;
  llvm::GlobalVariable *zeros = nullptr;
  /// The place among the arguments of each tensor, and of each symbol.
  DenseMap<const void *, size_t> places;
};

} // namespace mlir::gf::native
