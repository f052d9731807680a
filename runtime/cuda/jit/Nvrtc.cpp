#include "runtime/cuda/jit/Nvrtc.h"

#include "runtime/core/Errors.h"
#include "runtime/core/Guard.h"

#include <algorithm>
#include <cstdlib>
#include <dlfcn.h>
#include <filesystem>
#include <iterator>
#include <link.h>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

namespace gradfuse::jit {
namespace {

constexpr int kOldestMajor = 12, kNewestMajor = 13;

/// In the order of their loading, and under any name, such as the
/// libnvrtc-HASH.so.12 of a Python wheel.
std::vector<std::string> loadedPaths() {
  std::vector<std::string> paths;
  // Nothing may throw while the loader holds its lock.
  const auto add = [](dl_phdr_info *library, size_t, void *list) {
    const auto added = guarded([&]() -> Result<void> {
      const std::string name =
          std::filesystem::path(library->dlpi_name).filename();
      if (name.starts_with("libnvrtc") &&
          !name.starts_with("libnvrtc-builtins"))
        static_cast<decltype(paths) *>(list)->emplace_back(library->dlpi_name);
      return {};
    });
    return added ? 0 : 1;
  };
  dl_iterate_phdr(add, &paths);
  return paths;
}

/// Toolkits that the user names come first, then the loader's own search.
std::vector<std::string> usualPaths(int driverMajor) {
  std::vector<std::string> folders;
  const auto addToolkit = [&](const char *root) {
    if (root && *root)
      for (const char *lib : {"/lib64/", "/lib/"})
        folders.push_back(concatText(root, lib));
  };
  addToolkit(std::getenv("CUDA_HOME"));
  addToolkit(std::getenv("CUDA_PATH"));
  folders.emplace_back();
  addToolkit(GRADFUSE_BUILD_TOOLKIT);
  addToolkit(std::getenv("CONDA_PREFIX"));
  addToolkit("/usr/local/cuda");

  std::vector<std::string> paths;
  for (const std::string &folder : folders)
    for (int major = std::min(kNewestMajor, driverMajor); major >= kOldestMajor;
         --major)
      paths.push_back(concatText(folder, "libnvrtc.so.", major));
  return paths;
}

template <typename Function>
bool findSymbol(void *library, const char *name, Function &function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function != nullptr;
}

} // namespace

Result<Nvrtc> Nvrtc::open(const std::string &path) {
  void *library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!library)
    return makeError(ErrorCode::Unavailable, dlerror());
  Nvrtc nvrtc;
  if (!findSymbol(library, "nvrtcVersion", nvrtc.version) ||
      !findSymbol(library, "nvrtcGetErrorString", nvrtc.getErrorString) ||
      !findSymbol(library, "nvrtcCreateProgram", nvrtc.createProgram) ||
      !findSymbol(library, "nvrtcDestroyProgram", nvrtc.destroyProgram) ||
      !findSymbol(library, "nvrtcCompileProgram", nvrtc.compileProgram) ||
      !findSymbol(library, "nvrtcGetProgramLogSize", nvrtc.getProgramLogSize) ||
      !findSymbol(library, "nvrtcGetProgramLog", nvrtc.getProgramLog) ||
      !findSymbol(library, "nvrtcGetCUBINSize", nvrtc.getCubinSize) ||
      !findSymbol(library, "nvrtcGetCUBIN", nvrtc.getCubin) ||
      nvrtc.version(&nvrtc.major, &nvrtc.minor) != NVRTC_SUCCESS ||
      nvrtc.major < kOldestMajor) {
    dlclose(library);
    return makeError(ErrorCode::Unavailable, path, " is not NVRTC ",
                     kOldestMajor, ".0 or later");
  }

  nvrtc.build = concatText(nvrtc.major, ".", nvrtc.minor);
  Dl_info info{};
  if (dladdr(reinterpret_cast<void *>(nvrtc.version), &info) != 0) {
    // NVRTC opens its builtins by bare name, and does not look beside itself.
    const std::filesystem::path file = info.dli_fname;
    const auto builtins =
        file.parent_path() / ("libnvrtc-builtins.so." + nvrtc.build);
    dlopen(builtins.c_str(), RTLD_LAZY | RTLD_LOCAL);
    // It does not report its patch level, for which its size stands in.
    std::error_code ignored;
    nvrtc.build += concatText("+", std::filesystem::file_size(file, ignored));
  }
  return nvrtc;
}

