#include "runtime/cuda/Driver.h"

#include "runtime/core/Errors.h"

#include <dlfcn.h>

namespace gradfuse::runtime {
namespace {

constexpr int kOldestVersion = 12000;
constexpr std::string_view kUpgrade =
    "install an NVIDIA driver for CUDA 12.0 or later (release 525 or later)";

std::string versionText(int version) {
  return concatText(version / 1000, ".", version % 1000 / 10);
}

Error unavailable(const auto &...parts) {
  return makeError(ErrorCode::Unavailable, parts...);
}

} // namespace

Result<Driver> Driver::open(const std::string &path) {
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library)
    return unavailable("the CUDA driver is not available (", dlerror(),
                       "): ", kUpgrade, ", or use the simulator");
  const auto getVersion = reinterpret_cast<PFN_cuDriverGetVersion_v2020>(
      dlsym(library, "cuDriverGetVersion"));
  const auto getProcAddress = reinterpret_cast<PFN_cuGetProcAddress_v12000>(
      dlsym(library, "cuGetProcAddress_v2"));
  dlclose(library);

  Driver driver;
  if (!getVersion || getVersion(&driver.version) != CUDA_SUCCESS)
    return unavailable(path,
                       " is not a working CUDA driver, and may be the "
                       "toolkit's stub: ",
                       kUpgrade);
  if (driver.version < kOldestVersion || !getProcAddress)
    return unavailable("the CUDA driver is too old, for CUDA ",
                       versionText(driver.version), ": ", kUpgrade);

  const auto find = [&]<typename Function>(const char *name, int since,
                                           Function &function) -> Result<void> {
    void *address = nullptr;
    CUdriverProcAddressQueryResult why{};
    // A symbol that is missing comes back null, with success.
    if (getProcAddress(name, &address, since, CU_GET_PROC_ADDRESS_LEGACY_STREAM,
                       &why) != CUDA_SUCCESS ||
        !address)
      return unavailable("the CUDA driver lacks ", name, ": ", kUpgrade);
    function = reinterpret_cast<Function>(address);
    return {};
  };
#define GRADFUSE_FIND(name, since)                                             \
  GRADFUSE_TRY(find("cu" #name, since, driver.call##name));
  GRADFUSE_DRIVER_FUNCTIONS(GRADFUSE_FIND)
#undef GRADFUSE_FIND

  if (const CUresult status = driver.callInit(0); status != CUDA_SUCCESS)
    return unavailable(driver.failure(status, "find a GPU").message,
                       "; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  return driver;
}

Error Driver::failure(CUresult status, std::string_view action) const {
  const char *name = nullptr, *text = nullptr;
  callGetErrorName(status, &name);
  callGetErrorString(status, &text);
  const std::string message =
      concatText("cannot ", action, ": ", text ? text : "unknown error", " (",
                 name ? name : std::to_string(status), ")");
  switch (status) {
  case CUDA_ERROR_OUT_OF_MEMORY:
    return makeError(ErrorCode::OutOfMemory, message,
                     "; free some device memory, or use fewer tokens a call");
  case CUDA_ERROR_INVALID_IMAGE:
  case CUDA_ERROR_NO_BINARY_FOR_GPU:
  case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
  case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
    return unavailable(message, "; the driver is for CUDA ",
                       versionText(version),
                       ": update it, or compile with an NVRTC of that major "
                       "version, which GRADFUSE_NVRTC selects");
  default:
    return makeError(ErrorCode::Driver, message);
  }
}

} // namespace gradfuse::runtime
