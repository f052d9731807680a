#include "lib/Target/CPU/KernelModule.h"

#include "runtime/core/Frame.h"

#include "llvm/Bitcode/BitcodeWriter.h"

namespace mlir::gf::native {

using gradfuse::runtime::Status;
using gradfuse::runtime::StatusRecord;

/// No one load is wider.
static constexpr uint64_t kZeroBytes = 512;

KernelModule::KernelModule(KernelOp kernel, const KernelContext &context)
    : context(context), arguments(cpu::kHeaderWords, plan::SizeExpr(0)),
      kernel(kernel) {
  arguments[cpu::kStatusWord] = plan::StatusArgument{};
}

void KernelModule::setTemplate(cpu::KernelTemplate kernelTemplate,
                               ArrayRef<plan::Argument> words) {
  arguments[cpu::kTemplateWord] =
      plan::SizeExpr(static_cast<int64_t>(kernelTemplate));
  llvm::append_range(arguments, words);
}

void KernelModule::define(StringRef name, unsigned integers, unsigned pointers,
                          function_ref<void(ArrayRef<llvm::Value *>)> body,
                          llvm::Type *result) {
  SmallVector<llvm::Type *> types{ir.getPtrTy()};
  types.append(integers, ir.getInt64Ty());
  types.append(pointers, ir.getPtrTy());
  function = llvm::Function::Create(
      llvm::FunctionType::get(result ? result : ir.getVoidTy(), types, false),
      llvm::Function::ExternalLinkage, name, module);
  function->setDoesNotThrow();
  // The entry block is kept for locals and for loads of the arguments.
  ir.SetInsertPoint(llvm::BasicBlock::Create(llvmContext, "", function));
  llvm::BasicBlock *start = cpu::addBlock(ir);
  ir.CreateBr(start);
  ir.SetInsertPoint(start);
  SmallVector<llvm::Value *> parameters;
  for (llvm::Argument &parameter : llvm::drop_begin(function->args()))
    parameters.push_back(&parameter);
  body(parameters);
  if (!result)
    ir.CreateRetVoid();
}

llvm::Value *KernelModule::loadWord(size_t place, llvm::Type *type) {
  IrBuilder entry(function->getEntryBlock().getTerminator());
  llvm::Value *word = entry.CreateLoad(
      ir.getInt64Ty(),
      entry.CreateConstGEP1_64(ir.getInt64Ty(), function->getArg(0), place));
  return type->isPointerTy() ? entry.CreateIntToPtr(word, type) : word;
}

llvm::Value *KernelModule::getAddress(Value tensor) {
  const auto [found, isNew] =
      places.try_emplace(tensor.getAsOpaquePointer(), arguments.size());
  if (isNew)
    arguments.emplace_back(context.getView(tensor));
  return loadWord(found->second, ir.getPtrTy());
}

llvm::Value *KernelModule::getSize(const Size &size) {
  if (size.isStatic())
    return ir.getInt64(size.getStatic());
  // LLVM makes use of the known factor.
  const auto unit = SizeAttr::get(size.getSymbols().front().name.getContext(),
                                  size / size.getFactor());
  const auto [found, isNew] =
      places.try_emplace(unit.getAsOpaquePointer(), arguments.size());
  if (isNew)
    arguments.emplace_back(context.toExpr(unit.getSize()));
  return ir.CreateMul(loadWord(found->second, ir.getInt64Ty()),
                      ir.getInt64(size.getFactor()));
}

llvm::Value *KernelModule::getZeros() {
  if (!zeros) {
    zeros = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal(
        "zeros", llvm::ArrayType::get(ir.getInt8Ty(), kZeroBytes)));
    zeros->setInitializer(llvm::Constant::getNullValue(zeros->getValueType()));
    zeros->setLinkage(llvm::GlobalValue::PrivateLinkage);
    zeros->setConstant(true);
    zeros->setAlignment(llvm::Align(64));
  }
  return zeros;
}

bool KernelModule::isReadOnly(Value tensor) const {
  return llvm::none_of(
      ArrayRef(context.views).drop_front(kernel->getNumOperands()),
      [&](const plan::View &output) {
        return output.buffer == context.getView(tensor).buffer;
      });
}

void KernelModule::report(ReportOp op, llvm::Value *value) {
  reports.insert(op);
  llvm::Type *word = ir.getInt64Ty();
  const auto field = [&](llvm::Value *base, size_t offset) {
    return ir.CreatePtrAdd(base, ir.getInt64(offset));
  };
  llvm::Value *status = loadWord(cpu::kStatusWord, ir.getPtrTy());
  llvm::Value *record = ir.CreateIntToPtr(
      ir.CreateLoad(word, field(status, offsetof(Status, record))),
      ir.getPtrTy());
  llvm::Value *call =
      ir.CreateLoad(word, field(status, offsetof(Status, call)));
  llvm::Value *last = ir.CreateAtomicRMW(
      llvm::AtomicRMWInst::UMax, field(record, offsetof(StatusRecord, call)),
      call, llvm::Align(8), llvm::AtomicOrdering::Monotonic);
  cpu::emitIf(ir, ir.CreateICmpULT(last, call), [&] {
    llvm::Value *number =
        ir.getInt64(llvm::find(reports, op) - reports.begin());
    ir.CreateStore(ir.CreateAdd(loadWord(cpu::kFirstCheckWord, word), number),
                   field(record, offsetof(StatusRecord, check)));
    ir.CreateStore(ir.CreateSExt(value, word),
                   field(record, offsetof(StatusRecord, value)));
  });
}

std::string KernelModule::getBitcode() const {
  std::string bitcode;
  llvm::raw_string_ostream out(bitcode);
  llvm::WriteBitcodeToFile(module, out);
  return bitcode;
}

} // namespace mlir::gf::native
