// Trains a language model on a text. This file has the flags and the loop;
// Trainer.cpp has the calls to gradfuse.
#include "Expect.h"
#include "Trainer.h"
#include "gradfuse/Cpu.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cinttypes>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <span>
#include <sstream>

using namespace gradfuse;
using namespace lm;
namespace fs = std::filesystem;

namespace {

constexpr const char *kUsage = R"(usage: train_lm [--FLAG=VALUE...]

  --model=NAME      transformer or fixed_context (default: the one that --resume
                    holds, or else transformer)
  --text=PATH       a file, or a folder of files (default: gradfuse's docs)
  --steps=N         stop after step N (default: 1000)
  --batch=N         tokens in each step (default: 1024)
  --length=N        tokens in each sequence of a transformer, unless the batch
                    is smaller (default: 128)
  --log-every=N     print the mean loss of each N steps (default: 50)
  --save=FILE       write a safetensors checkpoint at the end, or at Ctrl-C
  --resume=FILE     start from one
  --device=NAME     cuda, cpu, or auto: cuda if there is a GPU (default: auto)
  --driver=LIBRARY  another libcuda, such as the simulator's
  --threads=N       on the cpu (default: 0, which is one for each core)
)";

class Flags {
public:
  explicit Flags(std::span<char *> arguments) {
    for (const std::string argument : arguments) {
      if (argument == "--help") {
        std::fputs(kUsage, stdout);
        std::exit(0);
      }
      const size_t equals = argument.find('=');
      const auto flag = values.find(argument.substr(0, equals));
      if (flag == values.end() || equals == std::string::npos)
        fail("'" + argument + "' is not a --FLAG=VALUE that --help lists");
      flag->second = argument.substr(equals + 1);
    }
  }

  const std::string &text(const std::string &flag) const {
    return values.at(flag);
  }

  int number(const std::string &flag, int least) const {
    const std::string &digits = text(flag);
    const char *end = digits.data() + digits.size();
    int value = 0;
    const auto parsed = std::from_chars(digits.data(), end, value);
    if (parsed.ec != std::errc() || parsed.ptr != end || value < least)
      fail(flag + ": expected a whole number of at least " +
           std::to_string(least) + ", found '" + digits + "'");
    return value;
  }

private:
  std::map<std::string, std::string> values = {
      {"--model", ""},      {"--text", TRAIN_LM_FOLDER "/../../docs"},
      {"--steps", "1000"},  {"--batch", "1024"},
      {"--length", "128"},  {"--log-every", "50"},
      {"--save", ""},       {"--resume", ""},
      {"--device", "auto"}, {"--driver", CudaOptions().driver},
      {"--threads", "0"}};
};

/// A folder's files are joined in the order of their names.
std::string readText(const fs::path &path) {
  std::vector<fs::path> files;
  std::error_code notAFolder;
  for (const auto &entry : fs::directory_iterator(path, notAFolder))
    if (entry.is_regular_file())
      files.push_back(entry.path());
  if (notAFolder)
    files = {path};
  std::ranges::sort(files);

  std::ostringstream text;
  for (const fs::path &file : files) {
    const std::ifstream stream(file, std::ios::binary);
    if (!stream)
      fail("cannot read " + file.string());
    text << stream.rdbuf();
    text.clear(); // An empty file counts as a failure.
  }
  return text.str();
}

std::string findModel(const Flags &flags) {
  std::string name = flags.text("--model");
  if (name.empty()) {
    const std::string &checkpoint = flags.text("--resume");
    const bool hasAttention =
        checkpoint.empty() ||
        expect(Safetensors::open({checkpoint})).get("query0");
    name = hasAttention ? "transformer" : "fixed_context";
  }
  if (name != "transformer" && name != "fixed_context")
    fail("--model: expected transformer or fixed_context, found '" + name +
         "'");
  return TRAIN_LM_FOLDER "/" + name + ".mlir";
}

Device openDevice(const Flags &flags) {
  const std::string &name = flags.text("--device");
  if (name != "auto" && name != "cuda" && name != "cpu")
    fail("--device: expected auto, cuda or cpu, found '" + name + "'");
  if (name != "cpu") {
    const std::string &driver = flags.text("--driver");
    auto gpu = Device::cuda({.driver = driver});
    if (gpu || name == "cuda" || driver != CudaOptions().driver ||
        gpu.error().code != ErrorCode::Unavailable)
      return expect(std::move(gpu));
  }
  return expect(openCpu({.threads = flags.number("--threads", 0)}));
}

/// So that a long run does not end with nowhere to put its weights. It leaves
/// an earlier checkpoint as it is.
void checkWritable(const std::string &path) {
  const auto refuse = [&](const std::string &reason) {
    fail("--save: cannot write " + path + ": " + reason);
  };
  std::error_code missing, ignored;
  const fs::path file = fs::canonical(path, missing);
  struct stat old{}, folder{};
  if (!missing && stat(file.c_str(), &old) == 0) {
    if (S_ISDIR(old.st_mode))
      refuse("expected a file, found a folder");
    if (stat(file.parent_path().c_str(), &folder) == 0 &&
        (folder.st_mode & S_ISVTX) && S_ISREG(old.st_mode) && geteuid() != 0 &&
        geteuid() != old.st_uid && geteuid() != folder.st_uid)
      refuse("in this folder, only its owner may replace it");
  }
  // A pipe or a device is written in place.
  if (fs::is_other(path, ignored)) {
    if (access(path.c_str(), W_OK) != 0)
      refuse(std::generic_category().message(errno));
    return;
  }
  if (!fs::path(path).has_filename())
    refuse("expected a file, found a folder's name");
  // A checkpoint is made beside the file that it replaces, so try that.
  const std::string trial =
      (missing ? path : file.string()) + "." + std::to_string(getpid());
  if (const auto saved = saveSafetensors(trial, {}); !saved)
    fail("--save: " + saved.error().message);
  fs::remove(trial, ignored);
}

volatile std::sig_atomic_t isInterrupted = 0;

} // namespace

