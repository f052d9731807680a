// Runs and times one plan for the benchmark scripts, which load this library
// with ctypes (runner.py). So gradfuse and PyTorch take the very same tensors,
// and neither is built against the other.
//
// Each entry answers in JSON, with {"value": ...} or {"error": "..."}.
#include "gradfuse/Cpu.h"
#include "gradfuse/Runtime.h"
#include "lib/Report/Costs.h"
#include "runtime/core/Access.h"
#include "runtime/core/Enqueue.h"
#include "runtime/core/Errors.h"
#include "runtime/core/Timing.h"
#include "runtime/cuda/jit/Jit.h"
#include "tools/cli/TrainingStep.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <optional>

using namespace gradfuse;
using Json = nlohmann::json;

namespace {

/// A dense tensor of the script's.
Tensor viewOf(const Json &description, DType type, const Device &device) {
  return {.data = reinterpret_cast<void *>(
              description.at("address").get<uintptr_t>()),
          .type = type,
          .shape = description.at("shape").get<std::vector<int64_t>>(),
          .place = description.at("on_gpu") ? device.place() : Place()};
}

Result<NamedTensors> findInputs(const Json &request, const Plan &plan,
                                const Device &device) {
  std::optional<Safetensors> file;
  if (request.contains("file")) {
    auto opened = Safetensors::open({request["file"].get<std::string>()});
    GRADFUSE_TRY(opened);
    file = *opened;
  }
  const Json views = request.value("tensors", Json::object());
  NamedTensors inputs;
  for (const TensorInfo &info : plan.signature()) {
    if (views.contains(info.name)) {
      const Json &view = views[info.name];
      if (view.at("type") != toString(info.type))
        return invalidArgument("'", info.name, "': expected ",
                               toString(info.type), ", found ",
                               view["type"].get<std::string>());
      inputs.push_back({info.name, viewOf(view, info.type, device)});
    } else if (file && file->contains(info.name)) {
      auto tensor = file->get(info.name);
      GRADFUSE_TRY(tensor);
      inputs.push_back({info.name, *tensor});
    }
  }
  return inputs;
}

Result<Device> openDevice(const Json &request) {
#ifdef GRADFUSE_RUNNER_HAS_CPU
  if (request.contains("threads"))
    return openCpu({.threads = request["threads"]});
#endif
  return Device::cuda({.driver = request.at("driver")});
}

/// Waits for each launch, and names it first, so that the log of a process that
/// hangs or faults ends with the kernel that did it.
class Tracer final : public runtime::LaunchObserver {
public:
  explicit Tracer(Device device) : device(std::move(device)) {}

  Result<void> before(std::string_view kernel, Stream) override {
    std::fputs(concatText("launching ", kernel, "\n").c_str(), stderr);
    return {};
  }

  Result<void> after(Stream stream) override {
    return device.synchronize(stream);
  }

private:
  Device device;
};

class Runner {
public:
  Result<Json> answer(std::string_view command, const Json &request) {
    if (command == "kernels")
      return listKernels(request);
    if (command == "compile")
      return compile(request);
    if (command == "open")
      return open(request);
    if (command == "load" && device)
      return load(request);
    if (command == "bind" && executable)
      return bind(request);
    if (command == "run" && step)
      return run(request);
    if (command == "forward" && step)
      return forward();
    if (command == "backward" && saved)
      return backward();
    if (command == "wait" && device)
      return wait();
    if (command == "save" && step)
      return save(request);
    if (command == "read" && step)
      return read(request);
    if (command == "time_launches" && step)
      return timeLaunches(request);
    return invalidArgument("'", command, "' is unknown, or comes too early");
  }

private:
  /// Each kernel's name, and a key that equal kernels of other plans share.
  static Result<Json> listKernels(const Json &request) {
    auto plan = Plan::load(request.at("plan"));
    GRADFUSE_TRY(plan);
    Json kernels = Json::array();
    for (const plan::Kernel &kernel : plan::dataOf(*plan).kernels)
      kernels.push_back(
          {{"name", kernel.name},
           {"key", std::hash<std::string>()(plan->target() + kernel.source)}});
    return kernels;
  }

  /// Puts one of a plan's kernels into the cache. It needs no device.
  static Result<Json> compile(const Json &request) {
    auto whole = Plan::load(request.at("plan"));
    GRADFUSE_TRY(whole);
    const plan::PlanData &data = plan::dataOf(*whole);
    const size_t index = request.at("kernel");
    if (index >= data.kernels.size())
      return invalidArgument("the plan has no kernel ", index);
    GRADFUSE_TRY(
        jit::compileAll({&data.kernels[index], 1}, data.target, data.headers));
    return Json();
  }

  Result<Json> open(const Json &request) {
    auto opened = openDevice(request);
    GRADFUSE_TRY(opened);
    device = *opened;
    const bool isSimulated = device->name().starts_with("gradfuse");
    hasClock = !isSimulated && device->place().kind == Place::Kind::Cuda;
    return Json{{"name", device->name()},
                {"target", device->target()},
                {"simulated", isSimulated}};
  }

