// What the package's two extension modules share.
#pragma once

#include "gradfuse/DLPack.h"
#include "gradfuse/Result.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <stdexcept>
#include <string>

namespace gradfuse::python {

/// Python sees it as `gradfuse.Error`.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename T>
T take(Result<T> &&result) {
  if (!result)
    throw Failure(result.error().message);
  if constexpr (!std::is_void_v<T>)
    return *std::move(result);
}

inline std::string toText(const nanobind::bytes &bytes) {
  return {bytes.c_str(), bytes.size()};
}

/// A view of a capsule's tensor. The capsule stays unconsumed, and its owner.
inline Tensor view(nanobind::handle capsule) {
  // A DLManagedTensor starts with its DLTensor.
  const auto *tensor = static_cast<const nanobind::dlpack::dltensor *>(
      PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (!tensor)
    throw nanobind::python_error();
  return take(fromDLPack(*tensor));
}

/// A file's name in `text` need not be UTF-8.
inline nanobind::str toUnicode(const std::string &text) {
  return nanobind::steal<nanobind::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

} // namespace gradfuse::python
