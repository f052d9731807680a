// Runs a kernel template around a hand-written Body, through the runtime and on
// the simulator.
#pragma once

#include "gradfuse/Device.h"
#include "lib/Target/CUDA/KernelTemplate.h"
#include "test/Take.h"
#include "tools/sim/Control.h"

#include <span>

namespace gradfuse::test {

/// A whole kernel, with the Body in bodies/`body`.cuh made from `fields`.
plan::Kernel assembleKernel(const std::string &name,
                            const cuda::KernelTemplate &kernelTemplate,
                            const std::string &body,
                            const std::vector<cuda::Parameter> &fields);

class Harness {
public:
  /// With few multiprocessors, a persistent block takes several tiles.
  explicit Harness(const std::string &target,
                   sim::Completion completion = sim::Completion::Late,
                   int multiprocessors = 2);

  /// Device memory that nothing has written.
  plan::View allocate(DType type, int64_t elements);
  /// Makes what has not been written read as zeros, and takes no memory.
  void markWritten(const plan::View &view);

  /// Rounds to the buffer's type; f16 takes only NaN and small integers.
  void write(const plan::View &view, int64_t first,
             std::span<const float> values);
  plan::View upload(DType type, std::span<const float> values);
  plan::View upload(std::span<const int32_t> values);

  template <typename T>
  std::vector<T> read(const plan::View &view, int64_t first, int64_t count) {
    std::vector<T> values(count);
    copy(view, first, values.data(), count, /*toDevice=*/false);
    return values;
  }

  void addLaunch(const cuda::KernelTemplate &kernelTemplate,
                 const std::string &body,
                 const std::vector<cuda::Parameter> &fields);
  void runOnlyBlock(uint64_t block);
  /// Runs the launches, and gives the simulator's record of the last.
  const sim::LaunchRecord &run();

private:
  void copy(const plan::View &view, int64_t first, void *host, int64_t count,
            bool toDevice);

  Device device;
  plan::PlanData data;
  NamedTensors tensors;
  uint64_t onlyBlock = 0;
};

} // namespace gradfuse::test
