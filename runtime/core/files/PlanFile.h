// The bytes of a stored plan.
#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/PlanData.h"

#include <string>
#include <string_view>

namespace gradfuse::plan {

/// What `encode` writes. `decode` reads every version from 1 on.
constexpr uint64_t kFormatVersion = 2;

/// Whether `bytes` start as a plan does, damaged or not.
bool looksLikePlan(std::string_view bytes);
std::string encode(const PlanData &plan);
/// Puts the magic number, version, size and checksum before an encoded body.
std::string withPreamble(std::string_view body,
                         uint64_t version = kFormatVersion);
/// Checks the version, checksum and encoding. `validate` checks the meaning.
Result<PlanData> decode(std::string_view bytes);

} // namespace gradfuse::plan
