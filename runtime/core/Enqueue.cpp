#include "runtime/core/Enqueue.h"

#include "runtime/core/Errors.h"

#include <algorithm>
#include <utility>

namespace gradfuse::runtime {
namespace {

thread_local LaunchObserver *observer = nullptr;

class CommandRunner {
public:
  explicit CommandRunner(const PhaseCall &call) : call(call) {}

  Result<void> run(const plan::Phase &phase) {
    size_t next = 0;
    for (const plan::Command &command : phase.commands) {
      if (const auto *repeat = std::get_if<plan::Repeat>(&command)) {
        GRADFUSE_TRY(run(*repeat, next));
        next += repeat->body.size();
      } else if (call.placement.runs(next++)) {
        GRADFUSE_TRY(run(std::get<plan::Launch>(command)));
      }
    }
    return {};
  }

private:
  /// `first` is the place of the body's first launch among the phase's.
  Result<void> run(const plan::Repeat &repeat, size_t first) {
    std::vector<int64_t> &symbols = call.frame.symbols;
    const auto rows = evaluateSize(repeat.rows, symbols);
    GRADFUSE_TRY(rows);
    for (int64_t begin = 0; begin < *rows;
         begin += symbols[repeat.countSymbol]) {
      symbols[repeat.beginSymbol] = begin;
      symbols[repeat.countSymbol] = std::min(repeat.chunkRows, *rows - begin);
      for (size_t i = 0; i < repeat.body.size(); ++i)
        if (call.placement.runs(first + i))
          GRADFUSE_TRY(run(repeat.body[i]));
    }
    return {};
  }

  Result<void> run(const plan::Launch &launch) {
    const std::string &name = call.plan.kernels[launch.kernel].name;
    const auto blocks = evaluateSize(launch.blocks, call.frame.symbols);
    GRADFUSE_TRY(blocks);
    if (*blocks == 0)
      return {};
    if (observer)
      GRADFUSE_TRY(observer->before(name, call.stream));
    const LoadedKernels &kernels = call.kernels;
    const Result<void> launched =
        launch.dependent && mayOverlap
            ? kernels.launchDependent(launch, *blocks, call.frame, call.stream)
            : kernels.launch(launch, *blocks, call.frame, call.stream);
    if (!launched)
      return about("kernel " + name, launched.error());
    mayOverlap = observer == nullptr;
    return observer ? observer->after(call.stream) : Result<void>();
  }

  const PhaseCall &call;
  /// CUDA defines a dependent launch only right behind a kernel. What lies
  /// ahead of a call's first launch is not known: it may be a copy, a memset,
  /// an event or the start of a capture.
  bool mayOverlap = false;
};

} // namespace

LaunchObserver::LaunchObserver() : outer(std::exchange(observer, this)) {}
LaunchObserver::~LaunchObserver() { observer = outer; }

Result<void> enqueue(const plan::Phase &phase, const PhaseCall &call) {
  for (const Placement::Staged &staged : call.placement.staged()) {
    const auto [offset, bytes] = call.placement.stagingOf(staged.tensor);
    const Address dense = call.workspace + offset;
    if (staged.zero)
      GRADFUSE_TRY(call.backend.setBytes(dense, 0, bytes, call.stream));
    if (staged.copyIn)
      GRADFUSE_TRY(call.kernels.copy(
          packing(*call.arguments[staged.tensor], dense), call.stream));
  }
  GRADFUSE_TRY(CommandRunner(call).run(phase));
  for (const Placement::Staged &staged : call.placement.staged()) {
    const Address dense =
        call.workspace + call.placement.stagingOf(staged.tensor).address;
    if (staged.copyOut)
      GRADFUSE_TRY(call.kernels.copy(
          unpacking(dense, *call.arguments[staged.tensor]), call.stream));
  }
  return {};
}

} // namespace gradfuse::runtime
