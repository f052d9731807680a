// SASS, for the tests that read it. The build defines GRADFUSE_NVDISASM.
#pragma once

#include <gtest/gtest.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>
#include <unistd.h>

namespace gradfuse::test {

/// Some toolkits lack nvdisasm. tools/dev always provides it.
inline bool canDisassemble() {
  return std::filesystem::exists(GRADFUSE_NVDISASM);
}

inline std::string disassemble(const std::string &cubin) {
  const std::filesystem::path path =
      testing::TempDir() + "gradfuse-" + std::to_string(getpid()) + ".cubin";
  std::ofstream(path, std::ios::binary) << cubin;
  const std::string command =
      "'" GRADFUSE_NVDISASM "' -c '" + path.string() + "'";
  std::string text;
  // NOLINTNEXTLINE(bugprone-command-processor): both paths are the test's own.
  if (FILE *pipe = popen(command.c_str(), "r")) {
    for (int c = fgetc(pipe); c != EOF; c = fgetc(pipe))
      text += static_cast<char>(c);
    EXPECT_EQ(pclose(pipe), 0) << command;
  }
  std::filesystem::remove(path);
  return text;
}

} // namespace gradfuse::test
