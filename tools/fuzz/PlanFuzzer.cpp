// Any bytes are refused, or are a plan that the runtime can lay out and walk.
#include "gradfuse/Plan.h"
#include "runtime/core/Access.h"
#include "runtime/core/Placement.h"
#include "runtime/core/files/PlanFile.h"
#include "runtime/cuda/Gpu.h"
#include "runtime/cuda/jit/Headers.h"

#include <algorithm>
#include <cstdlib>

using namespace gradfuse;

namespace {

constexpr size_t kPreambleBytes = 32;

void layOut(const Plan &plan, int64_t rows) {
  NamedTensors inputs;
  for (const TensorInfo &info : plan.signature()) {
    std::vector<int64_t> shape(info.shape.begin(), info.shape.end());
    std::ranges::replace(shape, kDynamicSize, rows);
    if (info.role == TensorRole::Input)
      inputs.push_back({info.name, {.type = info.type, .shape = shape}});
  }
  static_cast<void>(plan.signatureFor(inputs));

  const runtime::Schedule schedule(plan::dataOf(plan));
  runtime::Arguments arguments(schedule);
  if (!arguments.bindLayouts(inputs))
    return;
  const auto symbols = arguments.shapes().symbols();
  runtime::Frame frame{.symbols = {symbols.begin(), symbols.end()}};
  runtime::Constants constants;
  constants.buffers.resize(schedule.plan.buffers.size());
  runtime::Placement placement(schedule);
  for (const auto *phase : {&schedule.forward, &schedule.backward}) {
    if (!(phase == &schedule.forward
              ? placement.layOutForward(arguments)
              : placement.layOutBackward(arguments, rows > 0)))
      continue;
    placement.place(frame, constants, 0, 0);
    for (const auto &use : *phase)
      for (const plan::Argument &argument : use.launch->arguments)
        if (const auto *view = std::get_if<plan::View>(&argument))
          static_cast<void>(frame.resolve(*view));
  }
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const std::string_view input(reinterpret_cast<const char *>(data), size);
  static_cast<void>(Plan::fromBytes(input));

  // With a true checksum, a mutation reaches the decoder and the validator.
  const std::string bytes =
      plan::withPreamble(input.substr(std::min(size, kPreambleBytes)));
  const auto plan = Plan::fromBytes(bytes);
  if (!plan)
    return 0;
  if (plan->toBytes() != bytes)
    std::abort();
  const plan::PlanData &contents = plan::dataOf(*plan);
  static_cast<void>(jit::usedHeaders(contents.kernels, contents.headers));
  static_cast<void>(runtime::chooseBinaries(contents, {.capability = 90}));
  for (const int64_t rows : {0, 24, 1 << 30})
    layOut(*plan, rows);
  return 0;
}
