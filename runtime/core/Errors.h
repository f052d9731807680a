// Making errors and passing them on.
#pragma once

#include "gradfuse/Result.h"

#include <concepts>
#include <string>
#include <string_view>

/// Returns from the enclosing function if `expression` gives an error.
#define GRADFUSE_TRY(expression)                                               \
  do {                                                                         \
    if (auto &&tried = (expression); !tried)                                   \
      return tried.error();                                                    \
  } while (false)

namespace gradfuse {

inline void appendText(std::string &text, std::string_view part) {
  text += part;
}
void appendText(std::string &text, std::integral auto part) {
  text += std::to_string(part);
}

/// Joins strings and integers.
std::string concatText(const auto &...parts) {
  std::string text;
  (appendText(text, parts), ...);
  return text;
}

Error makeError(ErrorCode code, const auto &...parts) {
  return {code, concatText(parts...)};
}

Error invalidArgument(const auto &...parts) {
  return makeError(ErrorCode::InvalidArgument, parts...);
}

/// `error`, said of a file, tensor or kernel.
inline Error about(std::string_view subject, const Error &error) {
  return makeError(error.code, subject, ": ", error.message);
}

} // namespace gradfuse
