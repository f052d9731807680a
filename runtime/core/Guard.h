#pragma once

#include "runtime/core/Errors.h"

#include <exception>
#include <new>

namespace gradfuse {

/// Runs `body`, and turns what the standard library throws into an error, since
/// callers may be built without exceptions.
auto guarded(const auto &body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::bad_alloc &) {
    return Error{ErrorCode::OutOfMemory, "out of host memory"};
  } catch (const std::exception &exception) {
    return Error{ErrorCode::Internal, exception.what()};
  }
}

} // namespace gradfuse
