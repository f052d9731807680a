#include "tools/cli/Devices.h"

#include "runtime/core/Errors.h"

#include <cstdlib>
#include <filesystem>

namespace gradfuse::cli {

Result<Device> openSimulator(const std::string &arch) {
  std::error_code failure;
  std::filesystem::path driver =
      std::filesystem::read_symlink("/proc/self/exe", failure)
          .parent_path()
          .parent_path() /
      "lib/gradfuse-sim/libcuda.so.1";
  if (!std::filesystem::exists(driver, failure))
    return makeError(ErrorCode::Unavailable, "the simulator is not at ",
                     driver.string(),
                     "; build with GRADFUSE_BUILD_SIMULATOR=ON");
  if (!arch.empty())
    setenv("GRADFUSE_SIM_ARCH", arch.c_str(), /*overwrite=*/1);
  return Device::cuda({.driver = driver.string()});
}

bool isSimulated(const Device &device) {
  return device.name().find("gradfuse") != std::string::npos;
}

} // namespace gradfuse::cli
