// A plan for people: as text, and as a graph.
#include "lib/Report/Costs.h"

#include "lib/Report/LiveMemory.h"
#include "lib/Report/Units.h"
#include "runtime/core/Errors.h"
#include "runtime/core/ShapeBinder.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace gradfuse {
namespace {

/// A launch of the plan, with the costs of all its chunks summed.
struct Summary : IssuedLaunch {
  int64_t times = 0;
};

std::vector<Summary> summarise(const Costs &costs) {
  std::vector<Summary> summaries;
  std::map<const plan::Launch *, size_t> places;
  for (const IssuedLaunch &issued : costs.launches) {
    auto [place, isNew] = places.emplace(issued.launch, summaries.size());
    if (isNew)
      summaries.push_back({{issued.launch, issued.backward}});
    Summary &summary = summaries[place->second];
    summary.bytesRead += issued.bytesRead;
    summary.bytesWritten += issued.bytesWritten;
    summary.matmulFlops += issued.matmulFlops;
    summary.dependent |= issued.dependent;
    ++summary.times;
  }
  return summaries;
}

std::string title(const plan::PlanData &plan, const Summary &summary) {
  const std::string &name = plan.kernels[summary.launch->kernel].name;
  return summary.times == 1 ? name
                            : concatText(name, " (", summary.times, " chunks)");
}

/// Which variant the JIT takes, by the name of each kernel that has two.
using Variants = std::map<std::string, std::string>;

Result<Variants> explainVariants(const plan::PlanData &plan) {
  plan::PlanData choices{.target = plan.target, .headers = plan.headers};
  for (const plan::Kernel &kernel : plan.kernels)
    if (!kernel.leanSource.empty())
      choices.kernels.push_back(kernel);
  const auto resources = findResources(choices);
  if (!resources && resources.error().code != ErrorCode::Unavailable)
    return resources.error();

  Variants variants;
  for (size_t i = 0; i < choices.kernels.size(); ++i) {
    std::string &text = variants[choices.kernels[i].name];
    if (!resources) {
      text = "chosen at load, since no NVRTC here compiles for " + plan.target;
      continue;
    }
    const KernelResources &used = (*resources)[i];
    text = concatText(used.isLean ? "lean" : "full", ", with ", used.registers,
                      " registers, ", asBytes(used.spillBytes),
                      " of spills and ", asBytes(used.stackBytes), " of stack");
    if (used.isLean)
      text += "\n    note: the full variant spills, so the epilogue is staged "
              "after all, two columns at a time";
  }
  return variants;
}

std::string explainLaunch(const plan::PlanData &plan, const Summary &summary,
                          const Variants &variants) {
  const plan::Launch &launch = *summary.launch;
  std::string text = concatText("  ", title(plan, summary), "\n    reads ",
                                asBytes(summary.bytesRead), ", writes ",
                                asBytes(summary.bytesWritten));
  if (summary.matmulFlops)
    text += ", " + asFlops(summary.matmulFlops) + " in GEMMs";
  text += "\n";
  for (const std::string &source : launch.info.sources)
    text += "    from " + source + "\n";
  for (const std::string &note : launch.info.notes)
    text += "    note: " + note + "\n";
  if (launch.clusterBlocks > 1)
    text += concatText("    runs in clusters of ", launch.clusterBlocks,
                       " blocks\n");
  if (summary.dependent)
    text += "    may start before the launch ahead of it ends\n";
  if (auto variant = variants.find(plan.kernels[launch.kernel].name);
      variant != variants.end())
    text += "    variant: " + variant->second + "\n";
  return text;
}

/// A bar for each launch of a phase, or for the highest of some in a row.
std::string drawBars(std::span<const int64_t> totals, size_t launchesPerBar,
                     int64_t peak) {
  constexpr std::array kBars = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  std::string text;
  for (size_t i = 0; i < totals.size(); i += launchesPerBar) {
    const int64_t bytes = std::ranges::max(
        totals.subspan(i, std::min(launchesPerBar, totals.size() - i)));
    text += kBars[bytes * (kBars.size() - 1) / std::max<int64_t>(peak, 1)];
  }
  return text;
}

std::string explainMemory(const plan::PlanData &plan, const Costs &costs) {
  constexpr size_t kMaxBars = 80;
  if (costs.launches.empty())
    return {};
  const LiveMemory memory(plan, costs);
  const std::span totals(memory.totals);
  const size_t perBar = (totals.size() + kMaxBars - 1) / kMaxBars;
  const int64_t peak = totals[memory.peak];
  std::string text =
      concatText("\nlive memory: ", memory.headline, "\n  forward ",
                 drawBars(totals.first(memory.firstBackward), perBar, peak));
  if (memory.firstBackward < totals.size())
    text += " backward " +
            drawBars(totals.subspan(memory.firstBackward), perBar, peak);
  for (const LiveMemory::Share &share : memory.largest)
    text += concatText("\n  ", asBytes(share.bytes), ": ", share.label);
  return text + "\n";
}

std::string explainHints(const plan::PlanData &plan) {
  std::string text;
  for (const auto &[size, input, axis] : findFreeSymbols(plan))
    if (size.symbol < std::ssize(plan.hints))
      text += concatText("  tuned for ", size.at(plan.hints[size.symbol]),
                         " in dimension ", axis, " of '", input->name, "'\n");
  return text;
}

/// A Graphviz string.
std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (char c : text) {
    if (c == '"' || c == '\\' || c == '\n')
      quoted += '\\';
    quoted += c == '\n' ? 'n' : c;
  }
  return quoted + '"';
}

} // namespace

