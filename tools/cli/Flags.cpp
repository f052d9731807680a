#include "tools/cli/Flags.h"

#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"
#include "runtime/core/ShapeBinder.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

#include <cstdlib>
#include <new>
#include <optional>

namespace cl = llvm::cl;

namespace gradfuse::cli {
namespace {

cl::OptionCategory programFlags("Program flags");
const cl::cat kProgram(programFlags);

cl::opt<std::string> entry("entry", kProgram, cl::value_desc("name"),
                           cl::desc("The function, if several are public"));
cl::opt<bool> grad("grad", kProgram, cl::desc("Derive the backward as well"));
cl::list<std::string>
    wrt("wrt", kProgram, cl::CommaSeparated, cl::value_desc("a,b"),
        cl::desc("The arguments that get gradients (default: gf.grad)"));
cl::list<std::string>
    of("of", kProgram, cl::CommaSeparated, cl::value_desc("a,b"),
       cl::desc("The results to differentiate (default: all floats)"));
cl::list<std::string>
    accumulate("accumulate", kProgram, cl::CommaSeparated,
               cl::value_desc("a,b"),
               cl::desc("Add these gradients into the caller's f32 tensors"));
cl::opt<bool> strict("strict", kProgram,
                     cl::desc("Keep every rounding where it is written"));
cl::opt<bool> noFuse("no-fuse", kProgram, cl::desc("Fuse nothing"));
cl::opt<bool> leastMemory("least-memory", kProgram,
                          cl::desc("Recompute the GEMMs that widen a tensor"));
cl::opt<int64_t> chunkBytes(
    "chunk-bytes", kProgram, cl::value_desc("N"),
    cl::desc("The most that a chunk of logits takes (default: 1280 MiB for a "
             "head of three GEMMs, 640 for one of four, 128 on the CPU)"));
cl::opt<Matmul> matmul(
    "matmul", kProgram, cl::desc("Which units compute GEMMs"),
    cl::values(clEnumValN(Matmul::Auto, "auto", "Tensor cores if possible"),
               clEnumValN(Matmul::TensorCore, "tensor-core",
                          "Tensor cores, or an error"),
               clEnumValN(Matmul::Scalar, "scalar", "No tensor cores")));
cl::opt<bool> tf32("tf32", kProgram,
                   cl::desc("Let f32 GEMMs round their operands to tf32"));
cl::opt<std::string>
    tile("tile", kProgram, cl::value_desc("name"),
         cl::desc("Use this tile for every GEMM that it can serve"));
cl::list<std::string>
    without("without", kProgram, cl::CommaSeparated, cl::value_desc("a,b"),
            cl::desc("On sm_90a, do without any of tma-store, multicast, "
                     "dependent-launch and gather-fence"));
cl::list<std::string>
    sizeHintTexts("size-hint", kProgram, cl::value_desc("x=N|x=NxM"),
                  cl::desc("A usual size for each `?` of an argument, which "
                           "the cost models choose for; may be repeated"));
cl::opt<bool>
    autotune("autotune", kProgram,
             cl::desc("Time each GEMM's best tiles on this machine's GPU"));

cl::opt<std::string> tokens("tokens", cl::cat(toolFlags()),
                            cl::value_desc("N|NxM"),
                            cl::desc("What all `?`, or each independent one, "
                                     "stand for where no tensor gives a size"));

// `parseSizeFlags` fills these in.
decltype(CompileOptions::sizeHints) sizeHints;
std::optional<Tokens> givenTokens;

Result<void> parseSizeFlags() {
  for (const llvm::StringRef text : sizeHintTexts) {
    // A name may hold '=', and sizes cannot.
    const auto [name, list] = text.rsplit('=');
    if (name.empty() || list.empty())
      return invalidArgument("--size-hint: expected an argument and its sizes, "
                             "as in x=4096 or x=8x512, found '",
                             text.str(), "'");
    const auto sizes = parseSizes(list, "--size-hint");
    GRADFUSE_TRY(sizes);
    if (!sizeHints.emplace(name.str(), *sizes).second)
      return invalidArgument("--size-hint: '", name.str(), "' is given twice");
  }
  if (!tokens.getNumOccurrences())
    return {};
  const auto sizes = parseSizes(tokens, "--tokens");
  GRADFUSE_TRY(sizes);
  givenTokens = *sizes;
  return {};
}

/// Whether a `--size-hint` covers an axis that has this symbol.
bool isHinted(const plan::PlanData &plan, int symbol) {
  for (const plan::TensorSpec &spec : plan.tensors)
    if (spec.role == TensorRole::Input && sizeHints.contains(spec.name))
      for (const plan::Dim &dim : spec.shape)
        for (const plan::Dim::Term &term : dim.terms)
          if (llvm::is_contained(term.symbols, symbol))
            return symbol < std::ssize(plan.hints);
  return false;
}

/// Those on the command line, such as "--strict".
std::vector<std::string> getGivenProgramFlags() {
  std::vector<std::string> given;
  for (const auto &registered : cl::getRegisteredOptions()) {
    const cl::Option &flag = *registered.second;
    if (flag.getNumOccurrences() &&
        llvm::is_contained(flag.Categories, &programFlags))
      given.push_back("--" + flag.ArgStr.str());
  }
  llvm::sort(given);
  return given;
}

llvm::StringRef toolName;

[[noreturn]] void exitOutOfMemory() {
  llvm::errs() << toolName << ": out of host memory\n";
  std::_Exit(1);
}

} // namespace

cl::OptionCategory &toolFlags() {
  static cl::OptionCategory category("Flags");
  return category;
}

int runTool(int argc, char **argv, const char *overview,
            Result<void> (*tool)()) {
  toolName = llvm::sys::path::filename(argv[0]);
  std::set_new_handler(exitOutOfMemory);
  cl::HideUnrelatedOptions({&toolFlags(), &programFlags});
  cl::SetVersionPrinter(
      [](llvm::raw_ostream &out) { out << "gradfuse " GRADFUSE_VERSION "\n"; });
  cl::ParseCommandLineOptions(argc, argv, overview);

  Result<void> result = parseSizeFlags();
  if (result)
    result = tool();
  if (result)
    return 0;
  // A diagnostic starts with its location, where editors look for it.
  if (result.error().code == ErrorCode::InvalidProgram)
    llvm::errs() << result.error().message << "\n";
  else
    note("error: " + result.error().message);
  return 1;
}

CompileOptions getCompileOptions(const std::string &target) {
  return {.target = target,
          .entry = entry,
          .grad = grad,
          .wrt = wrt,
          .of = of,
          .accumulate = accumulate,
          .strict = strict,
          .fuse = !noFuse,
          .leastMemory = leastMemory,
          .chunkBytes = chunkBytes,
          .matmul = matmul,
          .tf32 = tf32,
          .tile = tile,
          .without = without,
          .sizeHints = sizeHints};
}

Result<Plan> loadStoredPlan(const std::string &path) {
  auto plan = Plan::load(path);
  GRADFUSE_TRY(plan);
  const bool hasGradients = std::ranges::count(
      plan->signature(), TensorRole::Gradient, &TensorInfo::role);
  for (const std::string &flag : getGivenProgramFlags()) {
    if (flag != "--grad")
      note(flag + " is ignored: a plan keeps the flags it was compiled with");
    else if (!hasGradients)
      return invalidArgument(path, ": expected a plan compiled with --grad, "
                                   "found one with no backward");
  }
  return plan;
}

bool wantsAutotune() { return autotune; }

Tokens getTokens(int64_t fallback) { return givenTokens.value_or(fallback); }

Tokens getUsualTokens(const Plan &plan, int64_t fallback) {
  if (givenTokens)
    return *givenTokens;
  const plan::PlanData &data = plan::dataOf(plan);
  std::vector<int64_t> values;
  for (const FreeSymbol &free : findFreeSymbols(data))
    values.push_back(isHinted(data, free.size.symbol)
                         ? data.hints[free.size.symbol]
                         : fallback);
  return values;
}

void note(const std::string &message) {
  llvm::errs() << toolName << ": " << message << "\n";
}

void warnOfPinnedSizes(const Plan &plan) {
  for (const plan::TensorSpec &spec : plan::dataOf(plan).tensors)
    for (auto [op, size] : llvm::zip(spec.pinnedBy, plan::declaredShape(spec)))
      if (!op.empty())
        note(concatText("warning: ", op, " pins the '?' of argument '",
                        spec.name, "' to ", size));
}

} // namespace gradfuse::cli
