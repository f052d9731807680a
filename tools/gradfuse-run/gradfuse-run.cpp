#include "gradfuse/Cpu.h"
#include "gradfuse/Runtime.h"
#include "lib/Driver/CompileHooks.h"
#include "lib/OpByOp/FindNan.h"
#include "runtime/core/Errors.h"
#include "runtime/core/files/PlanFile.h"
#include "tools/cli/Autotune.h"
#include "tools/cli/Compare.h"
#include "tools/cli/Devices.h"
#include "tools/cli/Differences.h"
#include "tools/cli/Flags.h"
#include "tools/cli/Profile.h"
#include "tools/cli/RandomInputs.h"
#include "tools/cli/Reference.h"
#include "tools/cli/Stopwatch.h"
#include "tools/cli/TrainingStep.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/raw_ostream.h"

#include <cstring>

using namespace gradfuse;
using namespace gradfuse::cli;
namespace cl = llvm::cl;

namespace {

enum class DeviceKind : uint8_t { Auto, Cuda, Cpu, Sim, Ref };

/// For a check, and for a device that takes long over any more.
constexpr int64_t kFewTokens = 67;
constexpr int64_t kBenchTokens = 4096;
constexpr int kMaxProfiledSteps = 9;

/// LLVM's library has flags of its own, and aborts if two have one name.
llvm::StringRef takeFromLlvm(llvm::StringRef flag) {
  if (cl::Option *theirs = cl::getRegisteredOptions().lookup(flag))
    theirs->removeArgument();
  return flag;
}

const cl::cat kTool(toolFlags());
cl::opt<std::string> programPath(cl::Positional, cl::Required, kTool,
                                 cl::desc("FILE.mlir|PLAN"));
cl::opt<DeviceKind> deviceKind(
    "device", kTool, cl::desc("Where to run"),
    cl::values(
        clEnumValN(DeviceKind::Auto, "auto", "cuda if there is one, else cpu"),
        clEnumValN(DeviceKind::Cuda, "cuda", "The first GPU"),
        clEnumValN(DeviceKind::Cpu, "cpu", "This machine's processors"),
        clEnumValN(DeviceKind::Sim, "sim", "The kernels, on the simulator"),
        clEnumValN(DeviceKind::Ref, "ref", "The reference interpreter")));
cl::opt<std::string>
    arch("arch", kTool, cl::value_desc("arch"),
         cl::desc("The GPU to compile for, which the simulator plays"));
cl::opt<int> threads(takeFromLlvm("threads"), kTool, cl::value_desc("N"),
                     cl::desc("On cpu: how many (default: one for each core)"));
cl::list<std::string>
    inputPaths("inputs", kTool, cl::value_desc("IN.safetensors"),
               cl::desc("Arguments and cotangents, by name; may be repeated"));
cl::opt<std::string> outputPath("outputs", kTool,
                                cl::value_desc("OUT.safetensors"),
                                cl::desc("Write the results and gradients"));
cl::opt<int> benchSteps("bench", kTool, cl::value_desc("N"),
                        cl::desc("Print each kernel's time, and the median of "
                                 "N steps; inputs left out are random"));
cl::opt<bool> wantsNanSource(
    "find-nan", kTool,
    cl::desc("If an output holds a NaN, name the op that made it"));
cl::opt<int64_t> maxInterpreted(
    "max-interpreted", kTool, cl::Hidden, cl::init(NanSearch().maxInterpreted),
    cl::desc("--find-nan compiles each op that has more elements than this"));
cl::opt<bool> inF64("f64", kTool,
                    cl::desc("On ref: compute in f64, and round only outputs"));
cl::opt<bool> wantsCheck(
    "check", kTool,
    cl::desc("Compare with the interpreter; inputs left out are random"));
cl::opt<uint64_t> seed("seed", kTool, cl::value_desc("N"),
                       cl::desc("The seed of those random inputs"));
cl::opt<std::string>
    savedInputPath("save-inputs", kTool, cl::value_desc("IN.safetensors"),
                   cl::desc("Write the inputs that --check or --bench ran on"));

Result<void> checkFlags(bool isPlan) {
  bool onRef = deviceKind == DeviceKind::Ref;
  if (threads.getNumOccurrences() && deviceKind != DeviceKind::Cpu &&
      deviceKind != DeviceKind::Auto)
    return invalidArgument("--threads needs --device=cpu");
  if (isPlan && (onRef || wantsCheck))
    return invalidArgument(programPath, ": expected IR, which ",
                           onRef ? "--device=ref" : "--check",
                           " interprets, found a plan");
  if (onRef && (wantsCheck || wantsAutotune()))
    return invalidArgument(wantsCheck ? "--check" : "--autotune",
                           " is for compiled kernels, not --device=ref");
  if (inF64 && !onRef)
    return invalidArgument("--f64 needs --device=ref");
  if (!savedInputPath.empty() && !wantsCheck && !benchSteps)
    return invalidArgument("--save-inputs needs --check or --bench");
  if (benchSteps.getNumOccurrences() && benchSteps < 1)
    return invalidArgument("--bench: expected at least 1 step, found ",
                           benchSteps.getValue());
  if (outputPath.empty() && !wantsCheck && !benchSteps && !wantsNanSource)
    return invalidArgument(
        "nothing to do: pass --outputs, --check, --bench or --find-nan");
  return {};
}

/// Those of `names` that the input files hold.
Result<NamedTensors> readInputs(llvm::ArrayRef<std::string> names) {
  NamedTensors tensors;
  if (inputPaths.empty())
    return tensors;
  auto files = Safetensors::open(inputPaths);
  GRADFUSE_TRY(files);
  for (const std::string &name : names) {
    if (!files->contains(name))
      continue;
    auto tensor = files->get(name);
    GRADFUSE_TRY(tensor);
    tensors.push_back({name, *tensor});
  }
  return tensors;
}

/// `given`, and under `--check` or `--bench` random tensors for the rest.
Result<NamedTensors> complete(const NamedTensors &given, const Plan &plan,
                              const Source &source, bool isSlow) {
  if (!wantsCheck && !benchSteps)
    return given;
  auto inputs = completeAtRandom(
      given, plan, source,
      {.entry = getCompileOptions("").entry,
       .tokens = wantsCheck || isSlow ? getTokens(kFewTokens)
                                      : getUsualTokens(plan, kBenchTokens),
       .seed = seed,
       .keepsDefaults = !wantsCheck});
  GRADFUSE_TRY(inputs);
  // A misspelt name in a file should not pass unnoticed.
  if (!wantsCheck && !inputPaths.empty())
    for (const NamedTensor &drawn : llvm::drop_begin(*inputs, given.size()))
      note("'" + drawn.name + "' is not in --inputs, and is drawn at random");
  if (!savedInputPath.empty())
    GRADFUSE_TRY(saveSafetensors(savedInputPath, *inputs));
  return inputs;
}

/// Under `--find-nan`, refuses outputs that hold a NaN.
Result<void> refuseNan(const Source &source, const CompileOptions &options,
                       const NamedTensors &inputs,
                       const NamedTensors &outputs) {
  if (!wantsNanSource)
    return {};
  const auto cpu = openCpu({.threads = threads});
  GRADFUSE_TRY(cpu);
  const auto report =
      findNan(source, options, *cpu, {inputs, outputs, maxInterpreted});
  GRADFUSE_TRY(report);
  if (report->remarks.empty()) {
    note("no result or gradient holds a NaN");
    return {};
  }
  std::string message = "found a NaN";
  for (const NanReport::Remark &remark : report->remarks)
    message += "\n" + remark.text;
  if (report->isOurs)
    message += ". The case is this command, with its program and its inputs; "
               "--save-inputs=FILE keeps those that were drawn at random";
  return makeError(ErrorCode::InvalidData, message);
}

/// Times `step` if that was asked for, and then writes the outputs, so that no
/// refusal comes after them. `clock` is "gpu" or "cpu", or names what stands in
/// for a GPU.
Result<void> finish(const NamedTensors &outputs, const runtime::Work &step,
                    llvm::StringRef clock,
                    llvm::function_ref<Result<std::string>()> profile = {}) {
  auto median = benchSteps ? medianMilliseconds(benchSteps, step) : 0.0;
  GRADFUSE_TRY(median);
  const auto table = benchSteps && profile ? profile() : std::string();
  GRADFUSE_TRY(table);
  if (!outputPath.empty())
    GRADFUSE_TRY(saveSafetensors(outputPath, outputs));
  if (!benchSteps)
    return {};
  llvm::outs() << *table;
  llvm::outs().flush();
  const bool standsIn = clock != "gpu" && clock != "cpu";
  if (standsIn)
    note(("this is the " + clock + "'s time on the host, not a GPU's").str());
  llvm::outs() << llvm::format(R"({"median_ms": %.6g, "measured_on": "%s"})",
                               *median, standsIn ? "host" : clock.str().c_str())
               << "\n";
  return {};
}

Result<void> runOnInterpreter(const Source &source) {
  const CompileOptions options = getCompileOptions("sm_80");
  auto reference = Reference::load(source, options);
  GRADFUSE_TRY(reference);
  auto given = readInputs(reference->inputNames());
  GRADFUSE_TRY(given);
  // Drawing needs a plan, which the IR from a later pass cannot give.
  if (benchSteps)
    if (const auto plan = compile(source, options))
      given = complete(*given, *plan, source, /*isSlow=*/true);
  GRADFUSE_TRY(given);
  mlir::gf::HostTensors inputs = unpack(*given);
  auto values = reference->run(inputs, inF64);
  GRADFUSE_TRY(values);
  auto outputs = pack(*values);
  GRADFUSE_TRY(outputs);
  GRADFUSE_TRY(refuseNan(source, options, *given, *outputs));
  auto step = [&]() -> Result<void> {
    GRADFUSE_TRY(reference->run(inputs, inF64));
    return {};
  };
  return finish(*outputs, step, "interpreter");
}

/// A GPU if there is one and the plan is not for the CPU. A plan for a GPU has
/// nowhere else to run, so it is then refused.
Result<Device> openBestDevice(const std::string &planTarget) {
  if (planTarget != "cpu") {
    auto gpu = Device::cuda();
    if (gpu)
      note("running on cuda: " + gpu->name());
    if (gpu || gpu.error().code != ErrorCode::Unavailable)
      return gpu;
    if (!planTarget.empty())
      return makeError(ErrorCode::Unavailable, "the plan is for ", planTarget,
                       ", but ", gpu.error().message,
                       ". Pass --device=sim, or compile with --target=cpu");
  }
  auto cpu = openCpu({.threads = threads});
  if (cpu)
    note("running on cpu: " + cpu->name());
  return cpu;
}

/// The simulator plays `--arch`, or else `planTarget` if that is a GPU.
Result<Device> openDevice(const std::string &planTarget) {
  if (!arch.empty())
    GRADFUSE_TRY(checkOptions({.target = arch}));
  if (deviceKind == DeviceKind::Sim)
    return openSimulator(arch.empty() && planTarget != "cpu" ? planTarget
                                                             : arch.getValue());
  if (deviceKind == DeviceKind::Cpu)
    return openCpu({.threads = threads});
  return deviceKind == DeviceKind::Cuda ? Device::cuda()
                                        : openBestDevice(planTarget);
}

Result<NamedTensors> runOnce(const TrainingStep &step) {
  GRADFUSE_TRY(step.run());
  return step.outputs();
}

/// Runs `poisoned`, which must give the bits of `outputs` again. Compares those
/// with the interpreter's, and its gradients with finite differences.
Result<void> check(const Source &source, const CompileOptions &options,
                   const NamedTensors &inputs, const NamedTensors &outputs,
                   const TrainingStep &poisoned) {
  auto reference = Reference::load(source, options);
  GRADFUSE_TRY(reference);
  auto again = runOnce(poisoned);
  GRADFUSE_TRY(again);
  const mlir::gf::HostTensors values = unpack(inputs);
  const auto exact = reference->run(values, /*f64=*/true);
  GRADFUSE_TRY(exact);
  auto verdicts = compare(unpack(outputs), values, *exact,
                          std::bind_front(&Reference::run, &*reference),
                          reference->findPrecisions(options));
  GRADFUSE_TRY(verdicts);

  std::vector<std::string> misses;
  for (Verdict &verdict : *verdicts) {
    for (auto [first, second] : llvm::zip(outputs, *again))
      if (first.name == verdict.name && first.tensor.byteSize() &&
          std::memcmp(first.tensor.data, second.tensor.data,
                      first.tensor.byteSize()) != 0)
        verdict.fault = "changes when memory starts as NaN";
    if (!verdict.fault.empty())
      misses.push_back(verdict.name);
  }
  llvm::outs() << formatVerdicts(*verdicts);
  llvm::outs().flush();
  const std::vector<Slope> slopes = compareSlopes(*reference, values, *exact);
  llvm::outs() << formatSlopes(slopes);
  llvm::outs().flush();
  for (const Slope &slope : slopes)
    if (slope.isWrong && !llvm::is_contained(misses, slope.name))
      misses.push_back(slope.name);
  if (!misses.empty())
    return makeError(ErrorCode::Internal, "the check failed for ",
                     llvm::join(misses, ", "));
  const auto saysNothing = [](const Verdict &verdict) {
    return verdict.isAllNan || verdict.isEmpty;
  };
  if (std::ranges::any_of(*verdicts, &Verdict::isAllNan) &&
      llvm::all_of(*verdicts, saysNothing))
    return invalidArgument("nothing was checked, since every output is NaN; "
                           "pass --inputs on which the program is defined");
  return {};
}

Result<NamedTensors> getInputs(const Device &device, const Source &source,
                               const Plan &plan) {
  std::vector<std::string> names;
  for (const TensorInfo &info : plan.signature())
    if (isRead(info))
      names.push_back(info.name);
  const auto given = readInputs(names);
  GRADFUSE_TRY(given);
  return complete(*given, plan, source, isSimulated(device));
}

/// `source` is the IR that `options` have made `plan` of, or that plan itself.
Result<void> runOnDevice(const Device &device, const Source &source,
                         const CompileOptions &options, const Plan &plan) {
  const auto inputs = getInputs(device, source, plan);
  GRADFUSE_TRY(inputs);
  // Tensors that do not fit are refused before any kernel is compiled.
  GRADFUSE_TRY(TrainingStep::checkTensors(plan, *inputs));
  auto executable = device.load(plan);
  GRADFUSE_TRY(executable);
  auto step = TrainingStep::create(device, *executable, *inputs);
  GRADFUSE_TRY(step);
  auto outputs = runOnce(*step);
  GRADFUSE_TRY(outputs);
  GRADFUSE_TRY(refuseNan(source, options, *inputs, *outputs));
  if (wantsCheck) {
    auto poisoned =
        TrainingStep::create(device, *executable, *inputs, /*poison=*/true);
    GRADFUSE_TRY(poisoned);
    GRADFUSE_TRY(check(source, options, *inputs, *outputs, *poisoned));
  }
  const runtime::Work work = [&] { return step->runUnchecked(); };
  const auto profile = [&] {
    return profileKernels(device, plan, *inputs,
                          std::min<int>(benchSteps, kMaxProfiledSteps), work);
  };
  return finish(*outputs, work,
                isSimulated(device)        ? "simulator"
                : device.target() == "cpu" ? "cpu"
                                           : "gpu",
                profile);
}

Result<void> runSource(const Source &source) {
  auto device = openDevice("");
  GRADFUSE_TRY(device);
  CompileOptions options = getCompileOptions(
      arch.empty() || device->target() == "cpu" ? device->target()
                                                : arch.getValue());
  auto plan = wantsAutotune()
                  ? autotuneOn(*device, source, options,
                               std::bind_front(getInputs, *device, source))
                  : compile(source, options);
  GRADFUSE_TRY(plan);
  warnOfPinnedSizes(*plan);
  return runOnDevice(*device, source, options, *plan);
}

Result<void> runStoredPlan(const Source &source) {
  auto plan = loadStoredPlan(programPath);
  GRADFUSE_TRY(plan);
  auto device = openDevice(plan->target());
  GRADFUSE_TRY(device);
  return runOnDevice(*device, source, {}, *plan);
}

Result<void> run() {
  auto source = readSource(programPath);
  GRADFUSE_TRY(source);
  bool isPlan = plan::looksLikePlan(source->contents);
  GRADFUSE_TRY(checkFlags(isPlan));
  if (isPlan)
    return runStoredPlan(*source);
  return deviceKind == DeviceKind::Ref ? runOnInterpreter(*source)
                                       : runSource(*source);
}

} // namespace

int main(int argc, char **argv) {
  return runTool(argc, argv,
                 "Runs a program's forward, and with --grad its backward, on "
                 "the tensors of safetensors files.\n",
                 run);
}