  Result<Json> load(const Json &request) {
    auto plan = Plan::load(request.at("plan"));
    GRADFUSE_TRY(plan);
    auto loaded = device->load(*plan);
    GRADFUSE_TRY(loaded);
    executable = *loaded;
    return Json();
  }

  Result<Json> bind(const Json &request) {
    saved.reset();
    step.reset();
    auto inputs = findInputs(request, executable->plan(), *device);
    GRADFUSE_TRY(inputs);
    auto created = cli::TrainingStep::create(*device, *executable, *inputs,
                                             request.at("poison"));
    GRADFUSE_TRY(created);
    GRADFUSE_TRY(executable->prepare(*inputs));
    GRADFUSE_TRY(device->synchronize()); // The script may now drop its own.
    step = *created;
    return Json();
  }

  Result<Json> run(const Json &request) const {
    std::optional<Tracer> tracer;
    if (request.at("stepwise"))
      tracer.emplace(*device);
    GRADFUSE_TRY(step->run());
    return Json();
  }

  Result<Json> forward() {
    saved.reset();
    auto issued = step->forward();
    GRADFUSE_TRY(issued);
    saved = *std::move(issued);
    return Json();
  }

  Result<Json> backward() {
    GRADFUSE_TRY(step->backward(*saved));
    saved.reset();
    return Json();
  }

  Result<Json> wait() const {
    GRADFUSE_TRY(device->synchronize());
    return Json();
  }

  Result<Json> save(const Json &request) const {
    auto outputs = step->outputs();
    GRADFUSE_TRY(outputs);
    GRADFUSE_TRY(saveSafetensors(request.at("file"), *outputs));
    return Json();
  }

  Result<Json> read(const Json &request) const {
    const std::string name = request.at("name");
    const Tensor *output = step->findOutput(name);
    if (!output || request.at("type") != toString(output->type))
      return invalidArgument("no output of that type is named '", name, "'");
    GRADFUSE_TRY(device->copy(*output, viewOf(request, output->type, *device)));
    GRADFUSE_TRY(device->synchronize());
    return Json();
  }

  Result<std::vector<runtime::LaunchTime>>
  timeEachLaunch(const runtime::Work &work) const {
    return hasClock ? runtime::timeLaunches(*device, work)
                    : runtime::timeLaunchesOnHost(*device, work);
  }

  /// Each launch of several steps that run back to back, with the work that the
  /// plan says it does.
  Result<Json> timeLaunches(const Json &request) {
    const plan::PlanData &data = plan::dataOf(executable->plan());
    auto costs = computeCosts(data, request.at("tokens").get<int64_t>());
    GRADFUSE_TRY(costs);
    const int steps = request.at("steps");
    auto times = timeEachLaunch([&]() -> Result<void> {
      for (int i = 0; i < steps; ++i) {
        GRADFUSE_TRY(forward());
        GRADFUSE_TRY(backward());
      }
      return {};
    });
    GRADFUSE_TRY(times);

    Json launches = Json::array();
    auto timed = times->begin();
    for (size_t i = 0; i < steps * costs->launches.size(); ++i) {
      const IssuedLaunch &issued = costs->launches[i % costs->launches.size()];
      const std::string &kernel = data.kernels[issued.launch->kernel].name;
      timed = std::ranges::find(timed, times->end(), kernel,
                                &runtime::LaunchTime::kernel);
      if (timed == times->end())
        return makeError(ErrorCode::Internal, kernel, " was not launched");
      launches.push_back({{"kernel", kernel},
                          {"phase", issued.backward ? "backward" : "forward"},
                          {"flops", issued.matmulFlops},
                          {"bytes", issued.bytesRead + issued.bytesWritten},
                          {"notes", issued.launch->info.notes},
                          {"ms", timed->milliseconds}});
      ++timed;
    }
    return launches;
  }

  std::optional<Device> device;
  bool hasClock = false;
  std::optional<Executable> executable;
  std::optional<cli::TrainingStep> step;
  std::optional<Saved> saved;
};

} // namespace

extern "C" {

void *createRunner() { return new Runner; }

void destroyRunner(void *runner) { delete static_cast<Runner *>(runner); }

/// The answer lasts until this thread's next call.
const char *askRunner(void *runner, const char *command, const char *request) {
  thread_local std::string text;
  Json reply;
  try {
    auto value =
        static_cast<Runner *>(runner)->answer(command, Json::parse(request));
    reply = value ? Json{{"value", *value}}
                  : Json{{"error", value.error().message}};
  } catch (const Json::exception &malformed) {
    reply = {{"error", malformed.what()}};
  }
  text = reply.dump(-1, ' ', false, Json::error_handler_t::replace);
  return text.c_str();
}

} // extern "C"
