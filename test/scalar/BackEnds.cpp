#include "test/scalar/BackEnds.h"

#include "lib/Interpreter/Scalar.h"
#include "lib/Target/CPU/BlockEmitter.h"
#include "lib/Target/CUDA/BlockPrinter.h"
#include "runtime/cpu/HostCompiler.h"
#include "runtime/cpu/ThreadPool.h"
#include "runtime/cuda/jit/Jit.h"
#include "test/Take.h"

#include "llvm/Bitcode/BitcodeWriter.h"

#include <bit>
#include <cuda.h>

using namespace mlir;

namespace gradfuse::test {

[[noreturn]] static void refuse(Operation *op) {
  throw std::invalid_argument(op->getName().getStringRef().str());
}

/// Where an operand's column starts in `Samples`, in words.
static int64_t locate(const Samples &samples, BlockArgument operand) {
  return samples.get(operand.getArgNumber(), operand.getType()).data() -
         samples.reals[0].data();
}

std::vector<Column> runOnInterpreter(Results results, const Samples &samples) {
  std::vector<Column> columns(results.size());
  for (auto [result, column] : llvm::zip(results, columns)) {
    Block &block = *result.getOwner()->getBlock();
    gf::ScalarProgram program(block, /*exact=*/false);
    for (int i = 0; i < kSamples; ++i) {
      for (const BlockArgument operand : block.getArguments()) {
        const Type type = operand.getType();
        const Word word = samples.get(operand.getArgNumber(), type)[i];
        if (type.isFloat())
          program[operand].real = std::bit_cast<float>(uint32_t(word));
        else
          program[operand].integer = type.isInteger(1)    ? word & 1
                                     : type.isInteger(32) ? int32_t(word)
                                                          : word;
      }
      program.run([&](Operation *op) {
        if (op != block.getTerminator())
          refuse(op);
      });
      const gf::Scalar found = program[result];
      column[i] = result.getType().isFloat()
                      ? std::bit_cast<uint32_t>(static_cast<float>(found.real))
                      : found.integer;
    }
  }
  return columns;
}

std::vector<Column> runOnCpu(Results results, const Samples &samples,
                             InstructionSet instructions, unsigned lanes) {
  llvm::LLVMContext context;
  llvm::Module module("ops", context);
  cpu::IrBuilder ir(context);
  llvm::Type *words = ir.getInt64Ty();
  if (lanes > 1)
    words = llvm::FixedVectorType::get(words, lanes);
  const auto typeOf = [&](Value value) {
    return words->getWithNewType(gf::native::convertType(ir, value.getType()));
  };
  const auto bitsOf = [&](Value value) {
    return words->getWithNewBitWidth(typeOf(value)->getScalarSizeInBits());
  };
  for (auto [number, result] : llvm::enumerate(results)) {
    llvm::Function *function = llvm::Function::Create(
        llvm::FunctionType::get(ir.getVoidTy(), {ir.getPtrTy(), ir.getPtrTy()},
                                false),
        llvm::Function::ExternalLinkage, "op" + Twine(number), module);
    ir.SetInsertPoint(llvm::BasicBlock::Create(context, "", function));
    SmallVector<llvm::Value *> operands;
    for (const BlockArgument operand :
         result.getOwner()->getBlock()->getArguments()) {
      llvm::Value *address = ir.CreateConstGEP1_64(
          ir.getInt64Ty(), function->getArg(0), locate(samples, operand));
      llvm::Value *loaded =
          ir.CreateAlignedLoad(words, address, llvm::Align(8));
      operands.push_back(ir.CreateBitCast(
          ir.CreateTrunc(loaded, bitsOf(operand)), typeOf(operand)));
    }
    llvm::Value *found = gf::native::emitArithmetic(ir, result, operands);
    if (!found)
      refuse(result.getOwner());
    ir.CreateAlignedStore(
        ir.CreateZExt(ir.CreateBitCast(found, bitsOf(result)), words),
        function->getArg(1), llvm::Align(8));
    ir.CreateRetVoid();
  }
  std::string bitcode;
  llvm::raw_string_ostream stream(bitcode);
  llvm::WriteBitcodeToFile(module, stream);
  const std::string_view modules[] = {bitcode};
  const cpu::NativeCode code =
      take(cpu::NativeCode::load(modules, take(cpu::describeHost(instructions)),
                                 *cpu::createThreadPool(1)));

  std::vector<Column> columns(results.size());
  for (auto [number, column] : llvm::enumerate(columns)) {
    void (*function)(const Word *, Word *) = nullptr;
    take(code.find(0, "op" + std::to_string(number), function));
    for (unsigned i = 0; i < kSamples; i += lanes)
      function(&samples.reals[0][i], &column[i]);
  }
  return columns;
}

static std::string printKernel(Results results, const Samples &samples) {
  std::string source;
  llvm::raw_string_ostream stream(source);
  gf::BlockPrinter printer(stream);
  printer.line("#include \"common/numeric.cuh\"");
  const auto printOne = [&](OpResult result, size_t number) {
    for (const BlockArgument operand :
         result.getOwner()->getBlock()->getArguments()) {
      const Type type = operand.getType();
      printer.setName(operand, printer.makeName("operand"));
      printer.line(type.isFloat()      ? "const {0} {1} = __uint_as_float({2});"
                   : type.isInteger(1) ? "const {0} {1} = {2} & 1;"
                                       : "const {0} {1} = {2};",
                   gf::getTypeName(type), printer.getName(operand),
                   llvm::formatv("in[i + {0}]", locate(samples, operand)));
    }
    printer.printOp(result.getOwner());
    if (printer.unsupported)
      refuse(printer.unsupported);
    printer.line(result.getType().isFloat()
                     ? "out[i + {0}] = __float_as_uint({1});"
                     : "out[i + {0}] = {1};",
                 number * kSamples, printer.getName(result));
  };
  printer.braces(
      "extern \"C\" __global__ void ops(const long long *in, long long *out)",
      [&] {
        printer.line("const int i = blockIdx.x * blockDim.x + threadIdx.x;");
        for (auto [number, result] : llvm::enumerate(results))
          printOne(result, number);
      });
  return source;
}

std::vector<Column> runOnSimulator(Results results, const Samples &samples) {
  const jit::Binary binary =
      take(jit::compile({"ops", printKernel(results, samples)}, "sm_80"));
  const auto check = [](CUresult status) {
    if (status != CUDA_SUCCESS)
      throw std::runtime_error("the driver gave " + std::to_string(status));
  };
  constexpr unsigned kThreads = 256;
  std::vector<Column> columns(results.size());
  const size_t bytes = columns.size() * sizeof(Column);
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CUdeviceptr in = 0, out = 0;
  void *arguments[] = {&in, &out};
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
  check(cuModuleLoadData(&module, binary.cubin.data()));
  check(cuModuleGetFunction(&function, module, "ops"));
  check(cuMemAlloc(&in, sizeof(samples)));
  check(cuMemAlloc(&out, bytes));
  check(cuMemcpyHtoD(in, &samples, sizeof(samples)));
  check(cuLaunchKernel(function, kSamples / kThreads, 1, 1, kThreads, 1, 1, 0,
                       nullptr, arguments, nullptr));
  check(cuMemcpyDtoH(columns.data(), out, bytes));
  check(cuDevicePrimaryCtxRelease(0));
  return columns;
}

} // namespace gradfuse::test
