#pragma once

#include "gradfuse/Device.h"

#include <string>

namespace gradfuse::cli {

/// Opens the simulator that lies beside this program, playing `arch`, or else
/// `$GRADFUSE_SIM_ARCH`.
Result<Device> openSimulator(const std::string &arch);

/// Also true if the simulator stands in for the system's driver.
bool isSimulated(const Device &device);

} // namespace gradfuse::cli
