// Every call gives a value or an error. This program stops at the first error.
#pragma once

#include "gradfuse/Result.h"

#include <cstdio>
#include <cstdlib>
#include <string>
#include <type_traits>

namespace lm {

[[noreturn]] inline void fail(const std::string &message) {
  std::fprintf(stderr, "train_lm: %s\n", message.c_str());
  std::exit(1);
}

template <typename T>
T expect(gradfuse::Result<T> &&result) {
  if (!result)
    fail(result.error().message);
  if constexpr (!std::is_void_v<T>)
    return *std::move(result);
}

} // namespace lm
