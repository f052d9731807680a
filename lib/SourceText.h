// What is done to a program's text before MLIR's parser sees it.
#pragma once

#include "gradfuse/Result.h"

#include <cstddef>
#include <string>
#include <string_view>

namespace gradfuse {

constexpr size_t kMaxProgramBytes = size_t{256} << 20;
/// Of brackets, and of the attributes and types that aliases build up.
constexpr int kMaxNesting = 64;
constexpr int kMaxOps = 200'000;

/// `text` without its byte-order mark and with LF line ends. Refuses what would
/// overflow the stack of MLIR's recursive parser and printer, or keep them
/// busy.
Result<std::string> prepareText(std::string_view text, std::string_view name);

} // namespace gradfuse
