#pragma once

#include "gradfuse/Result.h"

#include <stdexcept>
#include <type_traits>
#include <utility>

namespace gradfuse::test {

/// The value, or an exception that fails the test with the error's message.
template <typename T>
T take(Result<T> &&result) {
  if (!result)
    throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>)
    return *std::move(result);
}

} // namespace gradfuse::test
