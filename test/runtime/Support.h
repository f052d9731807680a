// What the runtime's tests share.
#pragma once

#include "gradfuse/Result.h"

#include <cstdlib>
#include <filesystem>
#include <gtest/gtest.h>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gradfuse::test {

template <typename T>
testing::AssertionResult succeeds(const Result<T> &result) {
  if (result)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << result.error().message;
}

/// Whether `result` is an error of `code` whose message has each of `words`.
template <typename T>
testing::AssertionResult
fails(const Result<T> &result, ErrorCode code,
      std::initializer_list<std::string_view> words = {}) {
  if (result)
    return testing::AssertionFailure() << "it succeeded";
  const std::string &message = result.error().message;
  if (result.error().code != code)
    return testing::AssertionFailure() << "another code: " << message;
  for (const std::string_view word : words)
    if (message.find(word) == std::string::npos)
      return testing::AssertionFailure()
             << "no \"" << word << "\" in: " << message;
  return testing::AssertionSuccess();
}

class ScratchFolder {
public:
  ScratchFolder() {
    if (!mkdtemp(path.data()))
      std::abort();
  }
  ScratchFolder(const ScratchFolder &) = delete;
  ScratchFolder &operator=(const ScratchFolder &) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path); }

  std::string operator/(const std::string &name) const {
    return path + "/" + name;
  }
  std::vector<std::string> files() const {
    std::vector<std::string> paths;
    for (const auto &file : std::filesystem::directory_iterator(path))
      paths.push_back(file.path());
    return paths;
  }

  std::string path = testing::TempDir() + "gradfuse-XXXXXX";
};

/// Sets an environment variable, or with null unsets it, until it dies.
class ScopedVariable {
public:
  ScopedVariable(const char *name, const char *value) : name(name) {
    if (const char *before = std::getenv(name))
      old = before;
    set(value);
  }
  ScopedVariable(const ScopedVariable &) = delete;
  ScopedVariable &operator=(const ScopedVariable &) = delete;
  ~ScopedVariable() { set(old ? old->c_str() : nullptr); }

private:
  void set(const char *value) const {
    if (value)
      setenv(name, value, 1);
    else
      unsetenv(name);
  }

  const char *name;
  std::optional<std::string> old;
};

} // namespace gradfuse::test

#define ASSERT_OK(result) ASSERT_TRUE(::gradfuse::test::succeeds(result))
#define EXPECT_OK(result) EXPECT_TRUE(::gradfuse::test::succeeds(result))
#define EXPECT_ERROR(result, code, ...)                                        \
  EXPECT_TRUE(::gradfuse::test::fails(result, ::gradfuse::ErrorCode::code,     \
                                      {__VA_ARGS__}))
