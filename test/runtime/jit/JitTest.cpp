#include "runtime/cuda/jit/Jit.h"

#include "runtime/core/files/Files.h"
#include "runtime/cuda/jit/Cache.h"
#include "test/runtime/Support.h"

#include <chrono>
#include <csignal>
#include <fstream>
#include <functional>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace gradfuse::jit {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

const plan::Kernel kFill{"fill", R"(#include "a.cuh"
extern "C" __global__ void fill(int *out) { *out = kValue; })"};

class Jit : public testing::Test {
protected:
  Result<Binary> compileFill() const {
    return compile(kFill, "sm_80", headers);
  }

  /// Starts a process that exits with 0 if `body` holds.
  static pid_t spawn(const std::function<bool()> &body) {
    const pid_t child = fork();
    if (child == 0)
      std::_Exit(body() ? 0 : 1);
    return child;
  }
  static int statusOf(pid_t child) {
    int status = -1;
    waitpid(child, &status, 0);
    return status;
  }
  /// Past it, a write kills the process, or fails if SIGXFSZ is ignored.
  static void limitFileSize() {
    const rlimit size{100, 100}, noCore{0, 0};
    setrlimit(RLIMIT_CORE, &noCore);
    setrlimit(RLIMIT_FSIZE, &size);
  }

  test::ScratchFolder folder;
  test::ScopedVariable cache{"GRADFUSE_CACHE_DIR", folder.path.c_str()};
  std::vector<plan::Header> headers{
      {"a.cuh",
       "#pragma once\n  # include \"b.cuh\" // why\n#include \"a.cuh\"\n"},
      {"b.cuh", "#pragma once\nconstexpr int kValue = 1;\n"},
      {"unused.cuh", ""}};
};

TEST_F(Jit, InlinesEachHeaderOnce) {
  const auto text =
      inlineIncludes("#include \"b.cuh\"\n" + kFill.source, headers);
  EXPECT_EQ(*text, "constexpr int kValue = 1;\nextern \"C\" __global__ void "
                   "fill(int *out) { *out = kValue; }\n");
  EXPECT_ERROR(inlineIncludes("#include \"c.cuh\"", headers), Internal,
               "c.cuh");
  EXPECT_NE(
      inlineIncludes("#include \"common/status.cuh\"")->find("struct Status"),
      std::string::npos);
}

TEST_F(Jit, ReadsPtxasFiguresFromTheCacheToo) {
  const plan::Kernel spilling{"spill", R"(
    extern "C" __global__ void other(int *out) { *out = 1; }
    extern "C" __global__ void __launch_bounds__(1024, 2) spill(volatile float *x) {
      __shared__ volatile float shared[100];
      float kept[80];
      _Pragma("unroll") for (int i = 0; i < 80; ++i) kept[i] = x[i];
      shared[threadIdx.x] = 1;
      _Pragma("unroll") for (int i = 0; i < 80; ++i) x[i] = kept[79 - i];
    })"};
  for (const bool cached : {false, true}) {
    const auto binary = compile(spilling, "sm_80");
    ASSERT_OK(binary);
    EXPECT_EQ(binary->fromCache, cached);
    const Resources used = *readResources(binary->log, "spill");
    EXPECT_EQ(used.registers, 32);
    EXPECT_GT(used.stackBytes, 0);
    EXPECT_GT(used.spillBytes, used.stackBytes);
    EXPECT_EQ(used.staticSharedBytes, 400);
    EXPECT_EQ(readResources(binary->log, "other")->spillBytes, 0);
    EXPECT_ERROR(readResources(binary->log, "spil"), Internal, "no figures");
  }
}

/// A kernel that holds `values` floats at once, in 32 registers.
std::string holding(int values) {
  return "constexpr int n = " + std::to_string(values) + R"(;
    extern "C" __global__ void __launch_bounds__(1024, 2) hold(volatile float *x) {
      float kept[n];
      _Pragma("unroll") for (int i = 0; i < n; ++i) kept[i] = x[i];
      _Pragma("unroll") for (int i = 0; i < n; ++i) x[i] = kept[n - 1 - i];
    })";
}