Result<Nvrtc> Nvrtc::search(const std::string &chosen, int driverMajor) {
  std::vector<std::string> paths{chosen};
  if (chosen.empty()) {
    paths = loadedPaths();
    std::ranges::move(usualPaths(driverMajor), std::back_inserter(paths));
  }
  std::string reason = "no libnvrtc.so.13 or libnvrtc.so.12 was found";
  if (driverMajor < kNewestMajor)
    reason = concatText("the driver is for CUDA ", driverMajor,
                        ", and no libnvrtc.so.", driverMajor, " was found");
  for (const std::string &path : paths) {
    auto nvrtc = open(path);
    if (nvrtc && nvrtc->major <= driverMajor)
      return nvrtc;
    if (!chosen.empty())
      reason = nvrtc
                   ? concatText(path, " is NVRTC ", nvrtc->major,
                                ", too new for a driver for CUDA ", driverMajor)
                   : nvrtc.error().message;
  }
  return makeError(ErrorCode::Unavailable, "NVRTC is not available (", reason,
                   "): install a CUDA Toolkit that the driver supports, set "
                   "GRADFUSE_NVRTC to the "
                   "library's path, or load a plan that carries binaries for "
                   "this GPU");
}

Result<const Nvrtc *> Nvrtc::find(int driverMajor) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, int>, Nvrtc> found;
  const char *variable = std::getenv("GRADFUSE_NVRTC");
  const std::pair key(std::string(variable ? variable : ""), driverMajor);

  const std::scoped_lock lock(mutex);
  if (const auto known = found.find(key); known != found.end())
    return &known->second;
  auto nvrtc = search(key.first, driverMajor);
  GRADFUSE_TRY(nvrtc);
  return &found.emplace(key, *std::move(nvrtc)).first->second;
}

std::vector<std::string> Nvrtc::optionsFor(std::string_view target) const {
  // The simulator reads the PTX that line information leaves in a cubin.
  std::vector<std::string> options{concatText("--gpu-architecture=", target),
                                   "--std=c++20", "--generate-line-info",
                                   "--ptxas-options=-v"};
  // NVRTC's own cache starts the driver, and its hits have no ptxas log.
  if (std::pair(major, minor) >= std::pair(12, 9))
    options.emplace_back("--no-cache");
  return options;
}

Result<void> Nvrtc::check(nvrtcResult status) const {
  if (status == NVRTC_SUCCESS)
    return {};
  return makeError(status == NVRTC_ERROR_OUT_OF_MEMORY ? ErrorCode::OutOfMemory
                                                       : ErrorCode::Internal,
                   "NVRTC failed with ", getErrorString(status));
}

std::string Nvrtc::logOf(nvrtcProgram program) const {
  size_t size = 0;
  if (getProgramLogSize(program, &size) != NVRTC_SUCCESS)
    return "";
  std::string log(size, '\0');
  if (getProgramLog(program, log.data()) != NVRTC_SUCCESS)
    return "";
  std::erase(log, '\0');
  return log;
}

Result<Binary> Nvrtc::compile(const plan::Kernel &kernel,
                              std::string_view target,
                              std::span<const plan::Header> headers) const {
  std::vector<const char *> names, texts, flags;
  for (const plan::Header &header : headers) {
    names.push_back(header.name.c_str());
    texts.push_back(header.text.c_str());
  }
  const std::vector<std::string> options = optionsFor(target);
  flags.reserve(options.size());
  for (const std::string &option : options)
    flags.push_back(option.c_str());

  nvrtcProgram program = nullptr;
  GRADFUSE_TRY(check(createProgram(
      &program, kernel.source.c_str(), (kernel.name + ".cu").c_str(),
      static_cast<int>(names.size()), texts.data(), names.data())));
  const std::unique_ptr<nvrtcProgram, decltype(destroyProgram)> owner(
      &program, destroyProgram);

  const nvrtcResult status =
      compileProgram(program, static_cast<int>(flags.size()), flags.data());
  Binary binary{.log = logOf(program)};
  if (status == NVRTC_ERROR_INVALID_OPTION)
    return makeError(ErrorCode::Unavailable, "NVRTC ", major, ".", minor,
                     " cannot compile for ", target,
                     ": check the target, or install a later CUDA Toolkit\n",
                     binary.log);
  if (status == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE)
    return makeError(ErrorCode::Unavailable,
                     "NVRTC cannot open libnvrtc-builtins: put it beside "
                     "libnvrtc, or reinstall the CUDA Toolkit\n",
                     binary.log);
  if (const auto compiled = check(status); !compiled)
    return makeError(compiled.error().code, "kernel ", kernel.name, ": ",
                     compiled.error().message, "\n", binary.log);

  size_t size = 0;
  GRADFUSE_TRY(check(getCubinSize(program, &size)));
  if (size == 0)
    return invalidArgument("expected a target such as sm_80, found ", target);
  binary.cubin.resize(size);
  GRADFUSE_TRY(check(getCubin(program, binary.cubin.data())));
  return binary;
}

} // namespace gradfuse::jit