Result<std::string> explain(const plan::PlanData &plan, const Costs &costs) {
  const auto variants = explainVariants(plan);
  GRADFUSE_TRY(variants);
  std::string text = concatText("@", plan.name, " for ", plan.target);
  if (!costs.tokens.empty())
    text += concatText(", with ", spellSizes(costs.tokens), " tokens");
  text += "\n" + explainHints(plan);

  std::vector<Summary> summaries = summarise(costs);
  for (bool backward : {false, true}) {
    auto count =
        std::ranges::count(costs.launches, backward, &IssuedLaunch::backward);
    if (backward && count == 0)
      continue;
    text += concatText(backward ? "\nbackward: " : "\nforward: ", count,
                       count == 1 ? " launch, " : " launches, ",
                       asBytes(backward ? costs.backwardWorkspaceBytes
                                        : costs.forwardWorkspaceBytes),
                       " of workspace\n");
    for (const Summary &summary : summaries)
      if (summary.backward == backward)
        text += explainLaunch(plan, summary, *variants);
  }

  text += "\nsaved for backward: " + asBytes(costs.savedBytes) + "\n";
  for (size_t i = 0; i < plan.buffers.size(); ++i)
    if (plan.buffers[i].storage == plan::Storage::Saved)
      text += concatText("  ", asBytes(costs.bufferBytes[i]), ": ",
                         plan.buffers[i].label, "\n");
  return text + explainMemory(plan, costs);
}

std::string drawKernelGraph(const plan::PlanData &plan, const Costs &costs) {
  // The caller's tensors and the saved values are nodes. A workspace buffer
  // holds several values in turn, so it is an edge from its latest writer.
  std::string text = concatText("digraph ", quote(plan.name), " {\n");
  std::vector<std::string> holders(plan.buffers.size());
  for (size_t i = 0; i < plan.buffers.size(); ++i) {
    const plan::Buffer &buffer = plan.buffers[i];
    bool isSaved = buffer.storage == plan::Storage::Saved;
    if (!isSaved && buffer.storage != plan::Storage::Caller)
      continue;
    std::string label = buffer.label + "\n" + asBytes(costs.bufferBytes[i]);
    if (!isSaved) {
      const plan::TensorSpec &spec = plan.tensors[buffer.tensor];
      label =
          spec.name + "\n" + plan::typeString(spec.type, declaredShape(spec));
    }
    holders[i] = concatText("buffer", i);
    text += concatText("  ", holders[i], " [label=", quote(label),
                       isSaved ? ", shape=cylinder];\n" : "];\n");
  }

  std::set<std::string> edges;
  int count = 0;
  for (const Summary &summary : summarise(costs)) {
    std::string node = concatText("launch", count++);
    text += concatText("  ", node, " [label=", quote(title(plan, summary)),
                       ", shape=box, style=filled, fillcolor=",
                       summary.backward ? "mistyrose" : "lightblue", "];\n");
    for (int buffer : summary.launch->reads)
      if (!holders[buffer].empty())
        edges.insert(holders[buffer] + " -> " + node);
    for (int buffer : summary.launch->writes) {
      if (plan.buffers[buffer].storage == plan::Storage::Workspace)
        holders[buffer] = node;
      else
        edges.insert(node + " -> " + holders[buffer]);
    }
  }
  for (const std::string &edge : edges)
    text += "  " + edge + ";\n";
  return text + "}\n";
}

} // namespace gradfuse
