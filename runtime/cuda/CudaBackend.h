#pragma once

#include "gradfuse/Device.h"
#include "gradfuse/Result.h"
#include "runtime/core/Backend.h"

#include <memory>

namespace gradfuse::runtime {

Result<std::shared_ptr<Backend>> openCuda(const CudaOptions &options);

} // namespace gradfuse::runtime
