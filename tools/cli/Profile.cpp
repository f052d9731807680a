#include "tools/cli/Profile.h"

#include "lib/Report/Costs.h"
#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"
#include "runtime/core/ShapeBinder.h"
#include "tools/cli/Devices.h"
#include "tools/cli/TrainingStep.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/raw_ostream.h"

#include <chrono>

namespace gradfuse::cli {
namespace {

struct TimedStep {
  double milliseconds = 0;
  std::vector<runtime::LaunchTime> launches;
};

/// The launches of one kernel in one phase.
struct Row {
  bool backward = false;
  int kernel = 0;
  int64_t launches = 0, flops = 0, bytes = 0;
  double milliseconds = 0;
  std::vector<std::string> sources;
};

/// The step of median length, so that all the times belong together.
Result<TimedStep> timeMedianStep(const Device &device, int count,
                                 const runtime::Work &step) {
  using Clock = std::chrono::steady_clock;
  std::vector<TimedStep> steps(count);
  for (TimedStep &timed : steps) {
    const runtime::Work work = [&]() -> Result<void> {
      const Clock::time_point start = Clock::now();
      GRADFUSE_TRY(step());
      timed.milliseconds =
          std::chrono::duration<double, std::milli>(Clock::now() - start)
              .count();
      return {};
    };
    auto launches = isSimulated(device)
                        ? runtime::timeLaunchesOnHost(device, work)
                        : runtime::timeLaunches(device, work);
    GRADFUSE_TRY(launches);
    timed.launches = *std::move(launches);
  }
  std::ranges::sort(steps, {}, &TimedStep::milliseconds);
  return steps[steps.size() / 2];
}

Result<Costs> findCosts(const Plan &plan, const NamedTensors &inputs) {
  const plan::PlanData &data = plan::dataOf(plan);
  plan::ShapeBinder binder(data);
  GRADFUSE_TRY(binder.bind(TensorRole::Input, findRead(plan, inputs)));
  return computeCosts(data, pickTokens(data, binder.symbols()));
}

std::vector<Row> sumByKernel(const Costs &costs, const TimedStep &step) {
  llvm::MapVector<std::pair<int, int>, Row> sums;
  for (auto [issued, time] : llvm::zip_equal(costs.launches, step.launches)) {
    Row &row = sums[{issued.backward, issued.launch->kernel}];
    row.backward = issued.backward;
    row.kernel = issued.launch->kernel;
    ++row.launches;
    row.flops += issued.matmulFlops;
    row.bytes += issued.bytesRead + issued.bytesWritten;
    row.milliseconds += time.milliseconds;
    for (const std::string &source : issued.launch->info.sources)
      if (!llvm::is_contained(row.sources, source))
        row.sources.push_back(source);
  }
  std::vector<Row> rows;
  llvm::append_range(rows, llvm::make_second_range(sums));
  std::ranges::sort(rows, std::greater(), &Row::milliseconds);
  return rows;
}

/// In billions a second.
std::string formatRate(int64_t count, double milliseconds) {
  std::string text;
  if (count > 0 && milliseconds > 0)
    llvm::raw_string_ostream(text) << llvm::format(
        "%.1f", static_cast<double>(count) / milliseconds / 1e6);
  return text.empty() ? "-" : text;
}

} // namespace

Result<std::string> profileKernels(const Device &device, const Plan &plan,
                                   const NamedTensors &inputs, int count,
                                   const runtime::Work &step) {
  const auto costs = findCosts(plan, inputs);
  GRADFUSE_TRY(costs);
  const auto timed = timeMedianStep(device, count, step);
  GRADFUSE_TRY(timed);
  if (timed->launches.size() != costs->launches.size())
    return makeError(ErrorCode::Internal, "expected ", costs->launches.size(),
                     " launches in a step, found ", timed->launches.size());
  const std::vector<Row> rows = sumByKernel(*costs, *timed);
  double total = 0;
  for (const Row &row : rows)
    total += row.milliseconds;

  std::string text;
  llvm::raw_string_ostream out(text);
  out << "        ms   share   GFLOP/s     GB/s  launches  phase     kernel\n";
  // The simulator's time says nothing of the rates of the GPU that it plays.
  const double scale = isSimulated(device) ? 0 : 1;
  for (const Row &row : rows) {
    out << llvm::format("%10.3f %6.1f%% %9s %8s %9ld  %-8s  ", row.milliseconds,
                        total > 0 ? 100 * row.milliseconds / total : 0.0,
                        formatRate(row.flops, scale * row.milliseconds).c_str(),
                        formatRate(row.bytes, scale * row.milliseconds).c_str(),
                        row.launches, row.backward ? "backward" : "forward")
        << plan::dataOf(plan).kernels[row.kernel].name << "\n";
    for (const std::string &source : row.sources)
      out.indent(20) << "from " << source << "\n";
  }
  out << llvm::format("%10.3f in kernels, of a step of %.3f ms", total,
                      timed->milliseconds);
  if (!costs->tokens.empty())
    out << " with " << spellSizes(costs->tokens) << " tokens";
  return text + "\n";
}

} // namespace gradfuse::cli