TEST_F(Jit, TakesALeanVariantThatSpillsLessAndRemembersIt) {
  const std::string withStack = R"(extern "C" __global__ void hold(int *x) {
    volatile int kept[64]; kept[x[0]] = 1; x[1] = kept[x[2]]; })";
  const struct {
    std::string full, lean;
    bool takesLean;
    int compilations;
  } cases[] = {
      {holding(8), holding(4), false, 1},   {holding(80), "", false, 1},
      {holding(80), holding(4), true, 2},   {holding(80), holding(50), true, 2},
      {holding(50), holding(80), false, 2}, {withStack, holding(4), true, 2}};
  for (const auto &[full, lean, takesLean, compilations] : cases) {
    SCOPED_TRACE(full + lean);
    const plan::Kernel kernel{
        .name = "hold", .source = full, .leanSource = lean};
    const int64_t before = compilationCount();
    const Binary cold = *compile(kernel, "sm_80"),
                 warm = *compile(kernel, "sm_80");
    EXPECT_EQ(compilationCount() - before, compilations);
    EXPECT_EQ(cold.isLean, takesLean);
    EXPECT_EQ(warm.isLean, takesLean);
    const Binary alone = *compile({"hold", takesLean ? lean : full}, "sm_80");
    EXPECT_EQ(warm.cubin, alone.cubin);
    EXPECT_EQ(readResources(warm.log, "hold")->spillBytes,
              readResources(alone.log, "hold")->spillBytes);
  }
}

TEST_F(Jit, TellsKernelsApartByTheirLeanVariantsAndReportsABrokenOne) {
  const plan::Kernel kernels[] = {{"hold", holding(80)},
                                  {"hold", holding(80), "", holding(4)}};
  const auto binaries = compileAll(kernels, "sm_80");
  EXPECT_FALSE(binaries->at(0).isLean);
  EXPECT_TRUE(binaries->at(1).isLean);
  EXPECT_ERROR(compile({"hold", holding(80), "", "nonsense"}, "sm_80"),
               Internal, "the lean variant", "kernel hold");
}

TEST_F(Jit, KeysOnSourceUsedHeadersAndTargetButNoPath) {
  const std::string cubin = compileFill()->cubin;
  headers[2].text = "changed";
  EXPECT_TRUE(compileFill()->fromCache);
  EXPECT_FALSE(compile(kFill, "sm_89", headers)->fromCache);
  EXPECT_FALSE(
      compile({"fill", kFill.source + " "}, "sm_80", headers)->fromCache);

  const test::ScratchFolder elsewhere;
  fs::copy(folder.path, elsewhere.path);
  const test::ScopedVariable moved("GRADFUSE_CACHE_DIR",
                                   elsewhere.path.c_str());
  EXPECT_TRUE(compileFill()->fromCache);
  headers[1].text = "constexpr int kValue = 2;";
  EXPECT_NE(compileFill()->cubin, cubin);
}

TEST_F(Jit, CompilesEqualKernelsOnce) {
  const plan::Kernel empty{"empty", "extern \"C\" __global__ void empty() {}"};
  const plan::Kernel kernels[] = {kFill, empty, kFill, kFill};
  const int64_t before = compilationCount();
  const auto binaries = compileAll(kernels, "sm_80", headers);
  EXPECT_EQ(compilationCount() - before, 2);
  for (size_t i = 0; i < 4; ++i)
    EXPECT_OK(readResources(binaries->at(i).log, kernels[i].name));
}

TEST_F(Jit, RefusesAnUnknownTargetAndAFalseNvrtc) {
  EXPECT_ERROR(compile(kFill, "sm_999", headers), Unavailable,
               "cannot compile for sm_999");
  EXPECT_ERROR(compile(kFill, "compute_80", headers), InvalidArgument,
               "compute_80");
  const test::ScopedVariable nvrtc("GRADFUSE_NVRTC", "libm.so.6");
  EXPECT_ERROR(compileFill(), Unavailable, "libm.so.6 is not NVRTC");
}

TEST_F(Jit, MendsAnEmptyCutFlippedOrMisplacedEntry) {
  ASSERT_OK(compile(kFill, "sm_89", headers));
  const std::string misplaced = *files::read(folder.files()[0], 1 << 20);
  fs::remove(folder.files()[0]);
  const std::string cubin = compileFill()->cubin;
  const std::string path = folder.files()[0];
  std::string flipped = *files::read(path, 1 << 20);
  const std::string cut = flipped.substr(0, flipped.size() - 1);
  flipped[flipped.size() / 2] ^= 4;
  for (const std::string &damaged : {std::string(), cut, flipped, misplaced}) {
    std::ofstream(path) << damaged;
    const Binary binary = *compileFill();
    EXPECT_FALSE(binary.fromCache);
    EXPECT_EQ(binary.cubin, cubin);
    EXPECT_TRUE(compileFill()->fromCache);
  }
}

