// From CUDA C++ to cubins, through the cache. Needs no driver and no GPU.
#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/PlanData.h"
#include "runtime/cuda/jit/Headers.h"

#include <climits>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gradfuse::jit {

/// Stands for the driver's major version where no driver will load the cubins.
constexpr int kAnyDriver = INT_MAX;

struct Binary {
  std::string cubin;
  std::string log; ///< NVRTC's and `ptxas -v`'s.
  bool fromCache = false;
  bool isLean = false; ///< Compiled from the kernel's `leanSource`.
};

/// What ptxas says of one kernel.
struct Resources {
  int registers = 0;
  int spillBytes = 0; ///< Stores and loads together.
  int stackBytes = 0;
  int staticSharedBytes = 0;
};

/// Compiles for a real architecture such as "sm_90a". If the kernel spills or
/// has a stack frame, its lean variant is compiled too, and the one with fewer
/// such bytes is taken. The cache holds only that one.
Result<Binary>
compile(const plan::Kernel &kernel, std::string_view target,
        std::span<const plan::Header> headers = embeddedHeaders(),
        int driverMajor = kAnyDriver);

/// One binary for each kernel, in parallel. Equal sources compile once.
Result<std::vector<Binary>>
compileAll(std::span<const plan::Kernel> kernels, std::string_view target,
           std::span<const plan::Header> headers = embeddedHeaders(),
           int driverMajor = kAnyDriver);

Result<Resources> readResources(std::string_view log, std::string_view kernel);

/// How often this process has run NVRTC.
int64_t compilationCount();

} // namespace gradfuse::jit
