#include "test/sim/Fixture.h"

#include "runtime/cuda/jit/Nvrtc.h"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace gradfuse::sim {

static void check(CUresult result) {
  if (result != CUDA_SUCCESS)
    throw std::runtime_error(gradfuseSimLastFault());
}

std::filesystem::path testFolder() { return GRADFUSE_SIM_TESTS; }

std::string readText(const std::filesystem::path &path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string compileCubin(const std::string &source, const std::string &target) {
  Result<const jit::Nvrtc *> nvrtc = jit::Nvrtc::find();
  if (!nvrtc)
    throw std::runtime_error(nvrtc.error().message);
  Result<jit::Binary> binary = (*nvrtc)->compile(
      {"kernel", "#define KERNEL extern \"C\" __global__ void\n" + source},
      target, {});
  if (!binary)
    throw std::runtime_error(binary.error().message);
  return binary->cubin;
}

testing::AssertionResult mentions(const std::string &text,
                                  std::initializer_list<std::string> parts) {
  for (const std::string &part : parts)
    if (text.find(part) == std::string::npos)
      return testing::AssertionFailure()
             << "no '" << part << "' in '" << text << "'";
  return testing::AssertionSuccess();
}

void Simulator::SetUp() {
  gradfuseSimReset();
  config.quiet = true;
  apply();
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
}

void Simulator::TearDown() {
  check(cuCtxSetCurrent(nullptr));
  check(cuDevicePrimaryCtxRelease(0));
}

void Simulator::play(int arch) {
  config.arch = arch;
  apply();
}

void Simulator::complete(Completion completion) {
  config.completion = completion;
  apply();
}

void Simulator::underEachCompletion(const std::function<void()> &body) {
  for (config.seed = 0; config.seed < 6; ++config.seed) {
    SCOPED_TRACE("seed " + std::to_string(config.seed));
    complete(kCompletions[std::min<std::uint64_t>(config.seed, 2)]);
    body();
  }
}

CUfunction Simulator::find(CUmodule module, const std::string &name) {
  CUfunction function = nullptr;
  check(cuModuleGetFunction(&function, module, name.c_str()));
  return function;
}

CUfunction Simulator::load(const std::string &image, const std::string &name) {
  CUmodule module = nullptr;
  check(cuModuleLoadData(&module, image.c_str()));
  return find(module, name);
}

CUmodule Simulator::compileModule(const std::string &source) {
  std::string target =
      "sm_" + std::to_string(config.arch) + (config.arch == 90 ? "a" : "");
  CUmodule module = nullptr;
  check(cuModuleLoadData(&module, compileCubin(source, target).c_str()));
  return module;
}

CUfunction Simulator::compile(const std::string &source) {
  return find(compileModule(source), "kernel");
}

CUdeviceptr Simulator::allocate(std::size_t bytes) {
  CUdeviceptr address = 0;
  check(cuMemAlloc(&address, bytes));
  return address;
}

CUresult Simulator::launch(CUfunction kernel, Shape shape,
                           std::vector<void *> arguments, CUstream stream) {
  if (shape.sharedBytes != 0)
    check(cuFuncSetAttribute(kernel,
                             CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                             shape.sharedBytes));
  CUlaunchAttribute attributes[2] = {};
  if (shape.clusterX != 0) {
    attributes[0].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attributes[0].value.clusterDim = {shape.clusterX, shape.clusterY, 1};
  }
  attributes[1].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attributes[1].value.programmaticStreamSerializationAllowed = shape.dependent;
  const CUlaunchConfig description{
      shape.gridX, shape.gridY,       1,      shape.threads, 1,
      1,           shape.sharedBytes, stream, attributes,    2};
  return cuLaunchKernelEx(&description, kernel, arguments.data(), nullptr);
}

std::string Simulator::runWith(CUfunction kernel, Shape shape,
                               std::vector<void *> arguments) {
  check(launch(kernel, shape, std::move(arguments)));
  return finish();
}

std::string Simulator::finish() {
  result = cuCtxSynchronize();
  if (result == CUDA_SUCCESS)
    return "";
  std::string fault = gradfuseSimLastFault();
  gradfuseSimReset();
  apply();
  return fault;
}

const LaunchRecord &Simulator::lastLaunch() {
  return *gradfuseSimLaunch(gradfuseSimLaunchCount() - 1);
}

} // namespace gradfuse::sim