TEST_F(Jit, SurvivesEightProcessesRacing) {
  const std::string cubin = compileFill()->cubin;
  fs::remove_all(folder.path);
  const Cache small(folder / "small", 300000);
  std::vector<pid_t> children(8);
  for (pid_t &child : children)
    child = spawn([&] {
      for (int i = 0; i < 50; ++i) {
        const std::string key(1, static_cast<char>('a' + i % 5)),
            value(99000, key[0]);
        small.put(key, value);
        if (small.get(key).value_or(value) != value)
          return false;
      }
      return compileFill()->cubin == cubin && compileFill()->fromCache;
    });
  for (const pid_t child : children)
    EXPECT_EQ(statusOf(child), 0);
  EXPECT_EQ(folder.files().size(), 2U);
}

TEST_F(Jit, SurvivesAKillInMidWriteAndClearsUpLater) {
  const int status = statusOf(spawn([&] {
    limitFileSize();
    return static_cast<bool>(compileFill());
  }));
  ASSERT_TRUE(WIFSIGNALED(status));
  const std::string partial = folder.files().at(0);
  ASSERT_EQ(fs::file_size(partial), 100U);
  fs::last_write_time(partial, fs::last_write_time(partial) - 2h);
  EXPECT_FALSE(compileFill()->fromCache);
  EXPECT_TRUE(compileFill()->fromCache);
  EXPECT_FALSE(fs::exists(partial));
}

TEST_F(Jit, SurvivesAFullDiskAndAFolderThatItCannotWrite) {
  const std::string cubin = compileFill()->cubin;
  const auto compilesRight = [&] { return compileFill()->cubin == cubin; };
  fs::remove(folder.files()[0]);
  EXPECT_EQ(statusOf(spawn([&] {
              std::signal(SIGXFSZ, SIG_IGN);
              limitFileSize();
              return compilesRight();
            })),
            0);
  EXPECT_TRUE(folder.files().empty());

  fs::permissions(folder.path, fs::perms(0555));
  EXPECT_EQ(statusOf(spawn([&] {
              // Permissions do not bind root.
              constexpr uid_t kNobody = 65534;
              return (geteuid() != 0 || seteuid(kNobody) == 0) &&
                     compilesRight();
            })),
            0);
  fs::permissions(folder.path, fs::perms::owner_all);
  EXPECT_TRUE(folder.files().empty());

  std::ofstream(folder / "file") << "not a folder";
  const test::ScopedVariable blocked("GRADFUSE_CACHE_DIR",
                                     (folder / "file/cache").c_str());
  EXPECT_TRUE(compilesRight());
}

TEST_F(Jit, EvictsWhatWasUsedLongestAgoAndNothingForeign) {
  const test::ScopedVariable limit("GRADFUSE_CACHE_MAX_MB", "1");
  const Cache bounded = Cache::fromEnvironment();
  const std::string value(400000, 'v');
  std::ofstream(folder / "notes.gfcache") << value;
  for (const char *key : {"first", "second"}) {
    bounded.put(key, value);
    for (const std::string &path : folder.files())
      fs::last_write_time(path, fs::last_write_time(path) - 1min);
  }
  EXPECT_EQ(bounded.get("first"), value);
  bounded.put("third", value);
  bounded.put("too large", std::string(2 << 20, 'v'));
  EXPECT_TRUE(bounded.get("first"));
  EXPECT_FALSE(bounded.get("second"));
  EXPECT_TRUE(bounded.get("third"));
  EXPECT_EQ(folder.files().size(), 3U);
}

TEST_F(Jit, DefaultsToTheXdgCacheFolder) {
  const test::ScopedVariable unset("GRADFUSE_CACHE_DIR", nullptr);
  const test::ScopedVariable home("HOME", folder.path.c_str());
  const test::ScopedVariable noXdg("XDG_CACHE_HOME", nullptr);
  Cache::fromEnvironment().put("key", "value");
  EXPECT_TRUE(fs::exists(folder / ".cache/gradfuse"));
  const test::ScopedVariable xdg("XDG_CACHE_HOME", (folder / "xdg").c_str());
  Cache::fromEnvironment().put("key", "value");
  EXPECT_TRUE(fs::exists(folder / "xdg/gradfuse"));
}

} // namespace
} // namespace gradfuse::jit
