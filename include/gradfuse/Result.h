// Errors as values.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <variant>

namespace gradfuse {

/// What kind of thing went wrong. Later releases may add kinds.
enum class ErrorCode : uint8_t {
  InvalidArgument, ///< A tensor, name or option does not fit the call.
  InvalidProgram,  ///< The IR is malformed, or cannot be compiled as asked.
  InvalidFile,     ///< A plan or tensor file is damaged or past a limit.
  InvalidData,     ///< A kernel met a bad offset, label or index.
  StaleTensor,     ///< A tensor that backward needs has changed since forward.
  Io,              ///< A file could not be read or written.
  Unavailable,     ///< The driver, NVRTC or a suitable GPU is missing.
  OutOfMemory,
  Driver,   ///< The driver refused a call for another reason.
  Internal, ///< A fault in gradfuse.
};

struct Error {
  ErrorCode code = ErrorCode::Internal;
  /// For people: names the cause, and the remedy if there is one.
  std::string message;
};

namespace detail {
[[noreturn]] void abortOnUncheckedError(const Error &error);
} // namespace detail

/// A value or an error. Test it before taking either: taking the value of an
/// error prints its message and aborts.
template <typename T>
class [[nodiscard]] Result {
public:
  Result(T value) : state(std::in_place_index<0>, std::move(value)) {}
  Result(Error error) : state(std::in_place_index<1>, std::move(error)) {}

  explicit operator bool() const { return state.index() == 0; }
  const Error &error() const { return std::get<1>(state); }

  T &operator*() & { return valueOf(*this); }
  const T &operator*() const & { return valueOf(*this); }
  T operator*() && { return std::move(valueOf(*this)); }
  T *operator->() { return &valueOf(*this); }
  const T *operator->() const { return &valueOf(*this); }

private:
  static auto &valueOf(auto &self) {
    if (!self)
      detail::abortOnUncheckedError(self.error());
    return std::get<0>(self.state);
  }

  std::variant<T, Error> state;
};

/// Success, which is `{}`, or an error.
template <>
class [[nodiscard]] Result<void> {
public:
  Result() = default;
  Result(Error error) : state(std::move(error)) {}

  explicit operator bool() const { return state.index() == 0; }
  const Error &error() const { return std::get<1>(state); }

private:
  std::variant<std::monostate, Error> state;
};

} // namespace gradfuse
