#pragma once

#include "gradfuse/DType.h"
#include "gradfuse/Result.h"

#include <cstdint>

namespace gradfuse {

/// The bits of `value` as an element of `type`, which must be known. A float
/// rounds to nearest, ties to even, but may not overflow. An integer or a mask
/// must hold the value exactly.
Result<uint64_t> encodeElement(DType type, double value);

} // namespace gradfuse
