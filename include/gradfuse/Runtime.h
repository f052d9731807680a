// Everything that running a plan takes. Link `gradfuse::runtime`.
#pragma once

#include "gradfuse/DLPack.h"      // IWYU pragma: export
#include "gradfuse/Device.h"      // IWYU pragma: export
#include "gradfuse/Executable.h"  // IWYU pragma: export
#include "gradfuse/Plan.h"        // IWYU pragma: export
#include "gradfuse/Result.h"      // IWYU pragma: export
#include "gradfuse/Safetensors.h" // IWYU pragma: export
#include "gradfuse/Tensor.h"      // IWYU pragma: export
