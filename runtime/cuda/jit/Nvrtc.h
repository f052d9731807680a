#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/PlanData.h"
#include "runtime/cuda/jit/Jit.h"

#include <nvrtc.h>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gradfuse::jit {

/// The NVRTC library, which stays loaded once found.
class Nvrtc {
public:
  /// The library that GRADFUSE_NVRTC names, or else one that is loaded already,
  /// or else the first in the usual places. Never one of a later major version
  /// than the driver, which could not load its cubins.
  static Result<const Nvrtc *> find(int driverMajor = kAnyDriver);

  /// Tells builds of NVRTC apart, whatever their paths.
  const std::string &identity() const { return build; }
  std::vector<std::string> optionsFor(std::string_view target) const;
  Result<Binary> compile(const plan::Kernel &kernel, std::string_view target,
                         std::span<const plan::Header> headers) const;

private:
  static Result<Nvrtc> open(const std::string &path);
  static Result<Nvrtc> search(const std::string &chosen, int driverMajor);
  Result<void> check(nvrtcResult status) const;
  std::string logOf(nvrtcProgram program) const;

  int major = 0, minor = 0;
  std::string build;
  decltype(&nvrtcVersion) version = nullptr;
  decltype(&nvrtcGetErrorString) getErrorString = nullptr;
  decltype(&nvrtcCreateProgram) createProgram = nullptr;
  decltype(&nvrtcDestroyProgram) destroyProgram = nullptr;
  decltype(&nvrtcCompileProgram) compileProgram = nullptr;
  decltype(&nvrtcGetProgramLogSize) getProgramLogSize = nullptr;
  decltype(&nvrtcGetProgramLog) getProgramLog = nullptr;
  decltype(&nvrtcGetCUBINSize) getCubinSize = nullptr;
  decltype(&nvrtcGetCUBIN) getCubin = nullptr;
};

} // namespace gradfuse::jit
