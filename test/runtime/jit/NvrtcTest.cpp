// Which NVRTC the search takes. $CUDA_HOME has a 12.77 and a 13.77.
#include "runtime/cuda/jit/Nvrtc.h"

#include "test/runtime/Support.h"

#include <cstdio>
#include <dlfcn.h>

namespace gradfuse::jit {
namespace {

class NvrtcSearch : public testing::Test {
protected:
  /// Each search runs in a new process, since a library stays loaded.
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  static std::string fake(int major) {
    return GRADFUSE_FAKE_TOOLKIT "/lib/libnvrtc.so." + std::to_string(major);
  }

  static void expectSearch(int driverMajor, const std::string &loaded,
                           const char *outcome) {
    const auto search = [&] {
      if (!loaded.empty() && !dlopen(loaded.c_str(), RTLD_LAZY))
        std::_Exit(1);
      const auto nvrtc = Nvrtc::find(driverMajor);
      std::fputs((nvrtc ? (*nvrtc)->identity() : nvrtc.error().message).c_str(),
                 stderr);
      std::_Exit(0);
    };
    EXPECT_EXIT(search(), testing::ExitedWithCode(0), outcome);
  }

  test::ScopedVariable home{"CUDA_HOME", GRADFUSE_FAKE_TOOLKIT};
  test::ScopedVariable chosen{"GRADFUSE_NVRTC", nullptr};
};

TEST_F(NvrtcSearch, TakesTheNewestThatTheDriverSupports) {
  expectSearch(kAnyDriver, "", "^13.77");
  expectSearch(13, "", "^13.77");
  expectSearch(12, "", "^12.77");
}

TEST_F(NvrtcSearch, TakesTheOneThatIsLoadedUnlessItIsTooNew) {
  expectSearch(13, fake(12), "^12.77");
  expectSearch(12, fake(13), "^12.77");
}

TEST_F(NvrtcSearch, TakesTheOneThatTheUserNamesOrRefusesIt) {
  const test::ScopedVariable named("GRADFUSE_NVRTC", fake(13).c_str());
  expectSearch(13, fake(12), "^13.77");
  expectSearch(12, fake(12), "is NVRTC 13, too new for a driver for CUDA 12");
}

} // namespace
} // namespace gradfuse::jit
