// The headers of runtime/cuda/device, which the library carries as text.
#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/PlanData.h"

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gradfuse::jit {

std::span<const plan::Header> embeddedHeaders();

/// `source` with each `#include "name"` replaced by that header, the first time
/// that it is met. Includes must not be conditional.
Result<std::string>
inlineIncludes(std::string_view source,
               std::span<const plan::Header> headers = embeddedHeaders());

/// Those of `headers` that `kernels` include, directly or not.
Result<std::vector<plan::Header>>
usedHeaders(std::span<const plan::Kernel> kernels,
            std::span<const plan::Header> headers = embeddedHeaders());

} // namespace gradfuse::jit
