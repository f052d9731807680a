#include "lib/Report/Costs.h"

#include "runtime/core/Errors.h"
#include "runtime/core/Layout.h"
#include "runtime/core/ShapeBinder.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace gradfuse {
namespace {

constexpr int64_t kMaxReportedLaunches = 1 << 20;

/// Walks a plan as the runtime would. Remembers a size that overflows.
class CostWalker {
public:
  explicit CostWalker(std::vector<int64_t> symbols)
      : symbols(std::move(symbols)) {}

  int64_t evaluate(const plan::SizeExpr &size) {
    std::optional<int64_t> value = size.evaluate(symbols);
    tooLarge |= !value;
    return value.value_or(0);
  }

  void walk(const plan::Phase &phase, bool backward) {
    for (const plan::Command &command : phase.commands)
      std::visit([&](const auto &typed) { issue(typed, backward); }, command);
  }

  std::vector<IssuedLaunch> launches;
  bool tooLarge = false;

private:
  void issue(const plan::Launch &launch, bool backward) {
    const bool follows =
        !launches.empty() && launches.back().backward == backward;
    if (int64_t blocks = evaluate(launch.blocks))
      launches.push_back(
          {&launch, backward, blocks, evaluate(launch.info.bytesRead),
           evaluate(launch.info.bytesWritten),
           evaluate(launch.info.matmulFlops), launch.dependent && follows});
  }

  void issue(const plan::Repeat &repeat, bool backward) {
    int64_t rows = evaluate(repeat.rows);
    tooLarge |= rows / repeat.chunkRows > kMaxReportedLaunches;
    for (int64_t row = 0; row < rows && !tooLarge; row += repeat.chunkRows) {
      symbols[repeat.beginSymbol] = row;
      symbols[repeat.countSymbol] = std::min(repeat.chunkRows, rows - row);
      for (const plan::Launch &launch : repeat.body)
        issue(launch, backward);
    }
  }

  std::vector<int64_t> symbols;
};

} // namespace

Result<Costs> computeCosts(const plan::PlanData &plan, const Tokens &tokens) {
  const auto symbols = assignSymbols(plan, tokens);
  GRADFUSE_TRY(symbols);
  const std::vector<const Tensor *> none(plan.tensors.size());
  GRADFUSE_TRY(plan::ShapeBinder(plan).bindOrAssume(none, *symbols));
  CostWalker walker(*symbols);
  Costs costs;
  costs.tokens = pickTokens(plan, *symbols).values;
  costs.savedBytes = walker.evaluate(savedBytes(plan));
  costs.forwardWorkspaceBytes =
      walker.evaluate(workspaceBytes(plan, plan.forward));
  costs.backwardWorkspaceBytes =
      walker.evaluate(workspaceBytes(plan, plan.backward));
  for (const plan::Buffer &buffer : plan.buffers)
    costs.bufferBytes.push_back(walker.evaluate(buffer.bytes));
  walker.walk(plan.forward, /*backward=*/false);
  walker.walk(plan.backward, /*backward=*/true);
  if (walker.tooLarge)
    return invalidArgument("the sizes of '", plan.name,
                           "' are too large to report");
  costs.launches = std::move(walker.launches);
  return costs;
}

Result<std::vector<KernelResources>> findResources(const plan::PlanData &plan) {
  if (plan.target == "cpu")
    return std::vector<KernelResources>(plan.kernels.size());
  auto binaries = jit::compileAll(plan.kernels, plan.target, plan.headers);
  GRADFUSE_TRY(binaries);
  std::vector<KernelResources> resources;
  for (size_t i = 0; i < plan.kernels.size(); ++i) {
    auto read = jit::readResources((*binaries)[i].log, plan.kernels[i].name);
    GRADFUSE_TRY(read);
    resources.push_back({*read, (*binaries)[i].isLean});
  }
  return resources;
}

std::string reportAsJson(const plan::PlanData &plan, const Costs &costs,
                         std::span<const KernelResources> resources) {
  using Json = nlohmann::ordered_json;
  Json report = {{"name", plan.name}, {"target", plan.target}};
  if (costs.tokens.size() == 1)
    report["tokens"] = costs.tokens.front();
  else if (!costs.tokens.empty())
    report["tokens"] = costs.tokens;
  report["saved_bytes"] = costs.savedBytes;
  report["workspace_bytes"] =
      std::max(costs.forwardWorkspaceBytes, costs.backwardWorkspaceBytes);
  report["forward_workspace_bytes"] = costs.forwardWorkspaceBytes;
  report["backward_workspace_bytes"] = costs.backwardWorkspaceBytes;
  report["kernels"] = plan.kernels.size();

  Json &saved = report["saved"] = Json::array();
  for (size_t i = 0; i < plan.buffers.size(); ++i)
    if (plan.buffers[i].storage == plan::Storage::Saved)
      saved.push_back(
          {{"value", plan.buffers[i].label}, {"bytes", costs.bufferBytes[i]}});

  Json &launches = report["launches"] = Json::array();
  for (const IssuedLaunch &issued : costs.launches) {
    const plan::Launch &launch = *issued.launch;
    const KernelResources &used = resources[launch.kernel];
    launches.push_back(
        {{"name", plan.kernels[launch.kernel].name},
         {"phase", issued.backward ? "backward" : "forward"},
         {"bytes_read", issued.bytesRead},
         {"bytes_written", issued.bytesWritten},
         {"matmul_flops", issued.matmulFlops},
         {"registers", used.registers},
         {"spill_bytes", used.spillBytes},
         {"stack_bytes", used.stackBytes},
         {"variant", used.isLean ? "lean" : "full"},
         {"shared_bytes", launch.sharedBytes + used.staticSharedBytes},
         {"blocks", issued.blocks},
         {"persistent", launch.persistentBlocksPerSm > 0},
         {"cluster_blocks", launch.clusterBlocks},
         {"dependent", issued.dependent},
         {"threads", launch.threads},
         {"sources", launch.info.sources},
         {"notes", launch.info.notes}});
  }
  // A file's name need not be UTF-8.
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

} // namespace gradfuse
