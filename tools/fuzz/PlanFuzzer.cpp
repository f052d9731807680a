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

/// Inputs in which every symbol is `size` if the plan allows that, and in which
/// every `?` is `size` otherwise.
NamedTensors makeInputs(const Plan &plan, int64_t size) {
  const plan::PlanData &data = plan::dataOf(plan);
  plan::ShapeBinder binder(data);
  const bool agrees = static_cast<bool>(
      binder.bindOrAssume(std::vector<const Tensor *>(data.tensors.size()),
                          std::vector(data.symbols.size(), size)));
  NamedTensors inputs;
  for (int i = 0; i < std::ssize(data.tensors); ++i) {
    const TensorInfo &info = plan.signature()[i];
    std::vector<int64_t> shape(info.shape.begin(), info.shape.end());
    std::ranges::replace(shape, kDynamicSize, size);
    if (info.role == TensorRole::Input)
      inputs.push_back({info.name,
                        {.type = info.type,
                         .shape = agrees ? binder.shapeOf(i) : Dims(shape)}});
  }
  return inputs;
}

void layOut(const Plan &plan, int64_t rows) {
  const NamedTensors inputs = makeInputs(plan, rows);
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

/// With a true checksum, a mutation reaches the decoder and the validator.
std::string withTruePreamble(std::string_view input, uint64_t version) {
  return plan::withPreamble(
      input.substr(std::min(input.size(), kPreambleBytes)), version);
}

void tryAsFormat(std::string_view input, uint64_t version) {
  const std::string bytes = withTruePreamble(input, version);
  const auto plan = Plan::fromBytes(bytes);
  if (!plan)
    return;
  const std::string saved = plan->toBytes();
  if (version == plan::kFormatVersion ? saved != bytes
                                      : !Plan::fromBytes(saved))
    std::abort();
  const plan::PlanData &contents = plan::dataOf(*plan);
  static_cast<void>(jit::usedHeaders(contents.kernels, contents.headers));
  static_cast<void>(runtime::chooseBinaries(contents, {.capability = 90}));
  for (const int64_t rows : {0, 24, 1 << 30})
    layOut(*plan, rows);
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const std::string_view input(reinterpret_cast<const char *>(data), size);
  static_cast<void>(Plan::fromBytes(input));
  for (uint64_t version = 1; version <= plan::kFormatVersion; ++version)
    tryAsFormat(input, version);
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

/// The seeds are plans of released formats. Saving one again now and then
/// brings the current format into the corpus.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t capacity, unsigned seed) {
  const std::string_view input(reinterpret_cast<const char *>(data), size);
  if (seed % 16 == 0)
    if (const auto plan = Plan::fromBytes(withTruePreamble(input, 1)))
      if (const std::string saved = plan->toBytes(); saved.size() <= capacity)
        return std::ranges::copy(saved, data).out - data;
  return LLVMFuzzerMutate(data, size, capacity);
}
