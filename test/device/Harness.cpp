#include "test/device/Harness.h"

#include "runtime/core/Access.h"

#include <bit>
#include <cmath>
#include <fstream>
#include <sstream>

namespace gradfuse::test {
namespace {

Device openSimulator(const std::string &target, sim::Completion completion,
                     int multiprocessors) {
  gradfuseSimReset();
  sim::Config config;
  config.arch = std::stoi(target.substr(3));
  config.smCount = multiprocessors;
  config.completion = completion;
  gradfuseSimSetConfig(&config);
  return take(Device::cuda());
}

uint16_t narrow(DType type, float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (type == DType::BF16 || value == 0 || std::isnan(value))
    return bits >> 16;
  // f16's exponent has a bias of 15 in place of 127.
  return (bits >> 16 & 0x8000) | ((bits & 0x7fffffff) - (112 << 23)) >> 13;
}

} // namespace

plan::Kernel assembleKernel(const std::string &name,
                            const cuda::KernelTemplate &kernelTemplate,
                            const std::string &body,
                            const std::vector<cuda::Parameter> &fields) {
  std::ostringstream text;
  text << "#include \"" << kernelTemplate.header << "\"\n"
       << kernelTemplate.declarations
       << std::ifstream(GRADFUSE_BODIES_DIR "/" + body + ".cuh").rdbuf()
       << "extern \"C\" __global__ void __launch_bounds__("
       << kernelTemplate.threads << ", " << kernelTemplate.blocksPerSm << ")\n"
       << name << "(";
  for (const cuda::Parameter &parameter : kernelTemplate.parameters)
    text << parameter.type << " " << parameter.name << ", ";
  std::string values;
  for (const cuda::Parameter &field : fields) {
    text << (values.empty() ? "" : ", ") << field.type << " in_" << field.name;
    values += "in_" + field.name + ", ";
  }
  text << ") {\n  const Body body{" << values << "};\n  " << kernelTemplate.call
       << "\n}\n";
  return {name, text.str()};
}

Harness::Harness(const std::string &target, sim::Completion completion,
                 int multiprocessors)
    : device(openSimulator(target, completion, multiprocessors)) {
  data.name = "test";
  data.target = target;
}

plan::View Harness::allocate(DType type, int64_t elements) {
  const int number = static_cast<int>(tensors.size());
  const std::string name = "buffer" + std::to_string(number);
  tensors.push_back({name, take(device.allocate(type, {1, elements}))});
  data.tensors.push_back(
      {.name = name,
       .role = plan::Role::Result,
       .type = type,
       .shape = {plan::Dim::constant(1), plan::Dim::constant(elements)}});
  data.buffers.push_back({.storage = plan::Storage::Caller,
                          .bytes = elements * byteWidth(type),
                          .tensor = number});
  return {number, 0};
}

void Harness::markWritten(const plan::View &view) {
  const Tensor &tensor = tensors[view.buffer].tensor;
  gradfuseSimMarkWritten(reinterpret_cast<uint64_t>(tensor.data),
                         tensor.byteSize());
}

void Harness::copy(const plan::View &view, int64_t first, void *host,
                   int64_t count, bool toDevice) {
  if (count == 0)
    return;
  Tensor part = tensors[view.buffer].tensor;
  part.data = static_cast<char *>(part.data) + first * byteWidth(part.type);
  part.shape = {count};
  part.strides = {};
  const Tensor onHost{.data = host, .type = part.type, .shape = {count}};
  take(toDevice ? device.copy(onHost, part) : device.copy(part, onHost));
}

void Harness::write(const plan::View &view, int64_t first,
                    std::span<const float> values) {
  const DType type = tensors[view.buffer].tensor.type;
  if (type == DType::F32)
    return copy(view, first, const_cast<float *>(values.data()),
                std::ssize(values), true);
  std::vector<uint16_t> narrowed;
  narrowed.reserve(values.size());
  for (const float value : values)
    narrowed.push_back(narrow(type, value));
  copy(view, first, narrowed.data(), std::ssize(values), true);
}

plan::View Harness::upload(DType type, std::span<const float> values) {
  plan::View view = allocate(type, std::ssize(values));
  write(view, 0, values);
  return view;
}

plan::View Harness::upload(std::span<const int32_t> values) {
  plan::View view = allocate(DType::I32, std::ssize(values));
  copy(view, 0, const_cast<int32_t *>(values.data()), std::ssize(values), true);
  return view;
}

void Harness::addLaunch(const cuda::KernelTemplate &kernelTemplate,
                        const std::string &body,
                        const std::vector<cuda::Parameter> &fields) {
  plan::Launch launch{.kernel = static_cast<int>(data.kernels.size()),
                      .blocks = kernelTemplate.blocks,
                      .threads = kernelTemplate.threads,
                      .sharedBytes = kernelTemplate.sharedBytes,
                      .persistentBlocksPerSm = kernelTemplate.persistent
                                                   ? kernelTemplate.blocksPerSm
                                                   : 0,
                      .clusterBlocks = kernelTemplate.clusterBlocks,
                      .dependent = kernelTemplate.dependent};
  for (const auto *list : {&kernelTemplate.parameters, &fields})
    for (const cuda::Parameter &parameter : *list)
      launch.arguments.push_back(parameter.argument);
  for (int buffer = 0; buffer < std::ssize(data.buffers); ++buffer)
    launch.writes.push_back(buffer);
  data.kernels.push_back(assembleKernel(
      "kernel" + std::to_string(launch.kernel), kernelTemplate, body, fields));
  data.forward.commands.emplace_back(std::move(launch));
}

void Harness::runOnlyBlock(uint64_t block) {
  onlyBlock = block;
  gradfuseSimSetBlockFilter(
      [](void *only, const char *, uint64_t candidate, uint64_t) {
        return candidate == *static_cast<uint64_t *>(only);
      },
      &onlyBlock);
}

const sim::LaunchRecord &Harness::run() {
  const Executable executable = take(device.load(take(plan::makePlan(data))));
  take(take(executable.forward({}, tensors)).check());
  for (size_t i = gradfuseSimLaunchCount(); i-- > 0;)
    if (gradfuseSimLaunch(i)->kind == sim::LaunchKind::Kernel)
      return *gradfuseSimLaunch(i);
  throw std::runtime_error("no kernel ran");
}

} // namespace gradfuse::test
