// Adds the tests' sample files to each fuzzer's corpus, as read-only seeds.
#include <filesystem>
#include <string>
#include <vector>

extern "C" int LLVMFuzzerInitialize(int *argc, char ***argv) {
  static std::string seeds = "-seed_inputs=";
  for (const auto &file :
       std::filesystem::recursive_directory_iterator(GRADFUSE_FUZZ_SEEDS))
    if (file.path().extension() == GRADFUSE_FUZZ_EXTENSION)
      seeds += file.path().string() + ",";
  seeds.pop_back();

  static std::vector<char *> arguments(*argv, *argv + *argc);
  arguments.push_back(seeds.data());
  *argc = static_cast<int>(arguments.size());
  arguments.push_back(nullptr);
  *argv = arguments.data();
  return 0;
}