int main(int argc, char **argv) {
  using Clock = std::chrono::steady_clock;
  const Flags flags({argv + 1, argv + argc});
  const int64_t lastStep = flags.number("--steps", 0);
  const int64_t batchSize = flags.number("--batch", 1);
  const int64_t length = flags.number("--length", 1);
  const int64_t logEvery = flags.number("--log-every", 1);
  const std::string text = readText(flags.text("--text"));
  if (!flags.text("--save").empty())
    checkWritable(flags.text("--save"));

  const Device device = openDevice(flags);
  Trainer trainer(device, findModel(flags), TRAIN_LM_FOLDER "/adamw.mlir",
                  {batchSize, length});
  if (!flags.text("--resume").empty())
    trainer.resume(flags.text("--resume"));
  std::printf("Training %" PRId64 " weights on %zu bytes of text, on %s\n",
              trainer.weightCount(), text.size(), device.name().c_str());

  std::signal(SIGINT, [](int) { isInterrupted = 1; });
  const auto isDone = [&] {
    return isInterrupted || trainer.stepsTaken() >= lastStep;
  };
  while (!isDone()) {
    const Clock::time_point start = Clock::now();
    double sum = 0;
    int64_t steps = 0;
    do {
      sum += trainer.train(text);
      ++steps;
    } while (!isDone() && trainer.stepsTaken() % logEvery != 0);
    const std::chrono::duration<double> taken = Clock::now() - start;
    std::printf("step %5" PRId64 " of %" PRId64 "  loss %.5f  %.0f tokens/s\n",
                trainer.stepsTaken(), lastStep,
                sum / static_cast<double>(steps),
                static_cast<double>(steps * batchSize) / taken.count());
    std::fflush(stdout);
  }
  if (!flags.text("--save").empty())
    trainer.save(flags.text("--save"));
  return 0;
}
