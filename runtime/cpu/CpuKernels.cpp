#include "runtime/cpu/CpuKernels.h"

#include "runtime/core/Validate.h"
#include "runtime/cpu/Routines.h"
#include "runtime/cpu/templates/Templates.h"

namespace gradfuse::cpu {
namespace {

Result<Word> evaluate(const plan::Argument &argument,
                      const runtime::Frame &frame) {
  if (const auto *view = std::get_if<plan::View>(&argument)) {
    const auto address = frame.resolve(*view);
    GRADFUSE_TRY(address);
    return static_cast<Word>(*address);
  }
  if (const auto *size = std::get_if<plan::SizeExpr>(&argument)) {
    if (const auto integer = size->evaluate(frame.symbols))
      return *integer;
    return invalidArgument("at these shapes an argument overflows");
  }
  if (std::holds_alternative<plan::StatusArgument>(argument))
    return reinterpret_cast<Word>(&frame.status);
  return malformedKernel();
}

class CpuKernels final : public runtime::LoadedKernels {
public:
  CpuKernels(NativeCode code, std::vector<Body> bodies, Routines routines,
             Workers &workers)
      : code(std::move(code)), bodies(std::move(bodies)), routines(routines),
        workers(workers) {}

  Result<void> launch(const plan::Launch &launch, int64_t blocks,
                      const runtime::Frame &frame, Stream) const override {
    const size_t count = launch.arguments.size();
    if (count < kHeaderWords)
      return malformedKernel();
    std::array<Word, plan::kMaxArguments> words;
    for (size_t i = 0; i < count; ++i) {
      const Result<Word> word = evaluate(launch.arguments[i], frame);
      GRADFUSE_TRY(word);
      words[i] = *word;
    }
    const KernelCall call{bodies[launch.kernel], {words.data(), count}};
    const auto kernelTemplate =
        static_cast<KernelTemplate>(words[kTemplateWord]);
    if (kernelTemplate == KernelTemplate::Gemm)
      return runGemm(call, routines, workers);
    if (kernelTemplate == KernelTemplate::Chain)
      return runChain(call, routines, workers);
    if (kernelTemplate == KernelTemplate::Sort)
      return runSort(call);
    if (kernelTemplate != KernelTemplate::Tasks || !call.body.task)
      return malformedKernel();
    return workers.run(blocks, launch.sharedBytes,
                       [&](int64_t task, void *scratch) {
                         call.body.task(call.arguments.data(), task, scratch);
                       });
  }

  Result<void> copy(const runtime::StridedCopy &copy, Stream) const override {
    return runCopy(copy, workers);
  }

private:
  NativeCode code;
  std::vector<Body> bodies;
  Routines routines;
  Workers &workers;
};

} // namespace

Result<std::unique_ptr<runtime::LoadedKernels>>
loadCpuKernels(const plan::PlanData &plan, const Processor &processor,
               Workers &workers) {
  const std::string routinesBitcode = generateRoutines(processor);
  std::vector<std::string_view> bitcodes{routinesBitcode};
  for (const plan::Kernel &kernel : plan.kernels)
    bitcodes.emplace_back(kernel.source);
  auto code = NativeCode::load(bitcodes, processor, workers);
  if (!code)
    return about("the kernels of @" + plan.name, code.error());

  const auto routines = findRoutines(*code, 0, processor);
  GRADFUSE_TRY(routines);
  std::vector<Body> bodies(plan.kernels.size());
  for (size_t i = 0; i < bodies.size(); ++i) {
    GRADFUSE_TRY(code->find(i + 1, "task", bodies[i].task));
    GRADFUSE_TRY(code->find(i + 1, "indices", bodies[i].indices));
    GRADFUSE_TRY(code->find(i + 1, "epilogue", bodies[i].epilogue));
    GRADFUSE_TRY(code->find(i + 1, "footprint", bodies[i].footprint));
    GRADFUSE_TRY(code->find(i + 1, "decode", bodies[i].decode));
    GRADFUSE_TRY(code->find(i + 1, "start", bodies[i].start));
    GRADFUSE_TRY(code->find(i + 1, "live", bodies[i].live));
    GRADFUSE_TRY(code->find(i + 1, "weigh", bodies[i].weigh));
    GRADFUSE_TRY(code->find(i + 1, "finish", bodies[i].finish));
  }
  return std::unique_ptr<runtime::LoadedKernels>(std::make_unique<CpuKernels>(
      *std::move(code), std::move(bodies), *routines, workers));
}

} // namespace gradfuse::cpu
