#include "lib/Driver/CompileHooks.h"
#include "lib/Report/Costs.h"
#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"
#include "runtime/core/files/Files.h"
#include "runtime/core/files/PlanFile.h"
#include "runtime/cuda/jit/Headers.h"
#include "tools/cli/Autotune.h"
#include "tools/cli/Flags.h"
#include "tools/cli/RandomInputs.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

using namespace gradfuse;
using namespace gradfuse::cli;
namespace cl = llvm::cl;

namespace {

constexpr int64_t kDefaultTokens = 4096;

const cl::cat kTool(toolFlags());
cl::opt<std::string> programPath(cl::Positional, cl::Required, kTool,
                                 cl::desc("FILE.mlir|PLAN"));
cl::opt<std::string> target("target", kTool, cl::init("sm_80"),
                            cl::value_desc("arch"),
                            cl::desc("sm_80 (default), sm_90a, ..., or cpu"));
cl::opt<std::string> planPath("o", kTool, cl::value_desc("PLAN"),
                              cl::desc("Write the plan"));
cl::opt<bool>
    embedCubins("embed-cubins", kTool,
                cl::desc("Put compiled kernels in it, so it needs no NVRTC"));
cl::opt<std::string>
    reportPath("report", kTool, cl::value_desc("FILE.json"),
               cl::desc("Write the memory, launches and registers it uses"));
cl::opt<std::string>
    dumpFolder("dump", kTool, cl::value_desc("DIR"),
               cl::desc("Write the IR after each pass, and each kernel"));
cl::opt<bool> wantsExplanation(
    "explain", kTool,
    cl::desc("Print the kernels, the saved values and the fusions refused"));
cl::opt<std::string> graphPath("graphviz", kTool, cl::value_desc("FILE.dot"),
                               cl::desc("Write the graph of kernels"));
cl::opt<std::string>
    picturePath("memory-picture", kTool, cl::value_desc("FILE.svg"),
                cl::desc("Draw the live memory over a step, and its peak"));

/// Writes into `--dump` as it goes, since a compilation that fails is the one
/// that people want to look at.
class Dump {
public:
  void addPass(std::string_view pass, std::string_view ir) {
    ++passes;
    add(concatText(passes < 10 ? "0" : "", passes, "-", pass, ".mlir"), ir);
  }

  Result<void> finish(const plan::PlanData &plan) {
    for (const plan::Kernel &kernel : plan.kernels) {
      if (plan.target == "cpu") {
        add(kernel.name + ".bc", kernel.source);
        continue;
      }
      for (auto [suffix, source] :
           {std::pair(".cu", &kernel.source),
            std::pair(".lean.cu", &kernel.leanSource)}) {
        if (source->empty())
          continue;
        auto whole = jit::inlineIncludes(*source, plan.headers);
        GRADFUSE_TRY(whole);
        add(kernel.name + suffix, *whole);
      }
    }
    return status;
  }

private:
  void add(const std::string &name, std::string_view text) {
    if (!status)
      return;
    if (std::error_code failure = llvm::sys::fs::create_directories(dumpFolder))
      status = makeError(ErrorCode::Io, "cannot create ", dumpFolder, ": ",
                         failure.message());
    else
      status = files::writeWhole(dumpFolder + "/" + name, text);
  }

  int passes = 0;
  Result<void> status;
};

Result<Plan> readStoredPlan() {
  auto plan = loadStoredPlan(programPath);
  if (plan && target.getNumOccurrences() && target != plan->target())
    return invalidArgument(programPath, ": expected IR, to compile for ",
                           target, ", found a plan for ", plan->target());
  return plan;
}

Result<Plan> compileProgram(const CompileHooks &hooks) {
  auto source = readSource(programPath);
  GRADFUSE_TRY(source);
  if (plan::looksLikePlan(source->contents))
    return readStoredPlan();
  CompileOptions options = getCompileOptions(target);
  if (!wantsAutotune())
    return compile(*source, options, hooks);

  auto device = Device::cuda();
  if (!device)
    return about("--autotune needs a GPU", device.error());
  auto getInputs = [&](const Plan &plan) {
    return completeAtRandom(
        {}, plan, *source,
        {options.entry, getUsualTokens(plan, kDefaultTokens)});
  };
  return autotuneOn(*device, *source, options, getInputs);
}

struct OutputFile {
  std::string path, contents;
};

/// Leaves all of the files or none.
Result<void> writeAll(llvm::ArrayRef<OutputFile> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    auto written = files::writeWhole(outputs[i].path, outputs[i].contents);
    if (written)
      continue;
    for (const OutputFile &earlier : outputs.take_front(i))
      if (llvm::sys::fs::is_regular_file(earlier.path))
        std::remove(earlier.path.c_str());
    return written;
  }
  return {};
}

Result<void> compileAndWrite() {
  bool describes = wantsExplanation || !reportPath.empty() ||
                   !graphPath.empty() || !picturePath.empty();
  if (planPath.empty() && dumpFolder.empty() && !describes)
    return invalidArgument("nothing to do: pass -o, --report, --dump, "
                           "--explain, --graphviz or --memory-picture");
  Dump dump;
  CompileHooks hooks;
  if (!dumpFolder.empty())
    hooks.afterPass = [&](auto pass, auto ir) { dump.addPass(pass, ir); };
  auto plan = compileProgram(hooks);
  GRADFUSE_TRY(plan);
  warnOfPinnedSizes(*plan);
  const plan::PlanData &data = plan::dataOf(*plan);
  if (!dumpFolder.empty())
    GRADFUSE_TRY(dump.finish(data));

  auto costs = describes
                   ? computeCosts(data, getUsualTokens(*plan, kDefaultTokens))
                   : Costs();
  GRADFUSE_TRY(costs);
  std::vector<OutputFile> outputs;
  if (!reportPath.empty()) {
    auto resources = findResources(data);
    GRADFUSE_TRY(resources);
    outputs.push_back({reportPath, reportAsJson(data, *costs, *resources)});
  }
  if (!graphPath.empty())
    outputs.push_back({graphPath, drawKernelGraph(data, *costs)});
  if (!picturePath.empty())
    outputs.push_back({picturePath, drawLiveMemory(data, *costs)});
  if (!planPath.empty()) {
    auto stored = embedCubins ? plan->withBinaries() : plan;
    GRADFUSE_TRY(stored);
    outputs.push_back({planPath, stored->toBytes()});
  }
  auto explanation = wantsExplanation ? explain(data, *costs) : std::string();
  GRADFUSE_TRY(explanation);
  GRADFUSE_TRY(writeAll(outputs));
  llvm::outs() << *explanation;
  return {};
}

} // namespace

int main(int argc, char **argv) {
  return runTool(argc, argv,
                 "Derives a program's backward, fuses both into kernels, "
                 "and writes the plan that runs them.\n",
                 compileAndWrite);
}
