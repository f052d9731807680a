#include "runtime/cpu/HostCompiler.h"

#include "runtime/core/Errors.h"
#include "runtime/cuda/jit/Cache.h"

#include "llvm-c/Transforms/PassBuilder.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/Verifier.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

namespace gradfuse::cpu {
namespace {

/// The code comes vectorised and unrolled, and needs only tidying.
constexpr const char *kPasses =
    "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,"
    "simplifycfg,loop-mssa(licm),gvn,instcombine<no-verify-fixpoint>,adce,"
    "simplifycfg)";

Error toError(llvm::Error error) {
  return makeError(ErrorCode::Internal, "LLVM " LLVM_VERSION_STRING ": ",
                   llvm::toString(std::move(error)));
}

llvm::orc::JITTargetMachineBuilder
getMachineBuilder(const Processor &processor) {
  llvm::orc::JITTargetMachineBuilder builder{llvm::Triple(processor.triple)};
  builder.setCPU(processor.name);
  if (processor.multipliesBf16)
    builder.addFeatures({"+avx512bf16"});
  builder.setRelocationModel(llvm::Reloc::PIC_)
      .setCodeModel(llvm::CodeModel::Small);
  return builder;
}

llvm::Expected<std::string> compileToObject(std::string_view bitcode,
                                            const Processor &processor) {
  llvm::LLVMContext context;
  auto module = llvm::parseBitcodeFile({bitcode, "kernel"}, context);
  if (!module)
    return module.takeError();
  std::string faults;
  llvm::raw_string_ostream out(faults);
  if (llvm::verifyModule(**module, &out))
    return llvm::createStringError(faults);
  auto machine = getMachineBuilder(processor).createTargetMachine();
  if (!machine)
    return machine.takeError();
  (*module)->setTargetTriple((*machine)->getTargetTriple());
  (*module)->setDataLayout((*machine)->createDataLayout());
  for (llvm::Function &function : **module)
    if (!function.isDeclaration())
      function.addFnAttr("prefer-vector-width",
                         std::to_string(32 * processor.lanes));

  // Through the C interface, whose header is a hundredth of the size.
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  llvm::Error failure = llvm::unwrap(LLVMRunPasses(
      llvm::wrap(module->get()), kPasses,
      reinterpret_cast<LLVMTargetMachineRef>(machine->get()), options));
  LLVMDisposePassBuilderOptions(options);
  if (failure)
    return failure;
  auto object = llvm::orc::SimpleCompiler(**machine)(**module);
  if (!object)
    return object.takeError();
  return (*object)->getBuffer().str();
}

Result<std::string> getObject(std::string_view bitcode,
                              const Processor &processor,
                              const jit::Cache &cache) {
  const std::string key = concatText(
      "LLVM " LLVM_VERSION_STRING "\n", processor.triple, "\n", processor.name,
      processor.multipliesBf16 ? "+bf16\n" : "\n", kPasses, "\n", bitcode);
  if (std::optional<std::string> object = cache.get(key))
    return *std::move(object);
  llvm::Expected<std::string> object = compileToObject(bitcode, processor);
  if (!object)
    return toError(object.takeError());
  cache.put(key, *object);
  return *std::move(object);
}

} // namespace

Result<Processor> describeHost(InstructionSet instructions) {
  static const bool lacksTarget = llvm::InitializeNativeTarget() ||
                                  llvm::InitializeNativeTargetAsmPrinter();
  const llvm::Triple triple(llvm::sys::getProcessTriple());
  if (lacksTarget)
    return makeError(ErrorCode::Unavailable, "this LLVM was built without ",
                     triple.str());
  const llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  const auto hasAll = [&](std::initializer_list<const char *> names) {
    return llvm::all_of(names,
                        [&](const char *name) { return host.lookup(name); });
  };
  const bool hasAvx2 =
      hasAll({"avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"});
  const bool hasAvx512 = hasAvx2 && hasAll({"avx512f", "avx512bw", "avx512cd",
                                            "avx512dq", "avx512vl"});
  struct Choice {
    InstructionSet instructions;
    const char *title;
    bool isPresent;
    Processor processor;
  };
  const std::string &name = triple.str();
  const Choice bestFirst[] = {
      {InstructionSet::Avx512Bf16,
       "AVX512_BF16",
       hasAvx512 && hasAll({"avx512bf16"}),
       {name, "x86-64-v4", 16, 32, true}},
      {InstructionSet::Avx512,
       "AVX-512",
       hasAvx512,
       {name, "x86-64-v4", 16, 32}},
      {InstructionSet::Avx2, "AVX2", hasAvx2, {name, "x86-64-v3", 8, 16}},
      {InstructionSet::Baseline,
       "",
       true,
       {name, triple.isX86() ? "x86-64" : "", 4, triple.isX86() ? 16 : 32}}};
  for (const Choice &choice : bestFirst) {
    const bool isNamed = instructions == choice.instructions;
    if (choice.isPresent && (isNamed || instructions == InstructionSet::Host))
      return choice.processor;
    if (isNamed)
      return makeError(ErrorCode::Unavailable, "this processor does not have ",
                       choice.title, "; use InstructionSet::Host");
  }
  return invalidArgument("instructions: not an InstructionSet");
}

Result<NativeCode> NativeCode::load(std::span<const std::string_view> bitcodes,
                                    const Processor &processor,
                                    Workers &workers) {
  const jit::Cache cache = jit::Cache::fromEnvironment();
  std::vector<Result<std::string>> objects(bitcodes.size(), std::string());
  GRADFUSE_TRY(
      workers.run(std::ssize(bitcodes), 0, [&](int64_t number, void *) {
        objects[number] = getObject(bitcodes[number], processor, cache);
      }));

  auto jit = llvm::orc::LLJITBuilder()
                 .setJITTargetMachineBuilder(getMachineBuilder(processor))
                 .setPlatformSetUp(llvm::orc::setUpInactivePlatform)
                 .create();
  if (!jit)
    return toError(jit.takeError());
  NativeCode code;
  code.jit = std::move(*jit);
  code.complaints = std::make_shared<std::string>();
  code.jit->getExecutionSession().setErrorReporter(
      [text = code.complaints](llvm::Error error) {
        *text += "; " + llvm::toString(std::move(error));
      });
  for (size_t i = 0; i < objects.size(); ++i) {
    GRADFUSE_TRY(objects[i]);
    auto library = code.jit->createJITDylib(std::to_string(i));
    if (!library)
      return toError(library.takeError());
    if (llvm::Error failure = code.jit->addObjectFile(
            *library, llvm::MemoryBuffer::getMemBufferCopy(*objects[i])))
      return toError(std::move(failure));
  }
  return code;
}

Result<uintptr_t> NativeCode::findAddress(size_t module,
                                          const std::string &name) const {
  auto address =
      jit->lookup(*jit->getJITDylibByName(std::to_string(module)), name);
  if (address)
    return address->getValue();
  if (!address.errorIsA<llvm::orc::SymbolsNotFound>())
    return makeError(ErrorCode::Internal, llvm::toString(address.takeError()),
                     *complaints);
  llvm::consumeError(address.takeError());
  return 0;
}

} // namespace gradfuse::cpu
