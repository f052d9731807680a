// What is done to a program's text before MLIR's parser sees it.
#pragma once

#include "gradfuse/Result.h"

#include <string>
#include <string_view>

namespace gradfuse {

/// `text` without its byte-order mark and with LF line ends. Refuses what would
/// overflow the stack of MLIR's recursive parser and printer, or keep them
/// busy.
Result<std::string> prepareText(std::string_view text, std::string_view name);

} // namespace gradfuse
